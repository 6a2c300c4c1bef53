"""Follow the objects that call a definition's targets, and are not in its `inject`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from reloader.errors import Fault
from reloader.issuer.agenda import Agenda
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.memory import Memory
from reloader.issuer.rules.snapshot import Search
from reloader.kube.cabundles import Reference
from reloader.kube.named import NamedObject
from reloader.webhooks.callers import Callers

#: A definition's further callers get no watch of their own, since each takes a connection.
WATCHED_CALLERS = 32

#: Takes an object's address, what to call when it changes, and whether to watch it.
Follow = Callable[[ObjectKey, Callable[[], object], bool], NamedObject]


def uninjected(callers: Callers, memory: Memory) -> set[Reference]:
    return callers.calling(memory.hosts).difference(memory.definition.places)


def first_failure(callers: Callers) -> Fault | None:
    return next((fault for _, fault in callers.failing.values()), None)


class CallerWatch:
    """This asks for a search when the agenda wants one, and follows each caller that the search finds."""

    def __init__(
        self,
        agenda: Agenda,
        callers: Callers,
        follow: Follow,
        drop: Callable[[NamedObject], None],
        wake: Callable[[], object],
    ) -> None:
        self._agenda, self._callers = agenda, callers
        self._follow, self._drop, self._wake = follow, drop, wake
        self._followed: dict[Reference, NamedObject] = {}
        #: The number of the search that is awaited, and when it was asked for.
        self._asked: tuple[int, datetime] | None = None
        self._has_news = False

    def listed(self) -> None:
        """Note that the search has listed a kind, or has failed to."""
        if self._asked or self._agenda.memory.search.began_at:
            self._has_news = True
            self._wake()

    def update(self) -> None:
        agenda, callers, memory = self._agenda, self._callers, self._agenda.memory
        if self._has_news:
            self._has_news = False
            self._follow_only(uninjected(callers, memory))
        began_at = memory.search.began_at
        are_read = all(named.tried.is_set() for named in self._followed.values())
        if self._asked and callers.has_ended(self._asked[0]) and are_read:
            began_at, self._asked = self._asked[1], None
        if began_at or self._asked:
            agenda.searched(Search(began_at, callers.forbidden, first_failure(callers)))

    def ask_if_wanted(self) -> None:
        if self._asked is None and self._agenda.wants_search:
            memory = self._agenda.memory
            self._asked = self._callers.ask(), memory.now - memory.drift

    def close(self) -> None:
        self._follow_only(set())

    def _follow_only(self, found: set[Reference]) -> None:
        for reference in self._followed.keys() - found:
            self._drop(self._followed.pop(reference))
            self._agenda.forget_caller(reference)
        for reference in sorted(found - self._followed.keys(), key=str):
            on_change, watch = partial(self._changed, reference), len(self._followed) < WATCHED_CALLERS
            self._followed[reference] = self._follow(ObjectKey.of(reference), on_change, watch)

    def _changed(self, reference: Reference) -> None:
        named = self._followed[reference]
        self._agenda.saw_caller(reference, named.error.fault if named.error else named.item)
        self._wake()

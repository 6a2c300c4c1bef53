"""Which objects of a definition to plan again, and when. It is pure, so the simulation runs it as it is.

Only what a change can affect is planned again, so the work for one target does not grow with their number:

- a change to the signer affects every object;
- a change to a bundle or a caller affects the signer, and the objects that are not at rest;
- a change to a target affects the signer, the bundles that are not at rest, and the peers that wait for it.
"""

import itertools
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer import rounds
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.memory import Memory
from reloader.issuer.plan import plan
from reloader.issuer.rules.snapshot import Origin, Search
from reloader.issuer.rules.step import Blocked, Rest, Step, Wait, Write, earliest
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import Object, same_version
from reloader.webhooks.served import Served

#: After this many failures in a row, an object counts as stuck.
ATTEMPTS = 3
#: One review plans at most this many targets, so that it never holds the event loop for long.
BATCH = 50

_UNREAD = Wait(Reason.WAITING, "it has not been read yet")


class _Failure(NamedTuple):
    fault: Fault
    in_a_row: int


class Agenda:
    """The controller sets the time, reports reads and writes, and calls `review` then and at `look_again`."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        addresses = memory.definition.addresses
        self.signer = addresses[0]
        #: The latest step of each object.
        self.steps: dict[ObjectKey, Step] = dict.fromkeys(addresses, _UNREAD)
        self._bundles = addresses[1 : 1 + len(memory.definition.places)]
        self._unread = set(addresses)
        self._to_plan = dict.fromkeys(addresses)  # A set that keeps its order.
        # The next four index `steps`. They are the objects that are not at rest, those whose steps a round of
        # handshakes or a search may change, those that ask for either, and those that wait for each target.
        self._pending = set(addresses)
        self._observing: set[ObjectKey] = set()
        self._asking: dict[ObjectKey, Step] = {}
        self._waiting_for: dict[ObjectKey, set[ObjectKey]] = {}
        self._writing: set[ObjectKey] = set()
        self._failures: dict[ObjectKey, _Failure] = {}
        self._timers: dict[ObjectKey, datetime] = {}

    def set_time(
        self, now: datetime, lead: timedelta = timedelta(0), drift: timedelta = timedelta(0)
    ) -> None:
        """`Snapshot` explains the three values."""
        self.memory.now, self.memory.lead, self.memory.drift = now, lead, drift

    def saw(self, address: ObjectKey, item: Object | None) -> None:
        known = self.memory.snapshot[address]
        if address not in self._unread and not known.unreadable and same_version(item, known.item):
            return
        if known.unreadable:
            self._failures.pop(address, None)
        try:
            self.memory.saw(address, item)
        except ReloaderError as error:
            self.could_not_read(address, error.fault, is_lasting=True)
        self._unread.discard(address)
        self._changed(address)

    def could_not_read(self, address: ObjectKey, fault: Fault, *, is_lasting: bool = False) -> None:
        self._count_failure(address, fault, ATTEMPTS if is_lasting else 1)
        self.memory.set_faults(address, unreadable=fault, unwritable=None)
        self._unread.discard(address)
        self._changed(address)

    def saw_caller(self, reference: Reference, item: Object | Fault | None) -> None:
        try:
            self.memory.saw_caller(reference, item)
        except ReloaderError as error:
            self.memory.saw_caller(reference, error.fault)
        self._plan_again(self._affected_by_a_store())

    def forget_caller(self, reference: Reference) -> None:
        self.memory.forget_caller(reference)
        self._plan_again(self._affected_by_a_store())

    def searched(self, search: Search) -> None:
        if search != self.memory.search:
            self.memory.search = search
            self._plan_again(self._affected_by_a_store())

    @property
    def wants_search(self) -> bool:
        """Whether to search for callers now. A running issuer does at its start, to find the replicas."""
        snapshot = self.memory.snapshot
        is_watching = snapshot.definition.observe and snapshot.origin is not Origin.ONCE
        is_first = is_watching and snapshot.definition.servers and not snapshot.search.began_at
        is_asked_for = any(
            step.wants_search and address not in self._to_plan for address, step in self._asking.items()
        )
        return not self._unread and bool(is_first or is_asked_for)

    def observed(self, began: datetime, served: Mapping[Entry, Served]) -> None:
        self.memory.observed(began, served)
        self._plan_again([self.signer, *self._observing])

    @property
    def round_at(self) -> datetime | None:
        """This is the earliest time at which any step wants a round of handshakes."""
        return earliest(*(step.round_at for step in self._asking.values()))

    def next_round(self, period: timedelta) -> datetime | None:
        signer = self.steps[self.signer]
        return None if self._unread else rounds.next_round(self.memory, signer, self.round_at, period)

    def review(self) -> dict[ObjectKey, Step]:
        """Plan what has changed or is due. An object with a write is then skipped until `end_write`."""
        if self._unread:  # An object that has not been read must not be taken for one that is absent.
            return {}
        now = self.memory.now
        for address in [address for address, at in self._timers.items() if at <= now]:
            del self._timers[address]
            self._to_plan[address] = None
        first = [address for address in (self.signer, *self._bundles) if address in self._to_plan]
        batch = dict.fromkeys([*first, *itertools.islice(self._to_plan, BATCH)])
        for address in batch:
            del self._to_plan[address]
        steps = self._plan([address for address in batch if address not in self._writing])
        self._writing.update(writes_in(steps))
        return steps

    def review_all(self) -> None:
        """Have every object planned again, as after a change of the clock."""
        self._plan_again(self.steps)

    def confirm(self, address: ObjectKey) -> Step:
        """Plan a write again, after the controller has read its object and the signer afresh."""
        return self._plan([address])[address]

    def wrote(
        self, address: ObjectKey, step: Write, before: Object | None, sent: Object, reply: Object
    ) -> None:
        """The reply is not taken for the latest version, since another write may have followed ours."""
        self.memory.took(address, step, (before, sent, reply))
        self._failures.pop(address, None)

    def write_failed(self, address: ObjectKey, fault: Fault) -> None:
        self._count_failure(address, fault, 1)
        self._tell_others_if_stuck(address)

    def end_write(self, address: ObjectKey, retry_at: datetime | None = None) -> None:
        self._writing.discard(address)
        if retry_at:
            self._timers[address] = retry_at
        else:
            self._to_plan[address] = None

    def look_again(self) -> datetime | None:
        if self._unread:
            return None
        return self.memory.now if self._to_plan else min(self._timers.values(), default=None)

    def fault(self, address: ObjectKey) -> Fault | None:
        if failure := self._failures.get(address):
            return failure.fault
        step = self.steps[address]
        return step.fault.about(str(address)) if isinstance(step, Blocked) else None

    @property
    def is_at_rest(self) -> bool:
        return not self._pending

    @property
    def is_finished(self) -> bool:
        """Whether `--once` may end, since all that is left is far off, or stuck."""
        if self._unread or self._to_plan or self._writing or self.round_at:
            return False
        if self.wants_search and not self.memory.search.failure:
            return False
        is_retrying = any(failure.in_a_row < ATTEMPTS for failure in self._failures.values())
        return not is_retrying and not any(map(self._will_progress, self._pending))

    def _will_progress(self, address: ObjectKey) -> bool:
        """A write that has met a conflict is not among the failures, and is still to be made."""
        step = self.steps[address]
        if isinstance(step, Write):
            return not step.is_only_a_note and address not in self._failures
        return isinstance(step, Wait) and step.is_timed

    def _plan(self, addresses: list[ObjectKey]) -> dict[ObjectKey, Step]:
        steps = plan(self.memory.snapshot, addresses)
        for address, step in steps.items():
            self._record(address, step)
            if not isinstance(step, Write) and not self.memory.snapshot[address].unreadable:
                self.memory.took(address, step)
                self._failures.pop(address, None)
            self._tell_others_if_stuck(address)
        return steps

    def _record(self, address: ObjectKey, step: Step) -> None:
        self.steps[address] = step
        self._timers.pop(address, None)
        if step.look_again:
            self._timers[address] = step.look_again
        self._pending.discard(address)
        self._observing.discard(address)
        self._asking.pop(address, None)
        if not isinstance(step, Rest):
            self._pending.add(address)
        if step.round_at or step.wants_search:
            self._asking[address] = step
        if step.round_at or isinstance(step, Blocked) or (isinstance(step, Rest) and step.message):
            self._observing.add(address)
        if step.peer:
            self._waiting_for.setdefault(step.peer, set()).add(address)

    def _tell_others_if_stuck(self, address: ObjectKey) -> None:
        """The others wait quietly for an object that lags. If it is stuck, they report its fault."""
        known, failure, step = self.memory.snapshot[address], self._failures.get(address), self.steps[address]
        if address == self.signer or known.unreadable:
            return
        stuck = step.fault if isinstance(step, Blocked) and not step.peer else None
        stuck = failure.fault if failure and failure.in_a_row >= ATTEMPTS else stuck
        if stuck != known.unwritable:
            self.memory.set_faults(address, unreadable=None, unwritable=stuck)
            self._plan_again(other for other in self._affected_by(address) if other != address)

    def _count_failure(self, address: ObjectKey, fault: Fault, count: int) -> None:
        earlier = self._failures[address].in_a_row if address in self._failures else 0
        self._failures[address] = _Failure(fault, earlier + count)

    def _changed(self, address: ObjectKey) -> None:
        if not self._unread:  # Until then, all are still to be planned.
            self._plan_again([address, *self._affected_by(address)])

    def _affected_by(self, address: ObjectKey) -> Iterable[ObjectKey]:
        if address == self.signer:
            return self.steps
        if address in self.memory.snapshot.bundles:
            return self._affected_by_a_store()
        # In a hand-back the targets' goals decide what the bundles hold.
        bundles = (
            each for each in self._bundles if self.memory.definition.hand_back or each in self._pending
        )
        return [self.signer, *bundles, *self._waiting_for.pop(address, ())]

    def _affected_by_a_store(self) -> list[ObjectKey]:
        """Return the objects that a change to a bundle, a caller or the search for callers can affect."""
        return [self.signer, *self._pending, *self._observing]

    def _plan_again(self, addresses: Iterable[ObjectKey]) -> None:
        self._to_plan.update(dict.fromkeys(addresses))


def writes_in(steps: Mapping[ObjectKey, Step]) -> list[ObjectKey]:
    return [address for address, step in steps.items() if isinstance(step, Write)]

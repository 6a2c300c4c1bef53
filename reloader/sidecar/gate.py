"""The trust gate follows the objects that hold our caBundles, and reports when it has none to go by."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import Reference, entries_query
from reloader.kube.named import NamedObject
from reloader.kube.resources import unchanged_since
from reloader.kube.view import View
from reloader.kube.watches import Watches
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.decide import next_date
from reloader.sidecar.facts import Candidate
from reloader.sidecar.known_bundles import GRACE, LONG_OUTAGE, KnownBundles, not_found
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.report import Alarm, PodEvents
from reloader.sidecar.setting_names import setting
from reloader.sidecar.settings import AUTO, Settings
from reloader.tasks import Background, forever
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain
from reloader.webhooks.callers import FIRST_SEARCH, Caller, Callers

log = logging.getLogger(__name__)


class Gate:
    """One gate serves all of a sidecar's directories. It calls `on_change` when their facts change."""

    def __init__(
        self,
        clusters: Clusters,
        settings: Settings,
        metrics: Metrics,
        events: PodEvents,
        secrets: Sequence[View],
        on_change: Callable[[], object],
    ) -> None:
        self._settings, self._metrics, self._secrets = settings, metrics, secrets
        self._on_change = on_change
        self._loop = SyncLoop(self._report, settings.sync_period)
        self._no_credentials = clusters.no_credentials
        self._client = client = clusters.callers or clusters.home
        shared_query = entries_query if settings.trust.is_auto else None
        self._watches = Watches(client, settings.sync_period, shared_query=shared_query)
        self._objects: dict[Reference, NamedObject] = {}
        self._known: dict[Reference, KnownBundles] = {}
        for reference in settings.trust.objects:
            self._follow(reference, KnownBundles(str(reference)))
        self._callers = None
        if settings.trust.is_auto and clusters.callers:
            self._callers = Callers(client, settings.sync_period, self._searched, self._believes_403)
        #: The pairs whose callers are followed, by directory.
        self._pairs: dict[str, Sequence[Candidate]] = {}
        self._published: dict[str, Chain] = {}
        #: The directories whose latest decision had no caller, although the first search had ended.
        self._uncalled: set[str] = set()
        subjects = [AUTO] if settings.trust.is_auto else list(map(str, settings.trust.objects))
        self._alarms = {subject: Alarm(events, "GateBlind", "GateRestored") for subject in subjects}

    @property
    def bundles(self) -> list[Bundle]:
        return [bundle for each in self._known.values() for bundle in each.bundles.values()]

    @property
    def unanswered(self) -> list[str]:
        return [each.where for each in self._known.values() if not each.has_answered]

    @property
    def is_search_failing(self) -> bool:
        return bool(self._callers and self._callers.failing)

    def start_search(self) -> None:
        if self._callers:
            self._callers.start()

    def ask_for_search(self) -> int:
        """Return the number of a search that begins after this call."""
        return self._callers.ask() if self._callers else FIRST_SEARCH

    def has_searched(self, search: int = FIRST_SEARCH) -> bool:
        """Return whether that search has ended. This is always so for a gate that makes none."""
        return self._callers is None or self._callers.has_ended(search)

    def follow_callers(self, name: str, pairs: Sequence[Candidate]) -> None:
        """Follow the callers of one directory's pairs, as far as the latest search knows them."""
        before, self._pairs[name] = self._pairs.get(name, ()), pairs
        if self._callers and _hosts(before) != _hosts(pairs):
            self._choose_callers(self._callers)

    def decided(self, name: str, published: Chain | None, *, is_uncalled: bool) -> None:
        """Take the outcome of a directory's sync, on which the gate's blindness depends."""
        before = self._published.get(name), name in self._uncalled
        if published:
            self._published[name] = published
        (self._uncalled.add if is_uncalled else self._uncalled.discard)(name)
        if before != (published, is_uncalled):
            self._loop.wake()

    def reasons_to_relist(self) -> Iterator[datetime]:
        """Yield when CAs went missing that still count, since only another answer can end their grace."""
        for each in self._known.values():
            yield from each.missing_since.values()

    async def run(self) -> None:
        searching = [self._callers.run] if self._callers else []
        async with Background(self._watches.run, self._loop.run, *searching):
            await forever()

    async def first_answers(self) -> None:
        """Wait for each listed object's first list. What a 403 means depends on the Secrets' first list."""
        for reference in self._settings.trust.objects:
            await self._objects[reference].tried.wait()
            if _is_forbidden(self._objects[reference]):
                for secrets in self._secrets:
                    await secrets.tried.wait()
                self._take_answer(reference)

    async def refresh(self) -> None:
        await self._watches.refresh()

    def status(self) -> dict[str, str | None]:
        """Return the fault of each object, and of each kind that the search skips or fails on."""
        now = datetime.now(UTC)
        faults = self._blindness(now) | self._blind_objects(now)
        if self._callers:
            faults |= {str(kind): fault for kind, fault in self._callers.skipped.items()}
            faults |= {str(kind): fault for kind, (_, fault) in self._callers.failing.items()}
        return {subject: str(fault) if fault else None for subject, fault in faults.items()}

    def _changed(self) -> None:
        self._on_change()
        self._loop.wake()

    def _searched(self) -> None:
        assert self._callers
        self._choose_callers(self._callers)
        self._changed()

    def _choose_callers(self, callers: Callers) -> None:
        """Follow each caller until neither the search nor its own watch shows it."""
        leaves = [pair.chain for pairs in self._pairs.values() for pair in pairs]
        found, followed = callers.of(leaves), self._known
        for reference in sorted(found.keys() - followed, key=str):
            log.info("the trust gate follows %s", reference)
            # Until the object's own watch answers, the search's copy stands.
            self._follow(reference, self._saw(KnownBundles(str(reference), is_found=True), found[reference]))
        for reference in followed.keys() - found:
            if not any(covered_by(leaf, followed[reference].bundles.values()) for leaf in leaves):
                log.info("the trust gate no longer follows %s", reference)
                self._watches.drop(self._objects.pop(reference))
                del self._known[reference]

    def _follow(self, reference: Reference, known: KnownBundles) -> None:
        query = entries_query(reference.resource, reference.name)
        on_change = partial(self._take_answer, reference)
        self._objects[reference] = self._watches.follow(query, on_change, watch=self._settings.watch)
        self._known[reference] = known

    def _take_answer(self, reference: Reference) -> None:
        if _is_forbidden(self._objects[reference]) and not all(each.tried.is_set() for each in self._secrets):
            return
        before, self._known[reference] = self._known[reference], self._with_answer(reference)
        if self._known[reference] != before:
            self._changed()

    def _with_answer(self, reference: Reference) -> KnownBundles:
        named, known = self._objects[reference], self._known[reference]
        if named.error:
            fault = named.error.fault.about(f"{reference} cannot be read")
        elif (item := named.item) is None:
            fault = not_found(reference)
        else:
            try:
                with interpreting(reference):
                    return self._saw(known, Caller(tuple(reference.entries(item)), unchanged_since(item)))
            except ReloaderError as error:
                fault = error.fault
        can_read_secrets = any(secrets.synced and not secrets.error for secrets in self._secrets)
        return known.failed(fault, datetime.now(UTC), can_read_secrets=can_read_secrets)

    def _saw(self, known: KnownBundles, caller: Caller) -> KnownBundles:
        now, server_now, settle = datetime.now(UTC), self._client.clock.now(), self._settings.settle
        # A CA that we have not seen before is at least as old as the object's last change.
        age = server_now - caller.unchanged_since if caller.unchanged_since and server_now else timedelta(0)
        return known.saw(caller.entries, now, now + settle - min(max(age, timedelta(0)), settle))

    def _believes_403(self) -> bool:
        """Lost rights come back one by one, so a 403 counts only once the Secrets are steadily readable."""
        long_ago = time.monotonic() - GRACE.total_seconds()
        return any(view.synced and not view.error and view.recovered_at < long_ago for view in self._secrets)

    def _blind_objects(self, now: datetime) -> dict[str, Fault | None]:
        published = list(self._published.values())
        return {each.where: each.blindness(published, now) for each in self._known.values()}

    def _blindness(self, now: datetime) -> dict[str, Fault | None]:
        """Return why the gate is blind, for each listed object, or once for all callers."""
        if not self._settings.trust.is_auto:
            return self._blind_objects(now)
        faults = [
            *self._blind_objects(now).values(),
            *(fault for since, fault in self._outages() if now - since >= LONG_OUTAGE),
        ]
        unseen = self._callers.forbidden if self._callers else self._no_credentials
        if unseen and self._uncalled == set(self._settings.names):
            faults.append(no_caller_known(unseen))
        return {AUTO: next(filter(None, faults), None)}

    async def _report(self, now: datetime) -> datetime | None:
        for subject, fault in self._blindness(now).items():
            self._metrics.gate_blind.labels(subject).set(bool(fault))
            if fault:
                self._alarms[subject].sound(fault.reason, f"the trust gate is blind: {fault}", now)
            else:
                seen = "its callers" if subject == AUTO else subject
                self._alarms[subject].clear(f"the trust gate sees {seen} again")
        return next_date((since + LONG_OUTAGE for since, _ in self._outages()), now)

    def _outages(self) -> Iterator[tuple[datetime, Fault]]:
        yield from filter(None, (each.outage for each in self._known.values()))
        if self._callers:
            yield from self._callers.failing.values()


def no_caller_known(unseen: Fault) -> Fault:
    """Explain a gate that knows no caller. `unseen` says why the search may have missed one."""
    remedy = f"{unseen.remedy}, or set {setting('trust')} to the webhook's objects or to none"
    return Fault(unseen.reason, f"no caller of the leaf is known, and {unseen.cause}", remedy)


def _is_forbidden(named: NamedObject) -> bool:
    return named.error is not None and named.error.reason is Reason.FORBIDDEN


def _hosts(pairs: Sequence[Candidate]) -> set[str]:
    return {host for pair in pairs for host in pair.hosts}

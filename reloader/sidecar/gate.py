"""The trust gate chooses the objects to follow, and reports when it has no caBundle to go by."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from reloader.errors import Fault
from reloader.kube.view import View
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.bundle_watches import BundleWatches
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.decide import next_date
from reloader.sidecar.facts import Candidate
from reloader.sidecar.known_bundles import GRACE, LONG_OUTAGE
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.report import Alarm, PodEvents
from reloader.sidecar.setting_names import setting
from reloader.sidecar.settings import AUTO, Settings
from reloader.tasks import Background, forever
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain
from reloader.webhooks.callers import FIRST_SEARCH, Callers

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
        client = clusters.callers or clusters.home
        self._watches = BundleWatches(client, settings, secrets, self._changed)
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
        return [bundle for each in self._watches.known.values() for bundle in each.bundles.values()]

    @property
    def unanswered(self) -> list[str]:
        return [each.where for each in self._watches.known.values() if not each.has_answered]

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
        for each in self._watches.known.values():
            yield from each.missing_since.values()

    async def run(self) -> None:
        searching = [self._callers.run] if self._callers else []
        async with Background(self._watches.run, self._loop.run, *searching):
            await forever()

    async def first_answers(self) -> None:
        await self._watches.first_answers()

    async def refresh(self) -> None:
        await asyncio.gather(*(view.refresh() for view in self._watches.views))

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
        found, followed = callers.of(leaves), self._watches.known
        for reference in sorted(found.keys() - followed, key=str):
            log.info("the trust gate follows %s", reference)
            self._watches.add(reference, found[reference])
        for reference in followed.keys() - found:
            if not any(covered_by(leaf, followed[reference].bundles.values()) for leaf in leaves):
                log.info("the trust gate no longer follows %s", reference)
                self._watches.remove(reference)

    def _believes_403(self) -> bool:
        """Lost rights come back one by one, so a 403 counts only once the Secrets are steadily readable."""
        long_ago = time.monotonic() - GRACE.total_seconds()
        return any(view.synced and not view.error and view.recovered_at < long_ago for view in self._secrets)

    def _blind_objects(self, now: datetime) -> dict[str, Fault | None]:
        published = list(self._published.values())
        return {each.where: each.blindness(published, now) for each in self._watches.known.values()}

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
        yield from filter(None, (each.outage for each in self._watches.known.values()))
        if self._callers:
            yield from self._callers.failing.values()


def no_caller_known(unseen: Fault) -> Fault:
    """Explain a gate that knows no caller. `unseen` says why the search may have missed one."""
    remedy = f"{unseen.remedy}, or set {setting('trust')} to the webhook's objects or to none"
    return Fault(unseen.reason, f"no caller of the leaf is known, and {unseen.cause}", remedy)


def _hosts(pairs: Sequence[Candidate]) -> set[str]:
    return {host for pair in pairs for host in pair.hosts}

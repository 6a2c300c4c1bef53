"""The trust gate: which objects it follows, and whether it is blind."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from reloader.errors import Fault, Reason
from reloader.kube.view import View
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.alarms import Alarms
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.decide import next_date
from reloader.sidecar.memory import GRACE, LONG_OUTAGE
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.objects import Objects
from reloader.sidecar.settings import AUTO, Settings
from reloader.tasks import Background, forever
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain
from reloader.webhooks.callers import FIRST_SEARCH, Callers

log = logging.getLogger(__name__)


class Gate:
    """One serves all of a sidecar's directories. `on_change` is called when their facts have changed."""

    def __init__(
        self,
        clusters: Clusters,
        settings: Settings,
        metrics: Metrics,
        alarms: Alarms,
        secrets: Sequence[View],
        on_change: Callable[[], object],
    ) -> None:
        self._settings, self._metrics, self._secrets = settings, metrics, secrets
        self._on_change = on_change
        self._loop = SyncLoop(self._report, settings.sync_period)
        self._no_credentials = clusters.no_credentials
        client = clusters.callers or clusters.home
        self._objects = Objects(client, settings, secrets, self._changed)
        self._callers = None
        if settings.trust.is_auto and clusters.callers:
            self._callers = Callers(client, settings.sync_period, self._searched, self._believes_403)
        #: For each directory: the leaves whose callers are followed, and the published one.
        self._leaves: dict[str, Sequence[Chain]] = {}
        self._published: dict[str, Chain] = {}
        #: The directories whose latest decision had no caller, although the first search had ended.
        self._uncalled: set[str] = set()
        subjects = [AUTO] if settings.trust.is_auto else list(map(str, settings.trust.objects))
        self._alarms = {subject: alarms.new("GateBlind", "GateRestored") for subject in subjects}

    @property
    def bundles(self) -> list[Bundle]:
        return [bundle for memory in self._objects.memories.values() for bundle in memory.bundles.values()]

    @property
    def unanswered(self) -> list[str]:
        return [memory.where for memory in self._objects.memories.values() if not memory.has_answered]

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
        """Whether that search has ended. It has if the gate makes none."""
        return self._callers is None or self._callers.has_ended(search)

    def follow_callers(self, name: str, leaves: Sequence[Chain]) -> None:
        """Follow the callers of one directory's leaves, as far as the latest search knows them."""
        before, self._leaves[name] = self._leaves.get(name, ()), leaves
        if self._callers and _hosts(before) != _hosts(leaves):
            self._choose_callers(self._callers)

    def decided(self, name: str, published: Chain | None, *, is_uncalled: bool) -> None:
        """Take the outcome of a directory's sync, on which the gate's blindness depends."""
        before = self._published.get(name), name in self._uncalled
        if published:
            self._published[name] = published
        (self._uncalled.add if is_uncalled else self._uncalled.discard)(name)
        if before != (published, is_uncalled):
            self._loop.wake()

    def worries(self) -> Iterator[datetime]:
        """When CAs went missing that still count. Only another answer can end that."""
        for memory in self._objects.memories.values():
            yield from memory.missing_since.values()

    async def run(self) -> None:
        searching = [self._callers.run] if self._callers else []
        async with Background(self._objects.run, self._loop.run, *searching):
            await forever()

    async def first_answers(self) -> None:
        await self._objects.first_answers()

    async def refresh(self) -> None:
        await asyncio.gather(*(view.refresh() for view in self._objects.views))

    def status(self) -> dict[str, str | None]:
        """Each object, and each kind that the search skips or fails on, with what is wrong with it."""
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
        """A caller is followed until neither the search nor its own watch shows it."""
        leaves = [leaf for each in self._leaves.values() for leaf in each]
        found, followed = callers.of(leaves), self._objects.memories
        for reference in sorted(found.keys() - followed, key=str):
            log.info("the trust gate follows %s", reference)
            self._objects.add(reference, found[reference])
        for reference in followed.keys() - found:
            if not any(covered_by(leaf, followed[reference].bundles.values()) for leaf in leaves):
                log.info("the trust gate no longer follows %s", reference)
                self._objects.remove(reference)

    def _believes_403(self) -> bool:
        """Lost rights come back one by one, so a 403 counts only once the Secrets are steadily readable."""
        long_ago = time.monotonic() - GRACE.total_seconds()
        return any(view.synced and not view.error and view.recovered_at < long_ago for view in self._secrets)

    def _blind_objects(self, now: datetime) -> dict[str, Fault | None]:
        published, wording = list(self._published.values()), self._settings.wording
        return {
            each.where: each.blindness(published, now, wording) for each in self._objects.memories.values()
        }

    def _blindness(self, now: datetime) -> dict[str, Fault | None]:
        """Why the gate is blind, for each listed object, or once for all callers."""
        if not self._settings.trust.is_auto:
            return self._blind_objects(now)
        failing = self._callers.failing.values() if self._callers else ()
        faults = [
            *self._blind_objects(now).values(),
            *(fault for at, fault in failing if now - at >= LONG_OUTAGE),
        ]
        unseen = self._callers.forbidden if self._callers else self._no_credentials
        if unseen and self._uncalled == set(self._settings.names):
            faults.append(no_caller_known(unseen, self._settings))
        return {AUTO: next(filter(None, faults), None)}

    async def _report(self, now: datetime) -> datetime | None:
        for subject, fault in self._blindness(now).items():
            self._metrics.gate_blind.labels(subject).set(bool(fault))
            if fault and not self._is_left_to_the_issuer(fault):
                self._alarms[subject].sound(fault.reason, f"the trust gate is blind: {fault}", now)
            elif not fault:
                self._alarms[subject].clear(
                    f"the trust gate sees {'its callers' if subject == AUTO else subject} again"
                )
        outages = [memory.outage.since for memory in self._objects.memories.values() if memory.outage]
        outages += [since for since, _ in self._callers.failing.values()] if self._callers else []
        return next_date((since + LONG_OUTAGE for since in outages), now)

    def _is_left_to_the_issuer(self, fault: Fault) -> bool:
        """These are part of a first install. If they last, the issuer says why."""
        return self._settings.has_issuer and fault.reason in (Reason.NOT_FOUND, Reason.BUNDLE_EMPTY)


def no_caller_known(unseen: Fault, settings: Settings) -> Fault:
    """`unseen` says why the search may have missed one."""
    remedy = f"{unseen.remedy}, or set {settings.wording.trust} to the webhook's objects or to none"
    return Fault(unseen.reason, f"no caller of the leaf is known, and {unseen.cause}", remedy)


def _hosts(leaves: Sequence[Chain]) -> set[str]:
    return {name for leaf in leaves for name in leaf.info.names}

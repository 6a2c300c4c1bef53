"""The trust gate's eyes: follow the objects that hold the caBundles, and say when one cannot be seen."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.resources import Object, unchanged_since
from reloader.kube.view import View
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.alarms import Alarms
from reloader.sidecar.decide import next_date
from reloader.sidecar.memory import LONG_OUTAGE, Memory
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.settings import Settings
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain

#: These are the API server's answer about the object. Any other failure tells nothing about it.
_ANSWERS = (Reason.FORBIDDEN, Reason.UNAUTHORIZED, Reason.NOT_FOUND)


class Gate:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        metrics: Metrics,
        alarms: Alarms,
        published: Callable[[], Sequence[Chain]],
        on_change: Callable[[], object],
    ) -> None:
        self.loop = SyncLoop(self._report, settings.sync_period)
        self.views = {
            reference: View(
                client,
                reference.query,
                partial(self._update, reference),
                settings.sync_period,
                watch=settings.watch,
            )
            for reference in settings.trust
        }
        self._clock = client.clock
        self._settle = settings.settle
        self._metrics = metrics
        self._published = published
        self._on_change = on_change
        self._memories = {reference: Memory(str(reference)) for reference in settings.trust}
        self._alarms = {reference: alarms.new("GateBlind", "GateRestored") for reference in settings.trust}

    @property
    def bundles(self) -> list[Bundle]:
        return [bundle for memory in self._memories.values() for bundle in memory.bundles.values()]

    @property
    def unanswered(self) -> list[str]:
        return [memory.where for memory in self._memories.values() if not memory.has_answered]

    @property
    def missing_since(self) -> datetime | None:
        """When CAs last went missing, if they still judge. Only another answer can end that."""
        return max(
            (at for memory in self._memories.values() for at in memory.missing_since.values()), default=None
        )

    def status(self) -> dict[str, str | None]:
        faults = self._blindness(datetime.now(UTC))
        return {str(reference): str(fault) if fault else None for reference, fault in faults.items()}

    def _update(self, reference: Reference, _key: str | None) -> None:
        view, before, now = self.views[reference], self._memories[reference], datetime.now(UTC)
        if view.error:
            why = view.error.fault.about(f"{reference} cannot be read")
            after = (before.missed if why.reason in _ANSWERS else before.out_of_reach)(why, now)
        elif view.only:
            after = before.saw(reference.entries(view.only), now, now + self._left_to_settle(view.only))
        else:
            after = before.missed(not_found(reference), now)
        if after != before:
            self._memories[reference] = after
            self._on_change()
            self.loop.wake()

    def _left_to_settle(self, item: Object) -> timedelta:
        """A CA that we have not seen before is as old as the object's last change, at least."""
        changed, server_now = unchanged_since(item), self._clock.now()
        age = server_now - changed if changed and server_now else timedelta(0)
        return self._settle - min(max(age, timedelta(0)), self._settle)

    def _blindness(self, now: datetime) -> dict[Reference, Fault | None]:
        published = self._published()
        return {reference: memory.blindness(published, now) for reference, memory in self._memories.items()}

    async def _report(self, now: datetime) -> datetime | None:
        for reference, fault in self._blindness(now).items():
            self._metrics.gate_blind.labels(reference).set(bool(fault))
            if fault:
                self._alarms[reference].sound(fault.reason, f"the trust gate is blind: {fault}", now)
            else:
                self._alarms[reference].clear(f"the trust gate sees {reference} again")
        return next_date(
            (each.outage[0] + LONG_OUTAGE for each in self._memories.values() if each.outage), now
        )


def not_found(reference: Reference) -> Fault:
    return Fault(Reason.NOT_FOUND, f"{reference} does not exist", "create it, or correct RELOADER_TRUST")

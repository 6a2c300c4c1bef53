"""Follow the objects that hold the caBundles for the trust gate, and say when one cannot be read."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from reloader.errors import Fault, Reason, ReloaderError, interpreting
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
from reloader.sidecar.wording import VARIABLES, Wording
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain


class Gate:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        metrics: Metrics,
        alarms: Alarms,
        secrets: Sequence[View],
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
        self._settings = settings
        self._metrics = metrics
        self._secrets = secrets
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

    def worries(self) -> Iterator[datetime]:
        """When CAs went missing that still count. Only another answer can end that."""
        for memory in self._memories.values():
            yield from memory.missing_since.values()

    async def first_answers(self) -> None:
        """Wait for each object's first list. What a 403 means depends on the Secrets' first list."""
        for reference, view in self.views.items():
            await view.tried.wait()
            if _is_forbidden(view):
                for secrets in self._secrets:
                    await secrets.tried.wait()
                self._update(reference)

    def status(self) -> dict[str, str | None]:
        faults = self._blindness(datetime.now(UTC))
        return {str(reference): str(fault) if fault else None for reference, fault in faults.items()}

    def _update(self, reference: Reference, _key: str | None = None) -> None:
        view, before = self.views[reference], self._memories[reference]
        if _is_forbidden(view) and not all(secrets.tried.is_set() for secrets in self._secrets):
            return
        after = self._remembering(reference, before, datetime.now(UTC))
        if after != before:
            self._memories[reference] = after
            self._on_change()
            self.loop.wake()

    def _remembering(self, reference: Reference, memory: Memory, now: datetime) -> Memory:
        """The memory of the object, with its view's latest answer."""
        view = self.views[reference]
        if view.error:
            fault = view.error.fault.about(f"{reference} cannot be read")
        elif view.only is None:
            fault = not_found(reference, self._settings.wording)
        else:
            try:
                with interpreting(reference):
                    return memory.saw(
                        reference.entries(view.only), now, now + self._left_to_settle(view.only)
                    )
            except ReloaderError as error:
                fault = error.fault
        can_read_secrets = any(secrets.synced and not secrets.error for secrets in self._secrets)
        return memory.failed(fault, now, can_read_secrets=can_read_secrets)

    def _left_to_settle(self, item: Object) -> timedelta:
        """A CA that we have not seen before is as old as the object's last change, at least."""
        changed, server_now = unchanged_since(item), self._clock.now()
        age = server_now - changed if changed and server_now else timedelta(0)
        settle = self._settings.settle
        return settle - min(max(age, timedelta(0)), settle)

    def _blindness(self, now: datetime) -> dict[Reference, Fault | None]:
        published, wording = self._published(), self._settings.wording
        return {
            reference: memory.blindness(published, now, wording)
            for reference, memory in self._memories.items()
        }

    async def _report(self, now: datetime) -> datetime | None:
        for reference, fault in self._blindness(now).items():
            self._metrics.gate_blind.labels(reference).set(bool(fault))
            if fault and not self._is_left_to_the_issuer(fault):
                self._alarms[reference].sound(fault.reason, f"the trust gate is blind: {fault}", now)
            elif not fault:
                self._alarms[reference].clear(f"the trust gate sees {reference} again")
        outages = [memory.outage for memory in self._memories.values() if memory.outage]
        return next_date((outage.since + LONG_OUTAGE for outage in outages), now)

    def _is_left_to_the_issuer(self, fault: Fault) -> bool:
        """These are part of a first install. If they last, the issuer says why."""
        return self._settings.has_issuer and fault.reason in (Reason.NOT_FOUND, Reason.BUNDLE_EMPTY)


def _is_forbidden(view: View) -> bool:
    return view.error is not None and view.error.reason is Reason.FORBIDDEN


def not_found(reference: Reference, wording: Wording = VARIABLES) -> Fault:
    return Fault(Reason.NOT_FOUND, f"{reference} does not exist", f"create it, or correct {wording.trust}")

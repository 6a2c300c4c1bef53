"""The loop that keeps one object as it should be.

Each object has its own, so one that fails or is slow holds up no other, and the work for one target does
not grow with their number.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Generic, TypeVar

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Name, Settings
from reloader.issuer.decide.decision import Cause, Verdict
from reloader.issuer.metrics import Metrics
from reloader.issuer.reconcile.contention import RepairLimit, Truce
from reloader.issuer.reconcile.outbox import Outbox
from reloader.issuer.reconcile.tracked import Tracked
from reloader.kube.client import Client
from reloader.kube.resources import Resource
from reloader.kube.view import Observer
from reloader.pki.info import rfc3339
from reloader.runtime.loop import SyncLoop
from reloader.tasks import background

log = logging.getLogger(__name__)

#: Failures in a row after which an object counts as stuck.
ATTEMPTS = 3
#: First lists at a time. Each needs a connection.
CONCURRENT_STARTS = 16

_Facts = TypeVar("_Facts")
_Verdict = TypeVar("_Verdict", bound=Verdict)


@dataclass(frozen=True)
class Context:
    """What all keepers share."""

    client: Client
    settings: Settings
    metrics: Metrics
    observer: Observer
    outbox: Outbox
    starts: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONCURRENT_STARTS))


@dataclass
class Health:
    """What the keepers of one definition share."""

    signer: Name
    #: By object.
    faults: dict[str, ReloaderError] = field(default_factory=dict)


class Keeper(ABC, Generic[_Facts, _Verdict]):
    #: The reason of the Event that says why the object was written.
    UPDATE_REQUIRED: ClassVar[str]

    def __init__(
        self,
        context: Context,
        health: Health,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        watch: bool = True,
        turn: AbstractAsyncContextManager[object] | None = None,
    ) -> None:
        """`turn` is held during each write."""
        period = context.settings.sync_period
        self.tracked = Tracked(
            context.client,
            resource,
            namespace,
            name,
            on_change=self._changed,
            period=period,
            watch=watch,
            observer=context.observer,
        )
        self.verdict = Verdict(Reason.WAITING, "it has not been read yet")
        self._context, self._health = context, health
        self._turn = turn or nullcontext()
        #: The object that its Events are about.
        self._subject = self.tracked
        self._loop = SyncLoop(self._step, period)
        self._repairs, self._truce = RepairLimit(), Truce()
        self._races = Backoff(period)
        self._failures = 0
        self._is_woken, self._is_busy = True, False
        self._stepped = asyncio.Event()

    @abstractmethod
    async def _gather(self, now: datetime, *, live: bool) -> _Facts:
        """From the views, or `live` from the API server. The signer is read last, so that it is at least
        as new as the one behind any write that was read."""

    @abstractmethod
    def _decide(self, facts: _Facts, now: datetime) -> _Verdict: ...

    @abstractmethod
    async def _apply(self, facts: _Facts, verdict: _Verdict) -> None: ...

    @abstractmethod
    def _goal(self, facts: _Facts, verdict: _Verdict) -> Hashable:
        """Equal for two writes if the second only restores the first. None for one that is never limited."""

    @property
    def fault(self) -> ReloaderError | None:
        return self._health.faults.get(str(self.tracked))

    @property
    def is_stuck(self) -> bool:
        return self._failures >= ATTEMPTS

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing more to do for now, or it is stuck."""
        if self._is_woken or self._is_busy:
            return False
        return self.is_stuck or not (self.fault or self._is_pending())

    def status(self) -> dict[str, object]:
        said = self.fault or self.verdict
        return {"reason": said.reason, "message": str(self.fault or self.verdict.message)}

    def wake(self) -> None:
        self._is_woken = True
        self._loop.wake()

    async def run(self) -> None:
        await self._context.starts.acquire()
        async with background(self.tracked.view.run):
            try:
                await self.tracked.view.tried.wait()
            finally:
                self._context.starts.release()
            await self._loop.run()

    async def finish(self) -> None:
        while not self.is_finished:
            self._stepped.clear()
            await self._stepped.wait()

    def _is_pending(self) -> bool:
        return self.verdict.writes

    def _changed(self) -> None:
        self.wake()

    async def _step(self, now: datetime) -> datetime | None:
        self._is_woken, self._is_busy = False, True
        try:
            if self.tracked.error:  # The view logs it, and tries again.
                self._fail(self.tracked.error)
                return None
            return await self._reconcile(now)
        except ReloaderError as error:
            self._fail(error)
            raise
        finally:
            self._is_busy = False
            self._stepped.set()

    async def _reconcile(self, now: datetime) -> datetime | None:
        verdict = self._decide(await self._gather(now, live=False), now)
        if verdict.writes or verdict.reason is Cause.CONTESTED:
            async with self._turn:
                facts = await self._gather(now, live=True)
                now = datetime.now(UTC)
                verdict = self._decide(facts, now)
                if verdict.writes:
                    return await self._write(facts, verdict, now)
        return self._rest(verdict, now)

    def _rest(self, verdict: Verdict, now: datetime) -> datetime | None:
        is_news = (verdict.reason, verdict.message) != (self.verdict.reason, self.verdict.message)
        self.verdict = verdict
        if verdict.reason is Cause.BLOCKED:
            self._hold(ReloaderError(Reason.WAITING, f"{self.tracked}: {verdict.message}"))
            return verdict.look_again
        self._recover()
        if verdict.reason is Cause.CONTESTED:
            self._truce.replaced(now)
            assert self._truce.until is not None
            if is_news:
                self._report_conflict(
                    f"{self.tracked}: {verdict.message}, since a replica with another config rewrote it; "
                    f"leaving it until {rfc3339(self._truce.until)}"
                )
            return min(self._truce.until, verdict.look_again or self._truce.until)
        if verdict.differs is False:
            self._truce.in_force()
        if is_news and verdict.reason in (Reason.NOT_FOUND, Reason.SETTLING):
            log.info("%s: %s", self.tracked, verdict.message, extra={"reason": verdict.reason})
        return verdict.look_again

    async def _write(self, facts: _Facts, verdict: _Verdict, now: datetime) -> datetime:
        """Returns when to look again."""
        self.verdict = verdict
        goal = self._goal(facts, verdict)
        if (allowed_at := self._repairs.allowed_at(goal, now)) > now:
            cause = f"another writer keeps changing {self.tracked}, so repairs are slowed"
            self._hold(ReloaderError(Reason.CONFLICT, cause, "stop it there"))
            return allowed_at
        kind, verb = self.tracked.resource.kind, "Update" if self.tracked.item else "Create"
        try:
            await self._apply(facts, verdict)
        except ReloaderError as error:
            if error.reason is Reason.CONFLICT:  # Another replica was first. See what it left to do.
                return now + timedelta(seconds=self._races.next())
            self._post(f"{kind}{verb}Failed", str(error), warning=True)
            raise _with_remedy(error) from error
        self._repairs.wrote(goal, now)
        if verdict.issues:
            self._truce.in_force()
        self._recover()
        message = f"{self.tracked}: {verdict.message}"
        is_grave = verdict.reason in (Cause.FORCED, Cause.DISTRUSTED)
        log.log(
            logging.WARNING if is_grave else logging.INFO, "%s", message, extra={"reason": verdict.reason}
        )
        self._post(self.UPDATE_REQUIRED, message, warning=is_grave)
        self._post(f"{kind}{verb}d", f"{verb}d {self.tracked}: {verdict.message}")
        return now

    def _hold(self, error: ReloaderError) -> None:
        """A fault that trying again sooner would not mend."""
        if str(error) != str(self.fault):
            if error.reason is Reason.CONFLICT:
                self._context.metrics.conflicts.labels(self._health.signer).inc()
            log.error("%s", error, extra={"reason": error.reason})
            self._failures = ATTEMPTS
            self._fail(error)

    def _report_conflict(self, message: str) -> None:
        log.warning("%s", message, extra={"reason": Reason.CONFLICT})
        self._context.metrics.conflicts.labels(self._health.signer).inc()
        self._post("RotationError", message, warning=True)

    def _fail(self, error: ReloaderError) -> None:
        self._failures += 1
        self._health.faults[str(self.tracked)] = error
        self._context.metrics.errors.labels(self._health.signer).inc()
        self._post("RotationError", str(error), warning=True)
        self._health_changed()

    def _recover(self) -> None:
        self._failures = 0
        self._races.reset()
        if self._health.faults.pop(str(self.tracked), None):
            self._health_changed()

    def _health_changed(self) -> None:
        self._context.metrics.failing.labels(self._health.signer).set(bool(self._health.faults))

    def _post(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._context.outbox.post(self._subject, reason, message, warning=warning)


def _with_remedy(error: ReloaderError) -> ReloaderError:
    if "failed calling webhook" in str(error) or "admission webhook" in str(error):
        remedy = "exempt this namespace from that webhook, which must not stand before its own certificate"
    elif "immutable" in str(error):
        remedy = "name another object in the config, since this one is never deleted"
    else:
        return error
    return ReloaderError(error.reason, str(error), remedy)

"""The loop that keeps one object as it should be.

Each object has its own, so one that fails or is slow holds up no other, and the work for one target does
not grow with their number.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import ClassVar, Generic, TypeVar

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError, interpreting
from reloader.issuer.clock import cluster_time
from reloader.issuer.config.definitions import Name, Profile
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.metrics import Metrics
from reloader.issuer.reconcile.contention import ConfigBackoff, RepairLimit
from reloader.issuer.reconcile.writers import other_writer
from reloader.issuer.settings import Settings
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.named import NamedObject
from reloader.kube.resources import Resource
from reloader.kube.view import Observer
from reloader.pki.info import rfc3339
from reloader.pki.keys import PrivateKey, generate_key
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background

log = logging.getLogger(__name__)

#: Failures in a row after which an object counts as stuck.
ATTEMPTS = 3
#: How many objects are listed at a time at the start, since each list needs a connection.
CONCURRENT_STARTS = 16

_Facts = TypeVar("_Facts")
_Decision = TypeVar("_Decision", bound=Decision)


@dataclass(frozen=True)
class Context:
    """What all controllers share."""

    client: Client
    settings: Settings
    metrics: Metrics
    observer: Observer
    events: Recorder
    starts: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONCURRENT_STARTS))

    def now(self) -> datetime:
        return cluster_time(self.client)


@dataclass
class DefinitionFaults:
    """The faults of one definition's objects, which its `failing` metric sums up."""

    signer: Name
    by_object: dict[str, ReloaderError] = field(default_factory=dict)


class Controller(ABC, Generic[_Facts, _Decision]):
    #: The reason of the Event that says why the object was written.
    UPDATE_REQUIRED: ClassVar[str]

    def __init__(
        self,
        context: Context,
        faults: DefinitionFaults,
        resource: Resource,
        namespace: str | None,
        name: str,
        fields: Collection[str],
        *,
        watch: bool = True,
        write_slot: AbstractAsyncContextManager[object] | None = None,
    ) -> None:
        """`fields` are those that we write. `write_slot` is held during each write, to limit their number."""
        period = context.settings.sync_period
        self.object = NamedObject(
            context.client,
            resource,
            namespace,
            name,
            on_change=self._changed,
            period=period,
            watch=watch,
            observer=context.observer,
        )
        self.decision = Decision(Reason.WAITING, "it has not been read yet")
        self._context, self._faults = context, faults
        self._write_slot = write_slot or nullcontext()
        #: The object that its Events are about.
        self._subject = self.object
        self._loop = SyncLoop(self.reconcile, period, context.now)
        self._fields = fields
        #: The fault to report for as long as another writer keeps undoing our writes.
        self._fight: ReloaderError | None = None
        self._repairs, self._config_backoff = RepairLimit(), ConfigBackoff()
        self._conflict_backoff = Backoff(period)
        self._failures = 0
        self._is_woken, self._is_busy = True, False
        self._reconciled = asyncio.Event()

    @abstractmethod
    async def _gather(self, now: datetime, *, live: bool) -> _Facts:
        """From the watches' copies, or `live` from the API server.

        Read the signer last. Otherwise another replica's write from a newer signer would look wrong to us.
        """

    @abstractmethod
    def _decide(self, facts: _Facts, now: datetime) -> _Decision: ...

    @abstractmethod
    async def _apply(self, facts: _Facts, decision: _Decision) -> None: ...

    @abstractmethod
    def _goal(self, facts: _Facts, decision: _Decision) -> Hashable:
        """What the write achieves. Reaching the same goal again is a repair, and repairs are rate-limited.

        None exempts the write from that limit.
        """

    @property
    def fault(self) -> ReloaderError | None:
        return self._faults.by_object.get(str(self.object))

    @property
    def is_stuck(self) -> bool:
        return self._failures >= ATTEMPTS

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing more to do for now, or it is stuck."""
        if self._is_woken or self._is_busy or (self.decision.fault and self._goes_on_despite_a_fault()):
            return False
        return self.is_stuck or not (self.fault or self._is_pending())

    def status(self) -> dict[str, object]:
        latest = self.fault or self.decision
        return {"reason": latest.reason, "message": str(self.fault or self.decision.message)}

    def wake(self) -> None:
        self._is_woken = True
        self._loop.wake()

    async def run(self) -> None:
        await self._context.starts.acquire()
        async with Background(self.object.view.run):
            try:
                await self.object.view.tried.wait()
            finally:
                self._context.starts.release()
            await self._loop.run()

    async def finish(self) -> None:
        while not self.is_finished:
            self._reconciled.clear()
            await self._reconciled.wait()

    async def reconcile(self, now: datetime) -> datetime | None:
        """Returns when to look again."""
        self._is_woken, self._is_busy = False, True
        try:
            if self.object.error:  # The view logs it, and tries again.
                self._fail(self.object.error)
                return None
            with interpreting(self.object):
                return await self._decide_and_apply(now)
        except ReloaderError as error:
            self._fail(error)
            raise
        finally:
            self._is_busy = False
            self._reconciled.set()

    def _is_pending(self) -> bool:
        return self.decision.writes or self.decision.reason is Reason.SETTLING

    def _goes_on_despite_a_fault(self) -> bool:
        return False

    def _changed(self) -> None:
        self.wake()

    async def _decide_and_apply(self, now: datetime) -> datetime | None:
        facts = await self._gather(now, live=False)
        now = self._context.now()  # The first replies may have set the clock since.
        decision = self._decide(facts, now)
        if decision.writes or decision.reason is IssuerReason.CONTESTED:
            async with self._write_slot:
                facts = await self._gather(now, live=True)
                now = self._context.now()
                decision = self._decide(facts, now)
                if decision.writes:
                    return await self._write(facts, decision, now)
        return self._note_no_write(facts, decision, now)

    def _note_no_write(self, facts: _Facts, decision: _Decision, now: datetime) -> datetime | None:
        has_changed = (decision.reason, decision.message) != (self.decision.reason, self.decision.message)
        self.decision = decision
        if decision.reason is Reason.UP_TO_DATE:
            self._repairs.reached(self._goal(facts, decision))
        self._review_faults(decision, now)
        if decision.reason is IssuerReason.CONTESTED:
            self._config_backoff.replaced(now)
            assert self._config_backoff.until is not None
            if has_changed:
                self._report_conflict(
                    f"{self.object}: {decision.message}, since a replica with another config rewrote it; "
                    f"leaving it until {rfc3339(self._config_backoff.until)}"
                )
            return min(self._config_backoff.until, decision.look_again or self._config_backoff.until)
        if decision.differs is False:
            self._config_backoff.in_force()
        if has_changed and decision.warns:
            log.warning("%s: %s", self.object, decision.message, extra={"reason": decision.reason})
            self._post("RotationWarning", f"{self.object}: {decision.message}", warning=True)
        elif has_changed and decision.reason is Reason.SETTLING:
            log.info("%s: %s", self.object, decision.message, extra={"reason": decision.reason})
        fight_ends = self._repairs.fight_ends(now) if self._fight else None
        return min(filter(None, (decision.look_again, fight_ends)), default=None)

    async def _write(self, facts: _Facts, decision: _Decision, now: datetime) -> datetime:
        """Returns when to look again."""
        self.decision = decision
        goal, why = self._goal(facts, decision), decision.message
        if is_repair := self._repairs.is_repair(goal):
            writer = await self._other_writer()
            why = f"{writer} changed it: {why}"
            cause = f"another writer keeps changing {self.object}{writer.removeprefix('another writer')}"
            self._fight = self._fight or ReloaderError(Reason.CONFLICT, cause, "stop it there")
            if (allowed_at := self._repairs.allowed_at(goal, now, is_urgent=decision.is_urgent)) > now:
                self._report_blocked(self._fight)
                return allowed_at
        kind, verb = self.object.resource.kind, "Update" if self.object.item else "Create"
        try:
            await self._apply(facts, decision)
        except ReloaderError as error:
            if error.reason is Reason.CONFLICT:  # Another replica wrote first, so decide again.
                return now + timedelta(seconds=self._conflict_backoff.next())
            self._post(f"{kind}{verb}Failed", str(error), warning=True)
            raise _with_remedy(error) from error
        self._repairs.wrote(goal, now)
        if decision.issues:
            self._config_backoff.in_force()
        self._review_faults(decision, now)
        message = f"{self.object}: {why}"
        warns = is_repair or decision.reason in (IssuerReason.FORCED, IssuerReason.DISTRUSTED)
        log.log(logging.WARNING if warns else logging.INFO, "%s", message, extra={"reason": decision.reason})
        self._post(self.UPDATE_REQUIRED, message, warning=warns)
        self._post(f"{kind}{verb}d", f"{verb}d {self.object}: {decision.message}")
        return now

    async def _other_writer(self) -> str:
        """`managedFields` is large, so it is read only when it is needed."""
        items = []
        with suppress(ReloaderError):
            items = (
                await self._context.client.list(replace(self.object.view.query, managed_fields=True))
            ).items
        return other_writer(next(iter(items), None), self._fields)

    def _review_faults(self, decision: Decision, now: datetime) -> None:
        self._conflict_backoff.reset()
        if self._repairs.fight_ends(now) <= now:
            self._fight = None
        if decision.failure:
            self._report_blocked(ReloaderError(Reason.WAITING, f"{self.object}: {decision.failure}"))
        elif self._fight:
            self._report_blocked(self._fight)
        else:
            self._recover()

    def _report_blocked(self, error: ReloaderError) -> None:
        """Report a fault once, and count the object as stuck: a quick retry would not help."""
        if str(error) != str(self.fault):
            if error.reason is Reason.CONFLICT:
                self._context.metrics.conflicts.labels(self._faults.signer).inc()
            log.error("%s", error, extra={"reason": error.reason})
            self._failures = ATTEMPTS
            self._fail(error)

    def _report_conflict(self, message: str) -> None:
        log.warning("%s", message, extra={"reason": Reason.CONFLICT})
        self._context.metrics.conflicts.labels(self._faults.signer).inc()
        self._post("RotationError", message, warning=True)

    def _fail(self, error: ReloaderError) -> None:
        self._failures += 1
        self._faults.by_object[str(self.object)] = error
        self._context.metrics.errors.labels(self._faults.signer).inc()
        if not error.is_outage:  # The Event would fail too, at every try.
            self._post("RotationError", str(error), warning=True)
        self._faults_changed()

    def _recover(self) -> None:
        self._failures = 0
        if self._faults.by_object.pop(str(self.object), None):
            self._faults_changed()

    def _faults_changed(self) -> None:
        self._context.metrics.failing.labels(self._faults.signer).set(bool(self._faults.by_object))

    def _post(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._context.events.post(
            self._subject.resource, self._subject.stub, reason, message, warning=warning
        )


async def key_for(decision: Decision, profile: Profile) -> PrivateKey | None:
    """A new key if the decision issues a certificate. RSA takes long enough to need a thread."""
    return await asyncio.to_thread(generate_key, profile.key) if decision.issues else None


def _with_remedy(error: ReloaderError) -> ReloaderError:
    if "failed calling webhook" in str(error) or "admission webhook" in str(error):
        remedy = "exempt this namespace from that webhook, which must not stand before its own certificate"
        return ReloaderError(error.reason, str(error), remedy)
    return error

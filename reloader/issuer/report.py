"""Report one definition's progress in the log, Events, metrics and `/status`."""

import logging
from datetime import datetime

from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.agenda import Agenda
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.metrics import NAMED_REPLICAS, Metrics
from reloader.issuer.overview import DefinitionState, state_of
from reloader.issuer.rules import signer, target
from reloader.issuer.rules.replicas import StaleReplica, stale_replicas
from reloader.issuer.rules.step import IssuerReason, Rest, Step, Wait, Write
from reloader.issuer.stored.ca_state import CaState
from reloader.kube.events import Recorder
from reloader.pki.info import rfc3339
from reloader.pki.pair import Pair

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, agenda: Agenda, metrics: Metrics, events: Recorder) -> None:
        self._agenda, self._metrics, self._events = agenda, metrics, events
        self._signer = agenda.memory.definition.signer
        self.faults: dict[ObjectKey, Fault] = {}
        #: What was last said of each object, so that it is said once.
        self._said: dict[ObjectKey, tuple[str, str]] = {}
        self._stale: list[StaleReplica] = []
        self._unseen: Fault | None = None
        self._unlisted: Fault | None = None
        self._state: DefinitionState | None = None
        metrics.add(agenda.memory.definition)
        self.update_state()

    def status(self) -> dict[str, object]:
        objects = {}
        for address, step in self._agenda.steps.items():
            fault = self.faults.get(address)
            objects[str(address)] = {
                "reason": (fault or step).reason,
                "message": str(fault or step.message or step.warning),
            }
        return {
            "state": self._state,
            "failing": bool(self.faults),
            "objects": objects,
            "stale_replicas": [
                {"replica": one.name, "fails_at": one.fails_at and rfc3339(one.fails_at), "message": str(one)}
                for one in self._stale[:NAMED_REPLICAS]
            ],
            "unseen": str(self._unseen) if self._unseen else None,
            "unlisted": str(self._unlisted) if self._unlisted else None,
        }

    def first_obstacle(self) -> tuple[str, datetime | None]:
        """Say what `--once` waits for, and until when. Faults come first, then waits that have an end."""
        if self.faults:
            return str(next(iter(self.faults.values()))), None
        steps = self._agenda.steps.items()
        for address, step in steps:
            if isinstance(step, Wait) and step.is_timed:
                return f"{address}: {step.message}", step.look_again
        busy = (f"{address}: {step.message}" for address, step in steps if not isinstance(step, Rest))
        return next(busy, f"{self._agenda.signer}: looking at its callers and their replicas"), None

    def update_state(self) -> None:
        forbidden = self._agenda.memory.search.forbidden
        if forbidden and not self._unlisted:
            message = "%s: going by `inject` alone, since other callers cannot be found: %s"
            log.info(message, self._agenda.signer, forbidden, extra={"reason": forbidden.reason})
        self._unlisted = forbidden
        state = state_of(self._agenda, is_failing=bool(self.faults), has_stale_replicas=bool(self._stale))
        if state is not self._state:
            self._state = state
            self._metrics.set_state(self._signer, state)
        if (
            state is DefinitionState.HANDED_BACK
        ):  # There are no more rounds, and those replicas are not our concern.
            self._stale, self._unseen = [], None
            self._metrics.set_stale(self._signer, {})

    def observed(self) -> None:
        """Report the round of handshakes that has just ended."""
        snapshot, address = self._agenda.memory.snapshot, self._agenda.signer
        seen, known = snapshot.round, {replica.name for replica in self._stale}
        if seen is None:
            return
        if seen.gap and not (self._unseen and self._unseen.reason is seen.gap.reason):
            log.info(
                "%s: not every replica is seen: %s", address, seen.gap, extra={"reason": seen.gap.reason}
            )
        self._unseen = seen.gap
        self._stale = stale_replicas(seen, snapshot.calls, snapshot.definition.follow_within)
        self._metrics.set_stale(self._signer, {one.name: one.fails_at or seen.began for one in self._stale})
        for replica in self._stale[:NAMED_REPLICAS]:
            if replica.name not in known:
                log.warning("%s: %s", address, replica, extra={"reason": DefinitionState.STALE_REPLICAS})
                self._post(address, "StaleReplica", str(replica), warning=True)

    def planned(self, address: ObjectKey, step: Step) -> None:
        self._set_dates(address, step)
        if isinstance(step, Write):  # A write is reported once it has succeeded or failed.
            return
        self._note_fault(address)
        said_before, self._said[address] = self._said.get(address, ("", "")), (step.message, step.warning)
        if step.warning and step.warning != said_before[1]:
            log.warning("%s: %s", address, step.warning, extra={"reason": step.reason})
            self._post(address, "RotationWarning", f"{address}: {step.warning}", warning=True)
        if step.message == said_before[0]:
            return
        if step.reason is IssuerReason.CONTESTED:
            log.warning("%s: %s", address, step.message, extra={"reason": Reason.CONFLICT})
            self._metrics.conflicts.labels(self._signer).inc()
            self._post(address, "RotationError", f"{address}: {step.message}", warning=True)
        elif _is_worth_logging(step):
            log.info("%s: %s", address, step.message, extra={"reason": step.reason})

    def wrote(self, address: ObjectKey, step: Write, *, existed: bool) -> None:
        undone_by = step.undone_by
        if step.rotates:
            kind = "signer" if address == self._agenda.signer else "target"
            self._metrics.rotations.labels(kind, address.path).inc()
        if address in self.faults and self.faults[address].reason is not Reason.CONFLICT:
            self._note_fault(address)  # A conflict with another writer outlasts each repair.
        message = (
            f"{address}: {undone_by} changed it: {step.message}"
            if undone_by
            else f"{address}: {step.message}"
        )
        warns = bool(undone_by) or step.reason in (IssuerReason.FORCED, IssuerReason.DISTRUSTED)
        log.log(logging.WARNING if warns else logging.INFO, "%s", message, extra={"reason": step.reason})
        self._post(address, f"{self._role_of(address)}UpdateRequired", message, warning=warns)
        verb = "Updated" if existed else "Created"
        self._post(address, f"{address.resource.kind}{verb}", f"{verb} {address}: {step.message}")

    def write_refused(self, address: ObjectKey, error: ReloaderError, *, existed: bool) -> None:
        verb = "Update" if existed else "Create"
        if not error.is_outage:
            self._post(address, f"{address.resource.kind}{verb}Failed", str(error), warning=True)

    def failed(self, address: ObjectKey, error: ReloaderError) -> None:
        """Record a failed request. The code that retries it has logged the failure."""
        self._set_fault(address, error.fault)
        self.count_error()
        if not error.is_outage:  # The Event would fail too, at every try.
            self._post(address, "RotationError", str(error), warning=True)

    def count_error(self) -> None:
        self._metrics.errors.labels(self._signer).inc()

    def _note_fault(self, address: ObjectKey) -> None:
        fault, earlier = self._agenda.fault(address), self.faults.get(address)
        if fault == earlier:
            return
        self._set_fault(address, fault)
        if fault:
            log.error("%s", fault, extra={"reason": fault.reason})
            self.count_error()
            self._post(address, "RotationError", str(fault), warning=True)
            if fault.reason is Reason.CONFLICT and not (earlier and earlier.reason is Reason.CONFLICT):
                self._metrics.conflicts.labels(self._signer).inc()

    def _set_fault(self, address: ObjectKey, fault: Fault | None) -> None:
        if fault:
            self.faults[address] = fault
        else:
            del self.faults[address]
        self._metrics.failing.labels(self._signer).set(bool(self.faults))

    def _set_dates(self, address: ObjectKey, step: Step) -> None:
        snapshot, metrics = self._agenda.memory.snapshot, self._metrics
        state = snapshot.signer.content
        if step.reason is IssuerReason.HANDED_BACK:
            metrics.remove_dates("target" if address in snapshot.targets else "signer", address.path)
        elif address in snapshot.targets:
            if isinstance(pair := snapshot.targets[address].pair, Pair):
                metrics.expiration.labels("target", address.path).set(pair.leaf.not_after.timestamp())
            if due := target.renewal_time(snapshot, snapshot.targets[address]) or step.look_again:
                metrics.renewal.labels("target", address.path).set(due.timestamp())
        elif address == self._agenda.signer and isinstance(state, CaState):
            due = signer.renewal_time(snapshot, state)
            metrics.expiration.labels("signer", address.path).set(
                state.current.certificate.not_after.timestamp()
            )
            metrics.renewal.labels("signer", address.path).set(due.timestamp())
            metrics.staged.labels(self._signer).set(state.staged is not None)

    def _role_of(self, address: ObjectKey) -> str:
        snapshot = self._agenda.memory.snapshot
        if address in snapshot.targets:
            return "Target"
        return "CABundle" if address in snapshot.bundles else "Signer"

    def _post(self, address: ObjectKey, reason: str, message: str, *, warning: bool = False) -> None:
        # Events about an object with no namespace go to `default`, where we need have no rights.
        subject = address if address.namespace else self._agenda.signer
        item = self._agenda.memory.snapshot[subject].item
        stub = item or {"metadata": {"namespace": subject.namespace, "name": subject.name}}
        self._events.post(subject.resource, stub, reason, message, warning=warning, topic=address)


def _is_worth_logging(step: Step) -> bool:
    """Whether the step is a timed wait, or says why a CA stays."""
    if isinstance(step, Rest):
        return (
            step.reason is Reason.UP_TO_DATE
            and bool(step.message)
            and not (step.round_at or step.wants_search)
        )
    return isinstance(step, Wait) and step.is_timed

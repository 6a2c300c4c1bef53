"""Say what happens in the sidecar, in the metrics, the log and Events on the pod."""

import logging
from collections.abc import Collection, Hashable
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.pod import own_pod
from reloader.kube.resources import PODS
from reloader.pki.pair import Pair
from reloader.sidecar.decide import Decision
from reloader.sidecar.facts import Candidate
from reloader.sidecar.metrics import Metrics
from reloader.trust.chain import Chain
from reloader.trust.health import Health

log = logging.getLogger(__name__)

#: The API server keeps an Event for an hour, and a fault that lasts must stay in `kubectl describe`.
RENEW_EVENT = timedelta(minutes=30)
#: A fault that flaps writes each of its Events no more often than this.
_REPEAT_SECONDS = 5.0

#: Faults that are not to be reported, each as its Event's reason and its own.
Muted = Collection[tuple[str, Reason]]


class PodEvents:
    """Writes Events on our own pod. Outside a pod it writes none."""

    def __init__(self, client: Client, muted: Muted) -> None:
        self.recorder = Recorder(client, "reloader", repeat_seconds=_REPEAT_SECONDS, optional=True)
        self.muted = muted
        self._transport = client.transport

    def post(self, reason: str, message: str, *, warning: bool) -> None:
        if pod := own_pod(self._transport.credentials):
            self.recorder.post(PODS, pod, reason, message, warning=warning)


class Alarm:
    """A fault that comes and goes. Its start and its end are each a line in the log, and an Event."""

    def __init__(self, events: PodEvents, begins: str, ends: str) -> None:
        self._events = events
        self._begins, self._ends = begins, ends
        self._cause: Hashable = None
        self._posted_at: datetime | None = None

    def sound(
        self,
        reason: Reason,
        message: str,
        now: datetime,
        *,
        about: Hashable = None,
        level: int | None = logging.WARNING,
        **fields: object,
    ) -> None:
        """Call this for as long as the fault lasts. It is reported again when `reason` or `about` changes.

        With no `level` there is only the Event.
        """
        if (self._begins, reason) in self._events.muted:
            return
        is_news = (reason, about) != self._cause
        self._cause = reason, about
        if is_news and level:
            log.log(level, "%s", message, extra={"reason": reason, **fields})
        if is_news or self._posted_at is None or now - self._posted_at >= RENEW_EVENT:
            self._posted_at = now
            self._events.post(self._begins, message, warning=level != logging.INFO)

    def clear(self, message: str) -> None:
        if self._cause:
            self._cause = None
            log.info("%s", message)
            self._events.post(self._ends, message, warning=False)


class Reporter:
    """Reports on one directory. `holder` is what the messages call the place of its pair."""

    def __init__(
        self, name: str, holder: str, settle: timedelta, metrics: Metrics, events: PodEvents
    ) -> None:
        self._name, self._holder, self._settle = name, holder, settle
        self._metrics = metrics
        self._absence = Alarm(events, "SecretMissing", "SecretFound")
        self._rejection = Alarm(events, "SecretRejected", "SecretAccepted")
        self._hold = Alarm(events, "LeafHeld", "HoldEnded")
        self._distrust = Alarm(events, "TrustLost", "TrustRestored")
        self._refused: set[tuple[Candidate, Reason]] = set()
        self._outcome: tuple[Candidate | None, Reason] | None = None

    def decision(self, decision: Decision, explanation: Fault, stored: Pair | None) -> None:
        metrics, reason, newest, now = self._metrics, decision.reason, decision.newest, decision.now
        self._refusals(decision, stored)
        metrics.held.labels(self._name).set(decision.held)
        metrics.rejected.labels(self._name).set(decision.rejected or reason is Reason.NO_MATCH)
        if stored:
            metrics.expiration.labels(self._name).set(stored.leaf.not_after.timestamp())
            metrics.not_before.labels(self._name).set(stored.leaf.not_before.timestamp())

        message, secret = f"{explanation}; {self._has(stored)}", newest.secret if newest else None
        if decision.held:
            self._held(decision, explanation, stored)
        else:
            self._hold.clear(f"the hold is over; {self._has(stored)}")
        if decision.rejected:
            self._rejection.sound(reason, f"rejected {message}", now, about=newest, level=None)
        elif newest:
            self._rejection.clear(f"Secret {secret} can be used")

        is_unlisted = reason is Reason.WAITING and explanation.reason is not Reason.WAITING and not stored
        if reason is Reason.NO_MATCH or is_unlisted:
            level = None if is_unlisted else logging.WARNING  # The view logs why it cannot list.
            about = None if is_unlisted else explanation
            self._absence.sound(explanation.reason, message, now, about=about, level=level)
        elif newest:
            self._absence.clear(f"Secret {secret} matches")

        is_news = (newest, reason) != self._outcome
        self._outcome = newest, reason
        may_fail = decision.chosen and decision.fault and not (decision.held or decision.rejected)
        if is_news and may_fail:
            log.warning("%s", message, extra={"reason": reason, "secret": secret})

    def _refusals(self, decision: Decision, stored: Pair | None) -> None:
        """Log and count each Secret once for each fault, and not at every sync."""
        refusals = decision.refusals
        for candidate, fault in refusals.items():
            if (candidate, fault.reason) not in self._refused:
                self._metrics.rejections.labels(fault.reason).inc()
                fields = {"reason": fault.reason, "secret": candidate.secret}
                log.warning(
                    "rejected Secret %s: %s; %s", candidate.secret, fault, self._has(stored), extra=fields
                )
        self._refused = {(candidate, fault.reason) for candidate, fault in refusals.items()}

    def _held(self, decision: Decision, explanation: Fault, stored: Pair | None) -> None:
        """Report a hold. Healthy rotations have one too, so it is a warning only after the settle time."""
        newest, reason, now = decision.newest, decision.reason, decision.now
        assert newest
        ends_by_itself = reason in (Reason.SETTLING, Reason.NOT_YET_VALID)
        is_fault = not ends_by_itself and now - newest.seen_at >= self._settle
        if is_fault or reason is not Reason.WAITING:
            level, why = (
                (logging.WARNING, str(explanation)) if is_fault else (logging.INFO, explanation.cause)
            )
            message = f"holding {why}; {self._has(stored)}"
            self._hold.sound(reason, message, now, about=(newest, level), level=level, secret=newest.secret)

    def health(self, health: Health, served: Chain, now: datetime) -> None:
        metrics = self._metrics
        metrics.chain_expiration.labels(self._name).set(health.validity.not_after.timestamp())
        metrics.chain_not_before.labels(self._name).set(health.validity.not_before.timestamp())
        metrics.set_trusted(self._name, health.trusted)
        if health.trusted is False and health.fault:
            message = f"admissions may fail with the leaf in service, {served.info}: {health.fault}"
            self._distrust.sound(health.fault.reason, message, now, about=health.fault, level=logging.ERROR)
        elif health.trusted:
            self._distrust.clear(f"the leaf in service, {served.info}, is trusted again")

    def _has(self, stored: Pair | None) -> str:
        return f"{self._holder} has {stored.info if stored else 'no pair'}"


def trust_status(health: Health | None) -> dict[str, object]:
    """Return the `trust` field of `/status`."""
    if health and health.fault:
        return {"trusted": health.trusted, "message": str(health.fault)}
    if health and health.trusted:
        return {"trusted": True, "message": "the caBundles trust the leaf in service"}
    return {"trusted": None, "message": "there is no caBundle to judge by"}

"""Say what happened in one directory: metrics, the log and Events."""

import logging
from collections.abc import Mapping
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.pki.pair import Pair
from reloader.sidecar.alarms import Alarms
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.decide import Decision
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.settings import Settings
from reloader.trust.chain import Chain
from reloader.trust.health import Health

log = logging.getLogger(__name__)


class Report:
    def __init__(self, name: str, settings: Settings, metrics: Metrics, alarms: Alarms, holder: str) -> None:
        """`holder` is what the messages call the place of the pair."""
        self._name = name
        self._holder = holder
        self._settings = settings
        self._metrics = metrics
        self._absence = alarms.new("SecretMissing", "SecretFound")
        self._rejection = alarms.new("SecretRejected", "SecretAccepted")
        self._hold = alarms.new("LeafHeld", "HoldEnded")
        self._distrust = alarms.new("TrustLost", "TrustRestored")
        self._refused: set[tuple[Candidate, Reason]] = set()
        self._outcome: tuple[Candidate | None, Reason] | None = None

    def refusals(self, refused: Mapping[Candidate, Fault], stored: Pair | None) -> None:
        """Each Secret is logged and counted once for each fault, not at every sync."""
        for candidate, fault in refused.items():
            if (candidate, fault.reason) not in self._refused:
                self._metrics.rejections.labels(fault.reason).inc()
                fields = {"reason": fault.reason, "secret": candidate.secret}
                log.warning(
                    "rejected Secret %s: %s; %s", candidate.secret, fault, self._has(stored), extra=fields
                )
        self._refused = {(candidate, fault.reason) for candidate, fault in refused.items()}

    def decision(self, decision: Decision, explanation: Fault, stored: Pair | None, now: datetime) -> None:
        metrics, reason, newest = self._metrics, decision.reason, decision.newest
        metrics.held.labels(self._name).set(decision.held)
        metrics.rejected.labels(self._name).set(decision.rejected or reason is Reason.NO_MATCH)
        if stored:
            metrics.expiration.labels(self._name).set(stored.info.not_after.timestamp())
            metrics.not_before.labels(self._name).set(stored.info.not_before.timestamp())

        message, secret = f"{explanation}; {self._has(stored)}", newest.secret if newest else None
        if decision.held:
            self._held(decision, explanation, stored, now)
        else:
            self._hold.clear(f"the hold is over; {self._has(stored)}")
        if decision.rejected:
            self._rejection.sound(reason, f"rejected {message}", now, about=newest, level=None)
        elif newest:
            self._rejection.clear(f"Secret {secret} can be used")

        is_being_issued = self._settings.has_issuer and stored is None
        is_unlisted = reason is Reason.WAITING and explanation.reason is not Reason.WAITING and not stored
        if (reason is Reason.NO_MATCH or is_unlisted) and not is_being_issued:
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

    def _held(self, decision: Decision, explanation: Fault, stored: Pair | None, now: datetime) -> None:
        """Many a healthy rotation has a hold, so it is a warning only once it outlasts the settle time."""
        newest, reason = decision.newest, decision.reason
        assert newest
        ends_by_itself = reason in (Reason.SETTLING, Reason.NOT_YET_VALID)
        is_fault = not ends_by_itself and now - newest.seen_at >= self._settings.settle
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
    """`trust` in `/status`."""
    if health and health.fault:
        return {"trusted": health.trusted, "message": str(health.fault)}
    if health and health.trusted:
        return {"trusted": True, "message": "the caBundles trust the leaf in service"}
    return {"trusted": None, "message": "there is no caBundle to judge by"}

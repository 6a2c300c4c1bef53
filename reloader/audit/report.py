"""The outcome of one audit, its exit status, and its JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.pki.info import describe, rfc3339
from reloader.survey.call_counts import Calls
from reloader.survey.findings import Decision, Finding, ReplicaVerdict, State
from reloader.survey.webhooks import Webhook


@dataclass(frozen=True)
class Report:
    time: datetime
    #: The worst decision comes first.
    decisions: tuple[Decision, ...]
    #: These optional reads failed, which changed no webhook's state.
    missed: Mapping[str, Fault]
    #: These faults kept objects or Services from being read, which left their webhooks unknown.
    unread: tuple[Fault, ...] = ()
    #: The audit was limited to this namespace.
    namespace: str | None = None
    #: These notes are about webhooks that no object defines.
    notes: tuple[str, ...] = ()
    #: Each audited webhook as it was read, and its decision before shared fixes were removed.
    audited: Sequence[tuple[Webhook, Decision]] = ()

    @property
    def counts(self) -> Counter[State]:
        return Counter(each.state for each in self.decisions)

    @property
    def exit_status(self) -> int:
        return 1 if self.counts[State.BROKEN] else 3 if self.counts[State.UNKNOWN] else 0

    @property
    def outage(self) -> Fault | None:
        """Return a failed read that may well pass next time."""
        lasting = Reason.FORBIDDEN, Reason.NOT_FOUND, Reason.NOT_UNDERSTOOD
        return next((each for each in self.unread if each.reason not in lasting), None)

    def as_json(self) -> dict[str, object]:
        return {
            "ok": self.exit_status == 0,
            "time": rfc3339(self.time),
            "webhooks": [_webhook(each) for each in self.decisions],
            "missed": [{"read": read} | _fault(fault) for read, fault in sorted(self.missed.items())],
            "notes": list(self.notes),
        }


def _webhook(decision: Decision) -> dict[str, object]:
    is_all_seen = decision.replicas and all(one.leaf for one in decision.replicas if one.endpoint.is_ready)
    when_ok = (
        "every ready endpoint serves a leaf that passes" if is_all_seen else "nothing was found against it"
    )
    return {
        "object": str(decision.reference),
        "webhook": decision.webhook or None,
        **_finding(next(iter(decision.findings), None), when_ok, decision),
        "expires": rfc3339(decision.expires) if decision.expires else None,
        "failure_policy": decision.failure_policy,
        "impact": decision.impact,
        "manager": decision.manager,
        "renews": decision.renews,
        "secret": decision.secret,
        "ca_bundle_writer": decision.writer.name if decision.writer else None,
        "confirmed": decision.is_confirmed,
        "calls": _calls(decision.calls) if decision.calls else None,
        "notes": list(decision.notes),
        "endpoints": [_endpoint(each) for each in decision.replicas],
        "findings": [_finding(each, "", decision) for each in decision.findings],
    }


def _calls(calls: Calls) -> dict[str, object]:
    return {
        "failed": calls.total.failed,
        "answered": calls.total.answered,
        "recently_failed": calls.recent.failed,
        "recently_answered": calls.recent.answered,
        "shared": calls.is_shared,
    }


def _endpoint(replica: ReplicaVerdict) -> dict[str, object]:
    endpoint = replica.endpoint
    return {
        "address": endpoint.address,
        "port": endpoint.port,
        "pod": endpoint.pod,
        "ready": endpoint.is_ready,
        "reached": replica.proxied.is_reached if replica.proxied else None,
        **_finding(replica.finding, "its leaf passes" if replica.leaf else "the API server gets through"),
        "leaf": describe(replica.leaf) if replica.leaf else None,
    }


def _finding(finding: Finding | None, when_ok: str, decision: Decision | None = None) -> dict[str, object]:
    """Only a webhook's findings get commands, since an endpoint's lack the safety checks."""
    if finding is None:
        return {"state": State.OK, "reason": None, "message": when_ok, "fix": None, "commands": []}
    return {
        "state": finding.state,
        **_fault(finding.fault),
        "commands": list(decision.commands(finding) if decision else ()),
    }


def _fault(fault: Fault) -> dict[str, object]:
    return {"reason": fault.reason, "message": fault.cause, "fix": fault.fix}

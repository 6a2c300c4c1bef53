"""Whether the API server gets through to one endpoint. Its own evidence outranks what we met on our way."""

from dataclasses import replace

from reloader.errors import Fault, Reason
from reloader.survey.evidence import Outlook, Reach
from reloader.survey.facts import Facts
from reloader.survey.findings import Finding, State
from reloader.survey.fixes.script import Fix
from reloader.survey.fixes.trial import trial
from reloader.survey.verify import Verifier
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer


def judge_way(endpoint: Endpoint, verifier: Verifier) -> Finding | None:
    facts = verifier.facts
    answer, reach = facts.answers[endpoint], facts.reaches.get(endpoint)
    if reach and reach.was_refused and answer.fault and answer.fault.reason is Reason.NOT_LISTENING:
        return Finding(State.BROKEN, answer.fault)  # Both ways agree.
    findings = _by_the_proxy(endpoint, reach, facts) if reach else None, _by_us(endpoint, answer, verifier)
    return min(filter(None, findings), key=lambda finding: finding.state.rank, default=None)


def gets_through(facts: Facts) -> bool:
    return facts.outlook is Outlook.WORKING or facts.webhook.is_available


def _by_the_proxy(endpoint: Endpoint, reach: Reach, facts: Facts) -> Finding | None:
    """It goes to the pod's own address, and a call usually to the Service's. Calls that pass outrank it."""
    if reach.is_reached or (reach.is_reached is None and gets_through(facts)):
        return None
    # The words name the pod's address, which would keep replicas with one fault from being shown as one.
    words, port = reach.words.replace(f"{endpoint.address}:{endpoint.port}", "POD"), endpoint.port
    if reach.is_reached is None:
        cause = f"the API server's own request to port {port} failed ({words})"
        fix = trial(facts, "to see whether calls fail too")
        text = f"if a service mesh wants mutual TLS there, exempt that port from it. Otherwise {fix.text}"
        return Finding.of(State.UNKNOWN, Reason.UNREACHABLE, cause, replace(fix, text=text))
    cause = f"the API server cannot reach port {port} ({words})"
    remedy = f"let the control plane reach port {port} of the pods, in the firewall and in any NetworkPolicy"
    if reach.was_refused:
        remedy = f"have the server listen on all addresses and not on loopback alone, or else {remedy}"
    if gets_through(facts):
        return Finding.of(
            State.WARNING, Reason.UNREACHABLE, f"{cause}, though no call has failed", Fix(remedy)
        )
    return Finding.of(State.BROKEN, Reason.CALLS_FAIL, cause, Fix(remedy))


def _by_us(endpoint: Endpoint, answer: Answer, verifier: Verifier) -> Finding | None:
    facts, fault = verifier.facts, answer.fault
    if fault is None:
        return None
    if answer.chain and facts.webhook.reference.kind.is_aggregated:
        return None  # It wants a client certificate, and to an APIService the API server always shows one.
    if fault.reason is Reason.UNVERIFIABLE:
        return Finding(State.UNKNOWN, fault)
    if answer.was_forwarded:
        cause = (
            f"{fault.cause} of its loopback, where a port-forward ends; it may listen on its pod's address"
        )
        fault = Fault(fault.reason, cause, "run this in a pod")
    elif answer.is_certain:
        # A NetworkPolicy can turn us away, and a mesh can speak TLS for a server that does not.
        may_differ = fault.reason in (Reason.NOT_LISTENING, Reason.HANDSHAKE_FAILED)
        if may_differ and facts.outlook is Outlook.WORKING:
            return Finding(State.WARNING, replace(fault, cause=f"{fault.cause}, though no call has failed"))
        return Finding(State.BROKEN, fault)
    if _is_vouched_for(endpoint, verifier):
        return None
    if fault.reason is Reason.CONTROL_PLANE:
        return Finding(State.SKIPPED, fault)
    if facts.calls and not (
        facts.calls.total.calls or facts.calls.is_shared or fault.reason is Reason.FORBIDDEN
    ):
        fix = trial(facts, "so that the API server's own call tells")
        return Finding.of(
            State.UNKNOWN, fault.reason, fault.cause, replace(fix, text=f"{fault.fix}; or {fix.text}")
        )
    return Finding(State.UNKNOWN, fault)


def _is_vouched_for(endpoint: Endpoint, verifier: Verifier) -> bool:
    """For an endpoint whose leaf we could not see. Only an answered call has verified that."""
    facts = verifier.facts
    if facts.outlook is Outlook.WORKING:
        return True
    if facts.webhook.is_available and not (endpoint.pod or endpoint.is_external):
        return True  # It is part of a managed control plane, which nobody else can look into.
    reach = facts.reaches.get(endpoint)
    is_reached = facts.webhook.is_available or bool(reach and reach.is_reached)
    return is_reached and (verifier.stored_passes or not facts.webhook.entry.is_verified)

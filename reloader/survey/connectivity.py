"""Judge whether the API server's calls get through. Its own evidence outranks our handshakes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reloader.errors import Fault, Reason
from reloader.kube.resources import is_namespace
from reloader.survey.call_counts import LEAST_FAILED, CallCount, Calls, CallStatus
from reloader.survey.findings import Finding, State
from reloader.survey.fixes.dry_run import suggest_dry_run
from reloader.survey.fixes.script import Fix
from reloader.survey.observations import Facts, ProxyResult
from reloader.survey.verify import Verifier
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer

#: The API server checks these when it connects, and never again on that connection.
_AT_CONNECTING = Reason.EXPIRED, Reason.UNTRUSTED, Reason.WRONG_NAMES, Reason.NOT_YET_VALID


def judge_endpoint(endpoint: Endpoint, verifier: Verifier) -> list[Finding | None]:
    """Judge an endpoint by the API server's request to it, and by our own handshake."""
    facts = verifier.facts
    answer, proxied = facts.answers[endpoint], facts.proxy_results.get(endpoint)
    if proxied and proxied.was_refused and answer.fault and answer.fault.reason is Reason.NOT_LISTENING:
        return [Finding(State.BROKEN, answer.fault)]  # The two agree.
    return [
        _by_the_proxy(endpoint, proxied, facts) if proxied else None,
        _by_our_handshake(endpoint, answer, verifier),
    ]


def _by_the_proxy(endpoint: Endpoint, proxied: ProxyResult, facts: Facts) -> Finding | None:
    """The proxy dials the pod, and a call usually dials the Service, so calls that pass outrank it."""
    if proxied.is_reached or (proxied.is_reached is None and facts.gets_through):
        return None
    # The words name the pod's address, which would keep replicas with one fault from being shown as one.
    words, port = proxied.error.replace(f"{endpoint.address}:{endpoint.port}", "POD"), endpoint.port
    if proxied.is_reached is None:
        cause = f"the API server's own request to port {port} failed ({words})"
        fix = suggest_dry_run(facts, "to see whether calls fail too")
        text = f"if a service mesh wants mutual TLS there, exempt that port from it. Otherwise {fix.text}"
        return Finding.of(State.UNKNOWN, Reason.UNREACHABLE, cause, replace(fix, text=text))
    cause = f"the API server cannot reach port {port} ({words})"
    remedy = f"let the control plane reach port {port} of the pods, in the firewall and in any NetworkPolicy"
    if proxied.was_refused:
        remedy = f"have the server listen on all addresses and not on loopback alone, or else {remedy}"
    if facts.gets_through:
        return Finding.of(
            State.WARNING, Reason.UNREACHABLE, f"{cause}, though no call has failed", Fix(remedy)
        )
    return Finding.of(State.BROKEN, Reason.CALLS_FAIL, cause, Fix(remedy))


def _by_our_handshake(endpoint: Endpoint, answer: Answer, verifier: Verifier) -> Finding | None:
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
        if may_differ and facts.call_status is CallStatus.WORKING:
            return Finding(State.WARNING, replace(fault, cause=f"{fault.cause}, though no call has failed"))
        return Finding(State.BROKEN, fault)
    if _is_confirmed(endpoint, verifier):
        return None
    if fault.reason is Reason.CONTROL_PLANE:
        return Finding(State.SKIPPED, fault)
    if facts.calls and not (
        facts.calls.total.calls or facts.calls.is_shared or fault.reason is Reason.FORBIDDEN
    ):
        fix = suggest_dry_run(facts, "so that the API server's own call tells")
        return Finding.of(
            State.UNKNOWN, fault.reason, fault.cause, replace(fix, text=f"{fault.fix}; or {fix.text}")
        )
    return Finding(State.UNKNOWN, fault)


def _is_confirmed(endpoint: Endpoint, verifier: Verifier) -> bool:
    """Whether the API server's evidence makes up for an endpoint whose leaf we could not see."""
    facts = verifier.facts
    if facts.call_status is CallStatus.WORKING:
        return True
    if facts.webhook.is_available and not (endpoint.pod or endpoint.is_external):
        return True  # It is part of a managed control plane, which nobody else can look into.
    proxied = facts.proxy_results.get(endpoint)
    is_reached = facts.webhook.is_available or bool(proxied and proxied.is_reached)
    return is_reached and (verifier.stored_passes or not facts.webhook.entry.is_verified)


def judge_counters(facts: Facts) -> Iterator[Finding]:
    """Judge a webhook by the API server's counters. This is for one in which nothing else is broken."""
    calls = facts.calls
    if calls and facts.call_status is CallStatus.FAILING:
        cause = f"in {calls.seconds:.0f} s of the API server's counters, {_share(calls.recent)} failed"
        cause += _likely_cause(calls.recent, facts)
        yield Finding.of(State.BROKEN, Reason.CALLS_FAIL, cause, _fix_for_failures(calls.recent, facts))
    elif calls and facts.call_status is CallStatus.UNANSWERED:
        count = calls.total if not calls.total.answered else calls.latest
        when = "since it started" if count is calls.total else "lately"
        cause = (
            f"the API server has made {_number(count.failed)} {when}, and none was answered"
            f"{_likely_cause(count, facts)}. They may be from before the server was up"
        )
        yield Finding.of(State.UNKNOWN, Reason.UNANSWERED, cause, suggest_dry_run(facts, "and audit again"))
    elif calls and not facts.served and facts.call_status is CallStatus.UNDECIDED and _mostly_fail(calls):
        # Sparse calls never fail often enough between two reads, and no handshake speaks for this server.
        cause = (
            f"since the API server started, {_share(calls.total)} failed{_likely_cause(calls.total, facts)}"
        )
        yield Finding.of(State.WARNING, Reason.CALLS_FAIL, cause, _fix_for_failures(calls.total, facts))


def _mostly_fail(calls: Calls) -> bool:
    return not calls.is_shared and calls.total.failed >= max(LEAST_FAILED, calls.total.answered)


def _likely_cause(count: CallCount, facts: Facts) -> str:
    if count.not_found * 2 > count.failed:
        return f": the server answers 404 for the path {facts.webhook.entry.path or '/'}"
    if _is_external_name(facts):
        return ": an API server with --enable-aggregator-routing cannot call an ExternalName Service"
    return ""


def _fix_for_failures(count: CallCount, facts: Facts) -> Fix:
    if count.not_found * 2 > count.failed:
        return Fix(
            "set the webhook's path to one that this version of the server has, or roll the server back"
        )
    if _is_external_name(facts):
        return Fix("call the server by its `url`, or through a Service that has endpoints")
    request = suggest_dry_run(facts, "for the API server's own words").text
    return Fix(
        f"look for a firewall, a NetworkPolicy or a mesh before the server, and for timeouts; {request}"
    )


def _is_external_name(facts: Facts) -> bool:
    endpoints = facts.backend.route.endpoints
    return is_namespace(facts.namespace or "") and any(endpoint.is_external for endpoint in endpoints)


def is_hidden(findings: Sequence[Finding], calls: Calls | None) -> bool:
    """Whether a connection that the API server has kept still hides what is broken."""
    broken = [finding.fault.reason for finding in findings if finding.state is State.BROKEN]
    is_working = calls is not None and calls.call_status is CallStatus.WORKING
    return bool(broken) and is_working and all(reason in _AT_CONNECTING for reason in broken)


def notes_on_calls(findings: Sequence[Finding], calls: Calls | None) -> Iterator[str]:
    if calls is None:
        return
    if is_hidden(findings, calls):
        yield (
            "its last calls passed: the API server keeps a connection until that has been idle for 90 s, and "
            "its next connection will fail"
        )
    elif calls.total.failed and not any(finding.fault.reason is Reason.UNANSWERED for finding in findings):
        shared = ", but another server's webhook has the same name" if calls.is_shared else ""
        yield f"since the API server started, {_share(calls.total)} failed{shared}"


def _share(count: CallCount) -> str:
    return f"{count.failed:,} of {_number(count.calls)}"


def _number(calls: int) -> str:
    return "1 call" if calls == 1 else f"{calls:,} calls"

"""What the API server's counters say of a webhook, beside what was found of its replicas."""

from collections.abc import Iterator, Sequence

from reloader.errors import Reason
from reloader.kube.resources import is_namespace
from reloader.survey.evidence import LEAST_FAILED, Calls, Outlook, Tally
from reloader.survey.facts import Facts
from reloader.survey.findings import Finding, State
from reloader.survey.fixes.script import Fix
from reloader.survey.fixes.trial import trial

#: The API server checks these when it connects, and never again on that connection.
_AT_CONNECTING = Reason.EXPIRED, Reason.UNTRUSTED, Reason.WRONG_NAMES, Reason.NOT_YET_VALID


def by_the_counters(facts: Facts) -> Iterator[Finding]:
    """For a webhook in which nothing else was found to be broken."""
    calls = facts.calls
    if calls and facts.outlook is Outlook.FAILING:
        cause = f"in {calls.seconds:.0f} s of the API server's counters, {_share(calls.recent)} failed"
        cause += _likely_cause(calls.recent, facts)
        yield Finding.of(State.BROKEN, Reason.CALLS_FAIL, cause, _fix(calls.recent, facts))
    elif calls and facts.outlook is Outlook.UNANSWERED:
        tally = calls.total if not calls.total.answered else calls.latest
        when = "since it started" if tally is calls.total else "lately"
        cause = (
            f"the API server has made {_number(tally.failed)} {when}, and none was answered"
            f"{_likely_cause(tally, facts)}. They may be from before the server was up"
        )
        yield Finding.of(State.UNKNOWN, Reason.UNANSWERED, cause, trial(facts, "and audit again"))
    elif calls and not facts.served and facts.outlook is Outlook.UNDECIDED and _mostly_fail(calls):
        # Sparse calls never fail often enough between two reads, and no handshake speaks for this server.
        cause = (
            f"since the API server started, {_share(calls.total)} failed{_likely_cause(calls.total, facts)}"
        )
        yield Finding.of(State.WARNING, Reason.CALLS_FAIL, cause, _fix(calls.total, facts))


def _mostly_fail(calls: Calls) -> bool:
    return not calls.is_shared and calls.total.failed >= max(LEAST_FAILED, calls.total.answered)


def _likely_cause(tally: Tally, facts: Facts) -> str:
    if tally.not_found * 2 > tally.failed:
        return f": the server answers 404 for the path {facts.webhook.entry.path or '/'}"
    if _is_external_name(facts):
        return ": an API server with --enable-aggregator-routing cannot call an ExternalName Service"
    return ""


def _fix(tally: Tally, facts: Facts) -> Fix:
    if tally.not_found * 2 > tally.failed:
        return Fix(
            "set the webhook's path to one that this version of the server has, or roll the server back"
        )
    if _is_external_name(facts):
        return Fix("call the server by its `url`, or through a Service that has endpoints")
    request = trial(facts, "for the API server's own words").text
    return Fix(
        f"look for a firewall, a NetworkPolicy or a mesh before the server, and for timeouts; {request}"
    )


def _is_external_name(facts: Facts) -> bool:
    endpoints = facts.backend.route.endpoints
    return is_namespace(facts.namespace or "") and any(endpoint.is_external for endpoint in endpoints)


def is_hidden(findings: Sequence[Finding], calls: Calls | None) -> bool:
    """Whether a connection that the API server has kept still hides what is broken."""
    broken = [finding.fault.reason for finding in findings if finding.state is State.BROKEN]
    is_working = calls is not None and calls.outlook is Outlook.WORKING
    return bool(broken) and is_working and all(reason in _AT_CONNECTING for reason in broken)


def notes(findings: Sequence[Finding], calls: Calls | None) -> Iterator[str]:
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


def _share(tally: Tally) -> str:
    return f"{tally.failed:,} of {_number(tally.calls)}"


def _number(calls: int) -> str:
    return "1 call" if calls == 1 else f"{calls:,} calls"

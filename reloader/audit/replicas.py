"""Judge what each endpoint answered, and tell a stale replica from a bad caBundle."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from reloader.audit import fixes
from reloader.audit.facts import Facts
from reloader.audit.findings import Finding, Replica, State
from reloader.audit.verify import verify
from reloader.errors import Fault, Reason
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer

_NAMED = 3


def judge_replicas(facts: Facts, now: datetime) -> tuple[Replica, ...]:
    return tuple(
        Replica(where, answer.chain.info if answer.chain else None, _judge(answer, facts, now))
        for where, answer in facts.answers.items()
    )


def _judge(answer: Answer, facts: Facts, now: datetime) -> Finding | None:
    if answer.chain and (finding := verify(answer.chain, facts, now)):
        return _blaming_the_lag(finding, answer.chain, facts, now)
    if answer.fault is None:
        return _lag(answer.chain, facts, now) if answer.chain else None
    if answer.chain and facts.webhook.reference.kind.is_aggregated:
        return None  # It wants a client certificate, and to an APIService the API server always shows one.
    if answer.fault.reason is Reason.NOT_LISTENING and answer.was_forwarded and _may_skip_loopback(facts):
        cause = f"{answer.fault.cause} of its loopback, but it may listen on its pod IP alone"
        return Finding(State.UNKNOWN, Fault(Reason.NOT_LISTENING, cause, "run the audit in a pod"))
    return Finding(State.BROKEN if answer.is_certain else State.UNKNOWN, answer.fault)


def _may_skip_loopback(facts: Facts) -> bool:
    """A port-forward ends at loopback. A server that is told its pod's IP may bind to that instead."""
    if facts.backend.pods is None:
        return True
    sources = (each.get("valueFrom", {}) for pod in facts.backend.pods for each in pod.variables)
    return any(each.get("fieldRef", {}).get("fieldPath", "").startswith("status.podIP") for each in sources)


def _blaming_the_lag(finding: Finding, chain: Chain, facts: Facts, now: datetime) -> Finding:
    """If a later leaf passes, the replica is behind. If an earlier one does, the caBundle is."""
    fault, stored = finding.fault, facts.stored
    passing = {str(where): each for where, each in facts.served.items() if not verify(each, facts, now)}
    later = [name for name, each in passing.items() if each.info.not_before >= chain.info.not_before]
    if stored and stored.leaf == chain.leaf:
        later = []  # A restart would bring the same leaf back.
    elif stored and facts.backend.secret and not verify(stored, facts, now):
        later = [f"Secret {facts.backend.secret.name}"]
    if later:
        cause = f"its leaf is stale, and {later[0]} has one that passes ({fault.cause})"
        fault = Fault(fault.reason, cause, fixes.reload(facts, at_once=True))
    elif passing:
        fault = replace(fault, remedy=f"{fault.remedy}; until then, do not restart the replicas that pass")
    return replace(finding, fault=fault)


def _lag(chain: Chain, facts: Facts, now: datetime) -> Finding | None:
    """Whether a leaf that still passes is one that the server should have left."""
    secret, pods, stored = facts.backend.secret, facts.backend.pods, facts.stored
    if secret and stored and stored.covers(facts.bundle.host):
        # To keep off a leaf that would be refused is right, and is reported as the Secret's fault.
        newest, holder = chain if verify(stored, facts, now) else stored, f"Secret {secret.name}"
    elif pods is None or secret or any(each.has_sidecar for each in pods):
        chains = [*facts.served.values(), chain]
        newest = max(chains, key=lambda each: (each.info.not_before, each.info.not_after, each.info.serial))
        holder = "another replica"
    else:
        return None  # With no Secret in common, each replica may well make its own.
    if newest.leaf == chain.leaf:
        return None
    cause = f"it serves {chain.info}, while {holder} has {newest.info}"
    return Finding(State.WARNING, Fault(Reason.SERVES_OTHER, cause, fixes.reload(facts)))


def together(replicas: Sequence[Replica], *states: State) -> Iterator[Finding]:
    """One finding for all the replicas that share it, which names them."""
    groups: dict[Finding, list[Endpoint]] = defaultdict(list)
    for each in replicas:
        if each.finding and each.finding.state in states:
            groups[each.finding].append(each.endpoint)
    for finding, endpoints in groups.items():
        who = ", ".join(map(str, endpoints[:_NAMED])) + (" and more" if endpoints[_NAMED:] else "")
        if not endpoints[0].is_ready:
            who += " (not ready)"
        elif len(replicas) > 1:
            is_all = len(endpoints) == len(replicas)
            who = (
                f"all {len(replicas)} replicas"
                if is_all
                else f"{who} ({len(endpoints)} of {len(replicas)} replicas)"
            )
        is_about_them = finding.fault.reason is not Reason.BUNDLE_EMPTY or len(endpoints) < len(replicas)
        yield replace(finding, fault=finding.fault.about(who)) if is_about_them else finding

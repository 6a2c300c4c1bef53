"""Judge each endpoint by what it served and whether it can be reached, and say which side is behind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from reloader.errors import Reason
from reloader.survey.findings import Finding, Replica, State
from reloader.survey.fixes.routes import narrower_selector
from reloader.survey.fixes.script import Fix
from reloader.survey.verify import Verifier
from reloader.survey.way import judge_way
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint

_NAMED = 3
_KUBELET_PORT = 10250


def judge_replicas(verifier: Verifier) -> tuple[Replica, ...]:
    facts, leaves, replicas = verifier.facts, _Leaves(verifier), []
    for endpoint, answer in facts.answers.items():
        findings = (
            leaves.judge(endpoint, answer.chain) if answer.chain else None,
            judge_way(endpoint, verifier),
        )
        worst = min(filter(None, findings), key=lambda finding: finding.state.rank, default=None)
        leaf = answer.chain.info if answer.chain else None
        replicas.append(Replica(endpoint, leaf, worst, facts.reaches.get(endpoint)))
    return tuple(_naming_strangers(replicas, verifier))


class _Leaves:
    """Compares each leaf with the Secret's, and with the other replicas'."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._facts, self._fixes = verifier, verifier.facts, verifier.fixes

    def judge(self, endpoint: Endpoint, chain: Chain) -> Finding | None:
        finding = self._verifier.refusal(chain)
        if finding is None:
            return self._lag(chain)
        if finding.state is not State.BROKEN:
            return finding
        if endpoint.port == _KUBELET_PORT and _is_a_kubelets(chain):
            cause = f"the kubelet answers on port {_KUBELET_PORT}, with its own certificate"
            fix = Fix(
                "change the webhook's port, and the Service's `targetPort`, to one that the node leaves free"
            )
            return Finding.of(State.BROKEN, finding.fault.reason, cause, fix)
        return self._blaming_the_lag(finding, chain)

    def _blaming_the_lag(self, finding: Finding, chain: Chain) -> Finding:
        """If a later leaf passes, the replica is behind. If an earlier one does, the caBundle is."""
        facts, fault, latest = self._facts, finding.fault, self._latest_passing
        is_stored = facts.stored is not None and facts.stored.leaf == chain.leaf
        if latest and facts.has_no_secret and fault.reason is Reason.UNTRUSTED:
            cause = "each replica has made a CA of its own, and the caBundle has only another replica's"
            text = "restart them all. If they differ again, give them one Secret, or run one replica"
            return Finding.of(finding.state, fault.reason, cause, Fix(text, self._fixes.restart))
        holder = None
        if facts.secret and self._verifier.stored_passes:
            holder = f"Secret {facts.secret.name}"
        elif latest and latest[1].info.not_before >= chain.info.not_before:
            holder = str(latest[0])
        if holder and not is_stored:  # Otherwise a restart would bring the same leaf back.
            cause = f"its leaf is stale, and {holder} has one that passes ({fault.cause})"
            return Finding.of(finding.state, fault.reason, cause, self._fixes.reload(at_once=True))
        return self._verifier.without_restart(finding)

    def _lag(self, chain: Chain) -> Finding | None:
        """Whether a leaf that still passes is one that the server should have left."""
        facts, secret, stored = self._facts, self._facts.secret, self._facts.stored
        if secret and stored and stored.covers(facts.bundle.host):
            # To keep off a leaf that would be refused is right, and is reported as the Secret's fault.
            newest, holder = stored if self._verifier.stored_passes else chain, f"Secret {secret.name}"
        elif facts.has_no_secret:
            return None  # Each replica may well make its own.
        else:
            newest, holder = max(filter(None, [self._newest_served, chain]), key=_age), "another replica"
        if newest.leaf == chain.leaf:
            return None
        cause = f"it serves {chain.info}, while {holder} has {newest.info}"
        return Finding.of(State.WARNING, Reason.SERVES_OTHER, cause, self._fixes.reload())

    @cached_property
    def _latest_passing(self) -> tuple[Endpoint, Chain] | None:
        return max(self._verifier.passing.items(), key=lambda found: _age(found[1]), default=None)

    @cached_property
    def _newest_served(self) -> Chain | None:
        return self._latest_passing[1] if self._latest_passing else None


def _age(chain: Chain) -> tuple[object, ...]:
    return chain.info.not_before, chain.info.not_after, chain.info.serial


def _is_a_kubelets(chain: Chain) -> bool:
    """It is `NODE@TIME` if the kubelet signed it, and `system:node:NODE` if the cluster did."""
    name = chain.certificates[0].common_name
    return name.startswith("system:node:") or ("@" in name and name.rpartition("@")[2].isdecimal())


def _naming_strangers(replicas: Sequence[Replica], verifier: Verifier) -> Sequence[Replica]:
    """A pod of another workload that shows no leaf for the host is most likely the selector's fault."""
    facts = verifier.facts
    own = {where for where, chain in facts.served.items() if chain.covers(facts.bundle.host)}
    servers = sorted((pod for where, pod in facts.pod_at.items() if where in own), key=lambda pod: pod.name)
    theirs = [pod.workload or pod.labels for pod in servers]
    strangers = {
        replica.endpoint: pod
        for replica in replicas
        if replica.finding and replica.finding.fault.reason is not Reason.FORBIDDEN
        if replica.endpoint.is_ready and replica.endpoint not in own
        if (pod := facts.pod_at.get(replica.endpoint)) and (pod.workload or pod.labels) not in theirs
    }
    if not (servers and strangers):
        return replicas
    fix = narrower_selector(facts, servers, list(strangers.values()))

    def named(replica: Replica) -> Replica:
        if not (replica.finding and replica.endpoint in strangers):
            return replica
        pod, finding = strangers[replica.endpoint], replica.finding
        cause = (
            f"it belongs to {pod.workload or 'another workload'}, which the Service's selector catches too, "
            f"and is likely not the webhook's server ({finding.fault.cause})"
        )
        its_fix = fix if finding.state is State.BROKEN else Fix(fix.text)
        return replace(replica, finding=Finding.of(finding.state, finding.fault.reason, cause, its_fix))

    return [named(replica) for replica in replicas]


def together(replicas: Sequence[Replica], *states: State) -> Iterator[Finding]:
    """One finding for all the replicas that share it, which names them."""
    groups: dict[Finding, list[Endpoint]] = defaultdict(list)
    for replica in replicas:
        if replica.finding and replica.finding.state in states:
            groups[replica.finding].append(replica.endpoint)
    for finding, endpoints in groups.items():
        who = ", ".join(map(str, endpoints[:_NAMED])) + (" and more" if endpoints[_NAMED:] else "")
        is_all = len(endpoints) == len(replicas)
        if not endpoints[0].is_ready:
            who += " (not ready)"
        elif is_all and len(replicas) > 1:
            who = f"all {len(replicas)} replicas"
        elif not is_all:
            who += f" ({len(endpoints)} of {len(replicas)} replicas)"
        yield finding if is_all and finding.fault.reason is Reason.BUNDLE_EMPTY else finding.about(who)

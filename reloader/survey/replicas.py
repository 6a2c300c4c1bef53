"""Judge each endpoint by what it served and whether it can be reached, and say which side is behind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from reloader.errors import Reason
from reloader.survey.connectivity import judge_endpoint
from reloader.survey.findings import Finding, ReplicaVerdict, State
from reloader.survey.fixes.routes import narrower_selector
from reloader.survey.fixes.script import Fix
from reloader.survey.verify import Verifier
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint

_NAMED = 3
_KUBELET_PORT = 10250


def judge_replicas(verifier: Verifier) -> tuple[ReplicaVerdict, ...]:
    facts, leaves, replicas = verifier.facts, _Leaves(verifier), []
    for endpoint, answer in facts.answers.items():
        of_leaf = leaves.judge(endpoint, answer.chain) if answer.chain else None
        findings = of_leaf, *judge_endpoint(endpoint, verifier)
        worst = min(filter(None, findings), key=lambda finding: finding.state.rank, default=None)
        leaf = answer.chain.info if answer.chain else None
        replicas.append(ReplicaVerdict(endpoint, leaf, worst, facts.proxy_results.get(endpoint)))
    return tuple(_blaming_the_selector(replicas, verifier))


class _Leaves:
    """Compares each leaf with the Secret's, and with the other replicas'."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._facts, self._fixes = verifier, verifier.facts, verifier.fixes

    def judge(self, endpoint: Endpoint, chain: Chain) -> Finding | None:
        finding = self._verifier.refusal(chain)
        if finding is None:
            return self._stale_but_passing(chain)
        if finding.state is not State.BROKEN:
            return finding
        if endpoint.port == _KUBELET_PORT and _is_a_kubelets(chain):
            cause = f"the kubelet answers on port {_KUBELET_PORT}, with its own certificate"
            fix = Fix(
                "change the webhook's port, and the Service's `targetPort`, to one that the node leaves free"
            )
            return Finding.of(State.BROKEN, finding.fault.reason, cause, fix)
        return self._stale_side(finding, chain)

    def _stale_side(self, finding: Finding, chain: Chain) -> Finding:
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
        elif latest and latest[1].leaf.not_before >= chain.leaf.not_before:
            holder = str(latest[0])
        if holder and not is_stored:  # Otherwise a restart would bring the same leaf back.
            cause = f"its leaf is stale, and {holder} has one that passes ({fault.cause})"
            return Finding.of(finding.state, fault.reason, cause, self._fixes.reload(at_once=True))
        return self._verifier.without_restart(finding)

    def _stale_but_passing(self, chain: Chain) -> Finding | None:
        """Warn of a leaf that still passes, but that the server should have replaced with a newer one."""
        facts, secret, stored = self._facts, self._facts.secret, self._facts.stored
        if secret and stored and stored.covers(facts.bundle.host):
            # To keep off a leaf that would be refused is right, and is reported as the Secret's fault.
            newest, holder = stored if self._verifier.stored_passes else chain, f"Secret {secret.name}"
        elif facts.has_no_secret:
            return None  # Each replica may well make its own.
        else:
            latest = self._latest_passing[1:] if self._latest_passing else ()
            newest, holder = max([*latest, chain], key=_newness), "another replica"
        if newest.leaf == chain.leaf:
            return None
        cause = f"it serves {chain.info}, while {holder} has {newest.info}"
        return Finding.of(State.WARNING, Reason.SERVES_OTHER, cause, self._fixes.reload())

    @cached_property
    def _latest_passing(self) -> tuple[Endpoint, Chain] | None:
        return max(self._verifier.passing.items(), key=lambda found: _newness(found[1]), default=None)


def _newness(chain: Chain) -> tuple[object, ...]:
    return chain.leaf.not_before, chain.leaf.not_after, chain.info.serial


def _is_a_kubelets(chain: Chain) -> bool:
    """A kubelet's common name is `NODE@TIME` if self-signed, and `system:node:NODE` otherwise."""
    name = chain.leaf.common_name
    return name.startswith("system:node:") or ("@" in name and name.rpartition("@")[2].isdecimal())


def _blaming_the_selector(replicas: Sequence[ReplicaVerdict], verifier: Verifier) -> Sequence[ReplicaVerdict]:
    """A pod of another workload that shows no leaf for the host is most likely the selector's fault."""
    facts = verifier.facts
    own = {where for where, chain in facts.served.items() if chain.covers(facts.bundle.host)}
    servers = sorted((pod for where, pod in facts.pod_at.items() if where in own), key=lambda pod: pod.name)
    theirs = [pod.workload or pod.labels for pod in servers]
    foreign_pods = {
        replica.endpoint: pod
        for replica in replicas
        if replica.finding and replica.finding.fault.reason is not Reason.FORBIDDEN
        if replica.endpoint.is_ready and replica.endpoint not in own
        if (pod := facts.pod_at.get(replica.endpoint)) and (pod.workload or pod.labels) not in theirs
    }
    if not (servers and foreign_pods):
        return replicas
    fix = narrower_selector(facts, servers, list(foreign_pods.values()))

    def named(replica: ReplicaVerdict) -> ReplicaVerdict:
        if not (replica.finding and replica.endpoint in foreign_pods):
            return replica
        pod, finding = foreign_pods[replica.endpoint], replica.finding
        cause = (
            f"it belongs to {pod.workload or 'another workload'}, which the Service's selector catches too, "
            f"and is likely not the webhook's server ({finding.fault.cause})"
        )
        its_fix = fix if finding.state is State.BROKEN else Fix(fix.text)
        return replace(replica, finding=Finding.of(finding.state, finding.fault.reason, cause, its_fix))

    return [named(replica) for replica in replicas]


def merged_findings(replicas: Sequence[ReplicaVerdict], *states: State) -> Iterator[Finding]:
    """Yield each finding once, with the names of the replicas that share it."""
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

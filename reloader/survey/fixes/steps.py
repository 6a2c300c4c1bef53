"""Write the steps that several fixes share: patches, restarts, and failing open while those run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

from reloader.kube.cabundles import Reference
from reloader.kube.resources import PODS, REPLICA_SETS, SECRETS, SERVICES, WORKLOADS, Object
from reloader.survey.findings import Finding
from reloader.survey.fixes.script import Repair, Script
from reloader.survey.matching import guards, selects, why_idle
from reloader.survey.observations import Facts
from reloader.survey.pods import Pod
from reloader.survey.shell import Raw, Shell, compact, joined
from reloader.survey.webhooks import Webhook, fault_key

#: In a patch, this string stands for the shell variable `ca`, which must not be empty.
CA_VARIABLE = "${ca:?}"
_WRITES = "CREATE", "UPDATE", "DELETE"


def restart(facts: Facts, pods: Iterable[Pod], after: Script | None = None) -> Script | None:
    """Add a restart to a script. A pod that no workload would replace is left alone."""
    for workload in sorted({pod.workload for pod in pods if pod.workload}):
        after = with_rollout(
            facts, after or Script(repair=Repair.RESTART, steps=()), workload, "rollout", "restart"
        )
    return after


def with_rollout(facts: Facts, script: Script, workload: str, *verb: str) -> Script:
    """Add a kubectl command that brings new pods, and the wait for them."""
    change = facts.shell.kubectl(*verb, workload, namespace=facts.namespace)
    wait = facts.shell.kubectl("rollout", "status", workload, "--timeout=5m", namespace=facts.namespace)
    its_kind = [kind for kind in WORKLOADS if workload.startswith(f"{kind.kind.lower()}/")]
    return replace(
        script, steps=(*script.steps, change, wait), writes=script.writes | {*its_kind, REPLICA_SETS, PODS}
    )


def patch_alike(facts: Facts, repair: Repair, fields: Object, *prepare: str) -> Script:
    """Set these fields beside the caBundle, in every webhook that has this one's fault."""

    def build() -> Script:
        webhooks = facts.index.alike(facts.webhook.entry) or [facts.webhook]
        return Script(
            repair=repair,
            saves={"webhooks": read_objects(facts.shell, webhooks)},
            prepare=prepare,
            steps=tuple(patch_client_configs(facts.shell, webhooks, fields)),
            writes=frozenset(
                one.reference.resource for one in webhooks if not one.reference.kind.admission_type
            ),
        )

    return facts.index.once((repair, fault_key(facts.webhook.entry)), build)


def read_objects(shell: Shell, webhooks: Iterable[Webhook]) -> str:
    return shell.kubectl("get", *map(str, by_object(webhooks)))


def patch_client_configs(shell: Shell, webhooks: Iterable[Webhook], fields: Object) -> Iterator[str]:
    for reference, its_webhooks in by_object(webhooks).items():
        if reference.kind.admission_type:
            yield patch_webhooks(shell, its_webhooks, {"clientConfig": fields})
        else:
            path = reversed(its_webhooks[0].entry.pointer.split("/")[1:])
            patch = reduce(lambda inner, name: {name: inner}, path, fields)
            yield shell.kubectl("patch", str(reference), "--type=merge", "-p", _argument(patch))


def patch_webhooks(shell: Shell, webhooks: list[Webhook], fields: Object) -> str:
    """Patch admission webhooks of one object. A strategic patch finds each by name, wherever it has moved."""
    patch = {"webhooks": [{"name": webhook.entry.name, **fields} for webhook in webhooks]}
    return shell.kubectl("patch", str(webhooks[0].reference), "-p", _argument(patch))


def by_object(webhooks: Iterable[Webhook]) -> dict[Reference, list[Webhook]]:
    found = defaultdict(list)
    for webhook in webhooks:
        found[webhook.reference].append(webhook)
    return found


def _argument(patch: Object) -> Raw:
    """Quote a patch around `CA_VARIABLE`. No name that the API server stores can hold that text."""
    return Raw(f'"{CA_VARIABLE}"'.join(map(joined, compact(patch).split(CA_VARIABLE))))


def failing_open(finding: Finding, facts: Facts) -> Finding:
    """Make the server's webhooks fail open during a script, if they could refuse its writes.

    This applies to a healthy webhook too, since a restart can take its last pod. It still denies.
    """
    if not (plain := finding.script) or not plain.writes:
        return finding
    script = facts.index.once((plain.digest, facts.webhook.entry.host), lambda: _with_fail_open(plain, facts))
    if not script.fail_open:
        return finding
    remedy = f"{finding.fault.remedy}. The webhook could refuse that, so it fails open while the commands run"
    return Finding(finding.state, replace(finding.fault, remedy=remedy), script)


def may_block_a_repair(webhook: Webhook) -> bool:
    """Whether it is worth reading the labels of the webhook's namespace."""
    return any(guards(webhook, resource, *_WRITES) for resource in (PODS, SECRETS, SERVICES, *WORKLOADS))


def _with_fail_open(script: Script, facts: Facts) -> Script:
    """Any webhook of the same server can refuse the writes, since they are all down together."""
    siblings = facts.index.by_host[facts.webhook.entry.host]
    in_the_way = by_object(one for one in siblings if _blocks(one, script, facts)).values()

    def set_policy(policy: str) -> tuple[str, ...]:
        return tuple(patch_webhooks(facts.shell, one, {"failurePolicy": policy}) for one in in_the_way)

    return replace(script, fail_open=set_policy("Ignore"), undo=set_policy("Fail"))


def _blocks(webhook: Webhook, script: Script, facts: Facts) -> bool:
    """`matchConditions` are taken to match, since failing open needlessly costs less than a refusal."""
    if why_idle(webhook) or not any(guards(webhook, one, *_WRITES) for one in script.writes):
        return False
    written = [
        {},
        *(pod.labels for pod in facts.backend.pods or ()),
        facts.secret.labels if facts.secret else {},
    ]
    return any(selects(webhook, facts.namespace_labels, labels) for labels in written)

"""The commands that several fixes share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

from reloader.kube.cabundles import Reference
from reloader.kube.resources import PODS, REPLICA_SETS, WORKLOADS, Object
from reloader.survey.facts import Facts
from reloader.survey.fixes.script import Repair, Script
from reloader.survey.index import likeness
from reloader.survey.pods import Pod
from reloader.survey.shell import Raw, Shell, compact, joined
from reloader.survey.webhooks import Webhook

#: A string in a patch that stands for the shell variable `ca`, which must not be empty.
CA_VARIABLE = "${ca:?}"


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

    return facts.index.once((repair, likeness(facts.webhook.entry)), build)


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
    """No name that the API server stores can hold the variable's text."""
    return Raw(f'"{CA_VARIABLE}"'.join(map(joined, compact(patch).split(CA_VARIABLE))))

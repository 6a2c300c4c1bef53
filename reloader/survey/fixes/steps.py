"""The commands that several fixes share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from reloader.kube.cabundles import Reference
from reloader.kube.resources import PODS, REPLICA_SETS, SECRETS, WORKLOADS, Object
from reloader.survey.facts import Facts
from reloader.survey.findings import Script
from reloader.survey.pods import Pod
from reloader.survey.shell import Raw, Shell, compact, joined
from reloader.survey.webhooks import Webhook

PATIENCE = "--timeout=5m"
#: A string in a patch that stands for the shell variable CA, which must not be empty.
CA_VARIABLE = "${CA:?}"


def restart(facts: Facts, pods: Iterable[Pod]) -> Script:
    """Nothing for a pod that no workload would replace."""
    script = Script()
    for workload in dict.fromkeys(pod.workload for pod in pods if pod.workload):
        script += then_wait(facts, workload, "rollout", "restart", workload)
    return script


def then_wait(facts: Facts, workload: str, *words: str) -> Script:
    """A kubectl command that brings new pods, and the wait for them."""
    change = facts.shell.kubectl(*words, namespace=facts.namespace)
    wait = facts.shell.kubectl("rollout", "status", workload, PATIENCE, namespace=facts.namespace)
    its_kind = [kind for kind in WORKLOADS if workload.startswith(f"{kind.kind.lower()}/")]
    return Script(repair=(change, wait), writes=frozenset({*its_kind, REPLICA_SETS, PODS}))


def on_secrets(*commands: str) -> Script:
    """For commands that write a Secret, or have some program do so."""
    return Script(repair=commands, writes=frozenset({SECRETS}))


def alike(facts: Facts) -> dict[Reference, list[Webhook]]:
    """By object, the entries for this server that have this caBundle. What ails one of them ails all."""
    own, found = facts.webhook, defaultdict(list)
    for other in facts.siblings:
        if other.entry.ca_bundle == own.entry.ca_bundle:
            found[other.reference].append(other)
    return {own.reference: [own]} | found


def patch_webhooks(shell: Shell, webhooks: Sequence[Webhook], fields: Object) -> str:
    """For admission webhooks of one object. A strategic patch finds each by name, wherever it has moved."""
    patch = {"webhooks": [{"name": webhook.entry.name, **fields} for webhook in webhooks]}
    return shell.kubectl("patch", str(webhooks[0].reference), "-p", _argument(patch))


def patch_client_config(facts: Facts, fields: Object) -> Script:
    """Set these fields beside the caBundle."""
    reference = facts.webhook.reference
    if reference.kind.admission_type:  # No webhook is ever asked about these.
        patches = (
            patch_webhooks(facts.shell, hooks, {"clientConfig": fields}) for hooks in alike(facts).values()
        )
        return Script(repair=tuple(patches))
    steps = reversed(facts.webhook.entry.pointer.split("/")[1:])
    patch = reduce(lambda inner, name: {name: inner}, steps, fields)
    command = facts.shell.kubectl("patch", str(reference), "--type=merge", "-p", _argument(patch))
    return Script(repair=(command,), writes=frozenset({reference.resource}))


def jsonpath(key: str) -> str:
    """For one key of a Secret or a ConfigMap."""
    return "jsonpath={.data." + key.replace(".", r"\.") + "}"


def _argument(patch: Object) -> Raw:
    """No name that the API server stores can hold the variable's text."""
    return Raw(f'"{CA_VARIABLE}"'.join(map(joined, compact(patch).split(CA_VARIABLE))))

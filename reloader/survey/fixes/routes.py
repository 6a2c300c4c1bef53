"""What to do when the API server's call leads nowhere, or to the wrong pod."""

from collections.abc import Sequence

from reloader.kube.resources import SERVICES, is_object_name
from reloader.survey.facts import Facts
from reloader.survey.findings import Fix, Script
from reloader.survey.fixes import steps
from reloader.survey.pods import SCALED_DOWN, WITHOUT_PODS, Pod
from reloader.survey.shell import compact, joined

#: These differ between two versions of one workload, or between its pods.
_PASSING_LABELS = ("-hash", "-generation", "/pod-name", "/pod-index", "/version", "/chart")


def without_service(facts: Facts, remedy: str) -> Fix:
    """Most often the program was uninstalled, and this was left behind."""
    reference, shell = facts.webhook.reference, facts.shell
    if not is_object_name(reference.name):
        return Fix(remedy)
    writes = frozenset() if reference.kind.admission_type else frozenset({reference.resource})
    alike = steps.alike(facts)[reference]
    if not (reference.kind.admission_type or reference.kind.is_aggregated):
        advice = "set its conversion to `strategy: None`. Do not delete the CRD, which deletes its objects"
        patch = [{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}]
        change = shell.kubectl("patch", str(reference), "--type=json", "-p", compact(patch))
    elif len(alike) == facts.webhook.entries:
        advice, change = "save the object and delete it", shell.kubectl("delete", str(reference))
    else:
        advice = "save the object and take this webhook out"
        change = steps.patch_webhooks(shell, alike, {"$patch": "delete"})
    copy = f"{reference.kind.short_name}-{facts.webhook.entry.name or reference.name}-{reference.name}.yaml"
    save = f"{shell.kubectl('get', str(reference), '-o', 'yaml')} > {joined(copy)}"
    script = Script(repair=(f"{save} && {change}",), writes=writes)
    return Fix(f"{remedy}. If it was uninstalled, {advice}", script)


def other_port(facts: Facts, remedy: str) -> Fix:
    ports = facts.backend.route.ports
    if len(ports) != 1 or facts.webhook.entry.port in ports:
        return Fix(remedy)
    return Fix(remedy, steps.patch_client_config(facts, {"service": {"port": ports[0]}}))


def without_pods(facts: Facts, troubled: Pod) -> Fix:
    describe = facts.shell.kubectl("describe", troubled.name, namespace=facts.namespace)
    if troubled.trouble == SCALED_DOWN:
        return Fix(
            "scale it up", steps.then_wait(facts, troubled.name, "scale", troubled.name, "--replicas=1")
        )
    if troubled.trouble == WITHOUT_PODS:
        text = f"have it try again to make its pods; if it cannot, `{describe}` says why"
        return Fix(text, steps.restart(facts, [troubled]))
    return Fix(f"see `{describe}`")


def narrower_selector(facts: Facts, servers: Sequence[Pod], strangers: Sequence[Pod]) -> Fix | None:
    """None if no lasting label tells the two apart."""
    called = facts.webhook.entry.service
    assert called
    for key, value in sorted(servers[0].labels.items()):
        tells = all(pod.labels.get(key) == value for pod in servers)
        if (
            tells
            and not key.endswith(_PASSING_LABELS)
            and all(pod.labels.get(key) != value for pod in strangers)
        ):
            patch = compact({"spec": {"selector": {key: value}}})
            command = facts.shell.kubectl(
                "patch", f"service/{called.name}", "-p", patch, namespace=called.namespace
            )
            script = Script(repair=(command,), writes=frozenset({SERVICES}))
            return Fix(f"narrow the selector of {called}, here and in its manifest", script)
    return None

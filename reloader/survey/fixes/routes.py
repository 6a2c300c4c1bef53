"""Write the fixes for a call that leads nowhere, or to the wrong pod."""

from collections.abc import Sequence

from reloader.kube.resources import SERVICES, is_object_name
from reloader.survey.fixes import steps
from reloader.survey.fixes.script import Fix, Repair, Script
from reloader.survey.observations import Facts
from reloader.survey.pods import SCALED_DOWN, WITHOUT_PODS, Pod
from reloader.survey.shell import compact, joined, stop
from reloader.survey.webhooks import fault_key

#: These labels differ between two versions of one workload, or between its pods.
_UNSTABLE_LABELS = ("-hash", "-generation", "/pod-name", "/pod-index", "/version", "/chart")


def without_service(facts: Facts, remedy: str, fitting: Sequence[str]) -> Fix:
    """`fitting` are the namespaces that have a Service of that name, which the caBundle would accept."""
    called = facts.webhook.entry.service
    if len(fitting) == 1:
        script = steps.patch_alike(facts, Repair.OTHER_NAMESPACE, {"service": {"namespace": fitting[0]}})
        return Fix(
            f"point it at the Service of that name in namespace {fitting[0]}, here and in its manifest",
            script,
        )
    if others := ", ".join(str(alternative.namespace) for alternative in facts.alternatives):
        remedy = f"{remedy}: there is a Service of that name in {others}"
    if fitting or not (called and is_object_name(facts.webhook.reference.name)):
        return Fix(remedy)
    key = facts.webhook.reference, fault_key(facts.webhook.entry)
    advice, script = facts.index.once(key, lambda: _removal(facts, f"{called.namespace}/{called.name}"))
    consent = joined(f"UNINSTALLED={called.namespace}/{called.name}")
    return Fix(f"{remedy}. Only if its program is gone for good, set {consent} to {advice}", script)


def _removal(facts: Facts, service: str) -> tuple[str, Script]:
    """The variable names the Service, so that one that is still set from an earlier fix removes nothing."""
    webhook, reference, shell = facts.webhook, facts.webhook.reference, facts.shell
    by_object = facts.index.once(
        fault_key(webhook.entry), lambda: steps.by_object(facts.index.alike(webhook.entry))
    )
    alike = by_object.get(reference, [webhook])
    if not (reference.kind.admission_type or reference.kind.is_aggregated):
        repair = Repair.END_CONVERSION
        advice = (
            "turn its conversion off, after which a write in another version can lose fields. Do not delete "
            "the CRD, which deletes its objects"
        )
        patch = [{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}]
        change = shell.kubectl("patch", str(reference), "--type=json", "-p", compact(patch))
    elif len(alike) == webhook.entries:
        repair, advice = Repair.REMOVE_OBJECT, "delete the object"
        change = shell.kubectl("delete", str(reference))
    else:
        repair, advice = Repair.REMOVE_WEBHOOK, "take this webhook out"
        change = steps.patch_webhooks(shell, alike, {"$patch": "delete"})
    refusal = stop(f"Nothing was changed: UNINSTALLED is not {service}.")
    return advice, Script(
        repair=repair,
        checks=(f'[ "${{UNINSTALLED:-}}" = {joined(service)} ] || {{ {refusal}; }}',),
        saves={"webhooks": steps.read_objects(shell, [webhook])},
        steps=(change,),
        writes=frozenset() if reference.kind.admission_type else frozenset({reference.resource}),
    )


def other_port(facts: Facts, remedy: str) -> Fix:
    ports = facts.backend.route.ports
    if len(ports) != 1 or facts.webhook.entry.port in ports:
        return Fix(remedy)
    return Fix(remedy, steps.patch_alike(facts, Repair.OTHER_PORT, {"service": {"port": ports[0]}}))


def without_pods(facts: Facts, troubled: Pod) -> Fix:
    describe = facts.shell.kubectl("describe", troubled.name, namespace=facts.namespace)
    if troubled.trouble == SCALED_DOWN:
        script = Script(repair=Repair.SCALE_UP, steps=())
        return Fix("scale it up", steps.with_rollout(facts, script, troubled.name, "scale", "--replicas=1"))
    if troubled.trouble == WITHOUT_PODS:
        text = f"have it try again to make its pods; if it cannot, `{describe}` says why"
        return Fix(text, steps.restart(facts, [troubled]))
    return Fix(f"see `{describe}`")


def narrower_selector(facts: Facts, servers: Sequence[Pod], foreign_pods: Sequence[Pod]) -> Fix:
    """The fix has commands if a stable label tells the pods apart, and the Service has only one port."""
    called = facts.webhook.entry.service
    assert called
    text = f"narrow the selector of {called}, here and in its manifest"
    for key, value in sorted(servers[0].labels.items()) if len(facts.backend.route.ports) <= 1 else ():
        tells = all(pod.labels.get(key) == value for pod in servers) and not key.endswith(_UNSTABLE_LABELS)
        if tells and all(pod.labels.get(key) != value for pod in foreign_pods):
            service, patch = f"service/{called.name}", compact({"spec": {"selector": {key: value}}})
            script = Script(
                repair=Repair.NARROWER_SELECTOR,
                saves={"service": facts.shell.kubectl("get", service, namespace=called.namespace)},
                steps=(facts.shell.kubectl("patch", service, "-p", patch, namespace=called.namespace),),
                writes=frozenset({SERVICES}),
            )
            return Fix(text, script)
    return Fix(text)

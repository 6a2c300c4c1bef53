"""How to get a certificate issued, or its CA injected, under each manager."""

from reloader.audit.facts import Facts
from reloader.audit.managers import CERTIFICATE_NAME, Manager
from reloader.kube.resources import is_namespace, is_object_name

_RENEW = {
    Manager.CERT_MANAGER: "see why cert-manager has not renewed it: "
    "`kubectl -n {namespace} describe certificate{name}`",
    Manager.OPENSHIFT: "delete {secret}, and OpenShift's service CA issues it again",
    Manager.GARDENER: "see the log of the Gardener extension that leads, which renews it",
    Manager.RELOADER: "see the issuer's log and Events; `reloader issue --dry-run` shows what it would do",
    Manager.CERTGEN: "certgen never renews: delete {secret}, run `helm upgrade`, and restart the pods",
    Manager.HELM: "Helm never renews by itself: delete {secret}, run `helm upgrade`, and restart the pods",
    Manager.ITSELF: "the webhook renews it itself, so see its log, and restart it",
    None: "issue a new pair, store it in {secret}, and have the server load it",
}
_INJECT = {
    Manager.CERT_MANAGER: "check that cert-manager's cainjector runs, and that the annotation "
    "`cert-manager.io/inject-ca-from` names the right Certificate",
    Manager.OPENSHIFT: "check that OpenShift's service CA runs, and that the annotation "
    "`service.beta.openshift.io/inject-cabundle` is true",
    Manager.GARDENER: "see the log of the Gardener extension that leads, which writes the caBundle",
    Manager.RELOADER: "list the object under `inject` in the issuer's config, and see the issuer's log",
    Manager.CERTGEN: "upgrade or sync the Helm release, so that its certgen Job patches the caBundle again",
    Manager.HELM: "run `helm upgrade`, which writes both the Secret and the caBundle, and restart the pods",
    Manager.ITSELF: "the webhook writes its own caBundle, so see its log, and restart it",
}


def renew(facts: Facts) -> str:
    secret = facts.backend.secret
    if facts.lost_certificate:
        return f"create the cert-manager Certificate {facts.lost_certificate} again, or see `reloader adopt`"
    service = facts.webhook.entry.service
    name = secret.annotations.get(CERTIFICATE_NAME, "") if secret else ""
    return _RENEW[facts.manager].format(
        secret=f"Secret {secret.name}" if secret else "its Secret",
        namespace=service.namespace if service and is_namespace(service.namespace) else "NAMESPACE",
        name=f" {name}" if is_object_name(name) else "",
    )


def inject(facts: Facts) -> str:
    secret, writer = facts.backend.secret, facts.webhook.writer
    if facts.manager is None:
        if secret and secret.parts and secret.parts.ca:
            return f"copy `{secret.parts.ca}` of Secret {secret.name} to the caBundle"
        return "put the PEM of the leaf's CA in the caBundle, base64-encoded once"
    if facts.manager is not Manager.HELM and writer and writer.applies_manifests:
        return f"take caBundle out of the manifest that {writer.name} applies; then {_INJECT[facts.manager]}"
    return _INJECT[facts.manager]


def reload(facts: Facts, *, at_once: bool = False) -> str:
    secret = facts.backend.secret
    if secret and secret.mount.by_sub_path:
        return "restart the pod, and mount the Secret without `subPath`, which the kubelet never updates"
    when = "" if at_once else " if this lasts over two minutes"  # The kubelet's own lag.
    return f"restart the pod{when}, and have its server reload the pair when it changes"

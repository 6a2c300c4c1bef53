"""Who manages a certificate: whoever last wrote the leaf. Marks outlive their makers, so they come second."""

from collections.abc import Mapping
from enum import StrEnum

from reloader.kube.resources import is_namespace, is_object_name
from reloader.survey.secrets import Secret
from reloader.survey.webhooks import Webhook

CERTIFICATE_NAME = "cert-manager.io/certificate-name"
HELM_RELEASE, HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
OPENSHIFT_SERVICE = "service.beta.openshift.io/originating-service-name"


class Manager(StrEnum):
    CERT_MANAGER = "cert-manager"
    OPENSHIFT = "openshift"
    OLM = "olm"
    GARDENER = "gardener"
    KYVERNO = "kyverno"
    RELOADER = "reloader"
    CERTGEN = "certgen"
    HELM = "helm"
    #: The webhook's own program, often by way of cert-controller.
    ITSELF = "itself"

    @property
    def renews(self) -> bool:
        return self not in (Manager.CERTGEN, Manager.HELM)


#: The annotations that ask for an object's caBundles to be filled.
INJECTORS = {
    "cert-manager.io/inject-ca-from": Manager.CERT_MANAGER,
    "cert-manager.io/inject-ca-from-secret": Manager.CERT_MANAGER,
    "cert-manager.io/inject-apiserver-ca": Manager.CERT_MANAGER,
    "service.beta.openshift.io/inject-cabundle": Manager.OPENSHIFT,
    "service.alpha.openshift.io/inject-cabundle": Manager.OPENSHIFT,
}
_OBJECT_LABELS = {"olm.owner": Manager.OLM, "webhook.kyverno.io/managed-by": Manager.KYVERNO}
#: By their names in `managedFields`.
_WRITERS = {
    "cert-manager-cainjector": Manager.CERT_MANAGER,
    "cainjector": Manager.CERT_MANAGER,
    "cert-manager-certificates-issuing": Manager.CERT_MANAGER,
    "service-ca-operator": Manager.OPENSHIFT,
    "olm": Manager.OLM,
    "kyverno": Manager.KYVERNO,
    "webhook-cert-reloader": Manager.RELOADER,
    "kube-webhook-certgen": Manager.CERTGEN,
}


def manager_of(webhook: Webhook, secret: Secret | None) -> Manager | None:
    if secret is None or secret.leaf is None:
        return _by_object(webhook)
    if secret.is_our_issuers:
        return Manager.RELOADER
    if secret.writer and secret.writer.name == "helm":
        return Manager.HELM
    # Our issuer also writes a leaf that it hands back, and a caBundle before it takes a leaf over.
    for manager in (
        _WRITERS.get(secret.writer.name if secret.writer else ""),
        _by_marks(secret),
        _by_object(webhook),
    ):
        if manager and manager is not Manager.RELOADER:
            return manager
    # Last, since charts also make empty Secrets for others to fill.
    is_helms = HELM_RELEASE in secret.annotations and webhook.writer and webhook.writer.name == "helm"
    return Manager.HELM if is_helms else None


def helm_release(annotations: Mapping[str, str]) -> tuple[str, str] | None:
    """The name and the namespace of the release that an object belongs to."""
    release, namespace = annotations.get(HELM_RELEASE, ""), annotations.get(HELM_NAMESPACE, "")
    return (release, namespace) if is_object_name(release) and is_namespace(namespace) else None


def _by_marks(secret: Secret) -> Manager | None:
    if secret.labels.get("managed-by") == "secrets-manager" and "checksum-of-config" in secret.labels:
        return Manager.GARDENER
    if secret.has_its_cas_key or "server-cert.pem" in secret.keys:  # The second is Knative's name.
        return Manager.ITSELF
    if CERTIFICATE_NAME in secret.annotations:
        return Manager.CERT_MANAGER
    if any(name.endswith(".openshift.io/originating-service-name") for name in secret.annotations):
        return Manager.OPENSHIFT
    if "olmCAKey" in secret.keys:
        return Manager.OLM
    if set(secret.keys) == {"ca", "cert", "key"}:
        return Manager.CERTGEN
    return None


def manager_writing(webhook: Webhook) -> Manager | None:
    """The one that wrote its caBundle last."""
    return _WRITERS.get(webhook.writer.name) if webhook.writer else None


def _by_object(webhook: Webhook) -> Manager | None:
    asked = [manager for name, manager in INJECTORS.items() if name in webhook.annotations]
    labelled = [manager for name, manager in _OBJECT_LABELS.items() if name in webhook.labels]
    return manager_writing(webhook) or next(iter(asked + labelled), None)

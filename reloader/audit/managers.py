"""Who manages a certificate, going by the marks that each leaves."""

from enum import StrEnum

from reloader.audit.secrets import Secret
from reloader.audit.webhooks import Webhook
from reloader.issuer.stored.annotations import CERT_CONFIG

CERTIFICATE_NAME = "cert-manager.io/certificate-name"
HELM_RELEASE = "meta.helm.sh/release-name"


class Manager(StrEnum):
    CERT_MANAGER = "cert-manager"
    OPENSHIFT = "openshift"
    GARDENER = "gardener"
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
_WRITERS = {
    "cert-manager-cainjector": Manager.CERT_MANAGER,
    "cainjector": Manager.CERT_MANAGER,
    "service-ca-operator": Manager.OPENSHIFT,
    "webhook-cert-reloader": Manager.RELOADER,
    "kube-webhook-certgen": Manager.CERTGEN,
}


def manager_of(webhook: Webhook, secret: Secret | None) -> Manager | None:
    """The Secret's marks count first: an injector's annotation often outlives a move to another manager."""
    by_helm = secret and secret.chain and HELM_RELEASE in secret.annotations
    return (
        (_by_secret(secret) if secret else None)
        or _by_object(webhook)
        # Last, since charts also make empty Secrets for others to fill.
        or (Manager.HELM if by_helm and webhook.writer and webhook.writer.name == "helm" else None)
    )


def _by_secret(secret: Secret) -> Manager | None:
    if secret.labels.get("managed-by") == "secrets-manager":
        if "checksum-of-config" in secret.labels:
            return Manager.GARDENER
        if CERT_CONFIG in secret.annotations:
            return Manager.RELOADER
    if CERTIFICATE_NAME in secret.annotations:
        return Manager.CERT_MANAGER
    if any(name.endswith(".openshift.io/originating-service-name") for name in secret.annotations):
        return Manager.OPENSHIFT
    if set(secret.keys) == {"ca", "cert", "key"}:
        return Manager.CERTGEN
    if secret.has_ca_key or "server-cert.pem" in secret.keys:  # The second is Knative's name.
        return Manager.ITSELF
    return None


def manager_writing(webhook: Webhook) -> Manager | None:
    """The one that wrote its caBundle last."""
    return _WRITERS.get(webhook.writer.name) if webhook.writer else None


def _by_object(webhook: Webhook) -> Manager | None:
    asked = (manager for name, manager in INJECTORS.items() if name in webhook.annotations)
    return manager_writing(webhook) or next(asked, None)

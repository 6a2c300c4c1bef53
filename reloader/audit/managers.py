"""Who manages a certificate, going by the marks that each leaves."""

from enum import StrEnum

from reloader.audit.secrets import Secret
from reloader.audit.webhooks import Webhook
from reloader.issuer.stored.annotations import CERT_CONFIG

CERTIFICATE_NAME = "cert-manager.io/certificate-name"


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


_WRITERS = {
    "cert-manager-cainjector": Manager.CERT_MANAGER,
    "cainjector": Manager.CERT_MANAGER,
    "service-ca-operator": Manager.OPENSHIFT,
    "webhook-cert-reloader": Manager.RELOADER,
    "kube-webhook-certgen": Manager.CERTGEN,
}


def manager_of(webhook: Webhook, secret: Secret | None) -> Manager | None:
    """The Secret's marks count first: an injector's annotation often outlives a move to another manager."""
    by_helm = secret and secret.chain and "meta.helm.sh/release-name" in secret.annotations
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


def _by_object(webhook: Webhook) -> Manager | None:
    if webhook.writer and webhook.writer.name in _WRITERS:
        return _WRITERS[webhook.writer.name]
    if any(name.startswith("cert-manager.io/inject-ca-from") for name in webhook.annotations):
        return Manager.CERT_MANAGER
    if "service.beta.openshift.io/inject-cabundle" in webhook.annotations:
        return Manager.OPENSHIFT
    return None

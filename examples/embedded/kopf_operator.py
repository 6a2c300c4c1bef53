"""kopf run --standalone --namespace policy kopf_operator.py, on kopf 1.37 or later.

kopf_rbac.yaml has its RBAC.
"""

import kopf

from reloader.embedded.kopf import ManagedWebhookServer


@kopf.on.startup()
def serve(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.admission.managed = "policy.example.com"
    settings.admission.server = ManagedWebhookServer(
        "policy-tls", service="policy", configuration=settings.admission.managed
    )


# Without `persistent`, a replica that exits takes the webhook away from the others.
@kopf.on.validate("v1", "configmaps", labels={"webhook-cert-reloader/example": "true"}, persistent=True)
def owned(labels: kopf.Labels, **_: object) -> None:
    if "owner" not in labels:
        raise kopf.AdmissionError("add an owner label")

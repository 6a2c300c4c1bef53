"""gunicorn flask_webhook:app, which reads gunicorn.conf.py beside this file. The RBAC is webhook.yaml's."""

from flask import Flask, request

from reloader.embedded import ManagedCertificate

app = Flask(__name__)
# gunicorn.conf.py starts it, so that an import calls no cluster.
certificate = ManagedCertificate(
    "policy-tls", service="policy", inject=["validatingwebhookconfiguration/policy"]
)


@app.post("/validate")
def validate() -> dict:
    asked = request.get_json()["request"]
    response = {"uid": asked["uid"], "allowed": "owner" in asked["object"]["metadata"].get("labels", {})}
    if not response["allowed"]:
        response["status"] = {"message": "add an owner label"}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


@app.get("/readyz")
def readyz() -> tuple[str, int]:
    return "", 200 if certificate.ready else 503

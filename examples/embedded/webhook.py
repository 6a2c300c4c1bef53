"""A whole webhook, which issues and rotates its own certificate. webhook.yaml deploys it."""

import logging

import uvicorn
from fastapi import FastAPI, Response

from reloader.embedded import ManagedCertificate

app = FastAPI()


@app.post("/validate")
async def validate(admission: dict) -> dict:
    request = admission["request"]
    response = {"uid": request["uid"], "allowed": "owner" in request["object"]["metadata"].get("labels", {})}
    if not response["allowed"]:
        response["status"] = {"message": "add an owner label"}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


@app.get("/readyz")
async def readyz() -> Response:
    return Response(status_code=200 if app.state.certificate.ready else 503)


@app.get("/livez")
async def livez() -> Response:
    return Response(status_code=200 if app.state.certificate.alive else 503)


def serve(certificate: ManagedCertificate, host: str = "0.0.0.0", port: int = 9443) -> None:
    logging.basicConfig(level=logging.INFO)
    with certificate as app.state.certificate:
        uvicorn.run(
            app,
            host=host,
            port=port,
            ssl_context_factory=lambda *_: certificate.context,
            timeout_keep_alive=100,  # Longer than the API server keeps an idle connection.
        )


if __name__ == "__main__":
    serve(
        ManagedCertificate("policy-tls", service="policy", inject=["validatingwebhookconfiguration/policy"])
    )

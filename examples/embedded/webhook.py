"""A whole webhook, which issues and rotates its own certificate. webhook.yaml deploys it.

It needs uvicorn 0.47 or later. test_examples.py tests it with no cluster.
"""

import logging
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

import uvicorn
from fastapi import FastAPI, Response

from reloader.embedded import ManagedCertificate


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Only here does it call the cluster. uvicorn listens once there is a certificate."""
    async with app.state.certificate:
        yield


app = FastAPI(lifespan=lifespan)
app.state.certificate = ManagedCertificate(
    "policy-tls", service="policy", inject=["validatingwebhookconfiguration/policy"]
)
leaving = threading.Event()


@app.post("/validate")
async def validate(admission: dict, reply: Response) -> dict:
    if leaving.is_set():
        reply.headers["Connection"] = "close"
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


class Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Serve until the Service has let go of the pod, and meanwhile end each connection with its reply.

        The API server keeps its connections, and an admission that meets one as it closes would fail.
        """
        if not self.started:  # uvicorn would sit out the lifespan's wait for a certificate.
            sys.exit()
        leaving.set()
        threading.Timer(5 if sig == signal.SIGTERM else 0, super().handle_exit, [sig, frame]).start()


def serve(certificate: ManagedCertificate, host: str = "0.0.0.0", port: int = 9443) -> None:
    logging.basicConfig(level=logging.INFO)
    app.state.certificate = certificate
    config = uvicorn.Config(
        app,
        host=host,
        port=port,
        ssl_context_factory=lambda *_: certificate.context,
        timeout_keep_alive=100,  # Longer than the API server keeps an idle connection.
    )
    Server(config).run()


if __name__ == "__main__":
    serve(app.state.certificate)

"""What the example servers share: where to listen, how to stop, and a policy that stands in for yours."""

import os
import signal
import sys

CERT_DIR = os.environ.get("CERT_DIR", "/tmp/k8s-webhook-server/serving-certs")
HOST = os.environ.get("LISTEN_HOST", "0.0.0.0")
PORT = int(os.environ.get("LISTEN_PORT", "9443"))
# The API server closes a connection after 90 s idle. A server that closes first races the next admission.
KEEP_ALIVE_SECONDS = 100


def exit_on_sigterm() -> None:
    """For the wait for a first pair, before the server has handlers of its own.

    A container's first process ignores a signal that has no handler.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


def review(admission: dict) -> dict:
    """Allow everything but an object named `denied`."""
    request = admission["request"]
    response = {"uid": request["uid"], "allowed": request.get("name") != "denied"}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

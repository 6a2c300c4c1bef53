"""`helm test`: through the API server, the example webhook allows one ConfigMap and denies another."""

import json
import os
import ssl
import sys
import time
from http.client import HTTPSConnection
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PATIENCE_SECONDS = 120


def create(**labels: str) -> str:
    """A dry run, which goes through admission and stores nothing. Returns the API server's answer."""
    metadata = {"generateName": "helm-test-", "labels": {"webhook-cert-reloader/example": "true", **labels}}
    server = HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"),
        timeout=30,
    )
    server.request(
        "POST",
        f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/configmaps?dryRun=All",
        json.dumps({"metadata": metadata}),
        {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"},
    )
    with server.getresponse() as reply:
        return "allowed" if reply.status == 201 else json.load(reply)["message"]


if __name__ == "__main__":
    # After an install without --wait, the webhook may still be starting.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        owned, unowned = create(owner="helm-test"), create()
        print(f"with an owner: {owned}\nwithout one: {unowned}", flush=True)
        if owned == "allowed" and "denied the request: add an owner label" in unowned:
            sys.exit(0)
        time.sleep(2)
    sys.exit("the webhook did not give both answers; run `reloader doctor` in its cert-reloader container")

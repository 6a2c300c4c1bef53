"""Every server in examples/ is really started, and rotated under requests."""

import os
import signal
import socket
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import urllib3

from tests.harness.certs import served, trusting
from tests.harness.cluster import ROOT
from tests.harness.command import clean_environment
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load, TlsServer

EXAMPLES = ROOT / "examples/servers"
REVIEW = {
    "apiVersion": "admission.k8s.io/v1",
    "kind": "AdmissionReview",
    "request": {
        "uid": "1",
        "name": "allowed",
        "operation": "CREATE",
        "resource": {"group": "", "version": "v1", "resource": "configmaps"},
        "userInfo": {},
        "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "allowed"}},
    },
}


class Scene:
    def __init__(self, namespace, ca, folder):
        self.namespace, self.ca, self.folder = namespace, ca, folder
        self.port, self.certs = free_port(), folder / "certs"
        self._http = urllib3.PoolManager(ssl_context=trusting(ca), retries=False, timeout=30)
        namespace.rotate(ca.issue().files)

    def failure(self):
        url = f"https://127.0.0.1:{self.port}/validate"
        reply = self._http.request("POST", url, json=REVIEW, headers={"Connection": "close"})
        return None if reply.status == 200 and reply.json()["response"]["allowed"] else reply.data

    def answers(self):
        with suppress(urllib3.exceptions.HTTPError):
            return not self.failure()

    @contextmanager
    def serving(self, command, **variables):
        environment = clean_environment() | variables
        environment |= {
            "CERT_DIR": str(self.certs),
            "LISTEN_HOST": "127.0.0.1",
            "LISTEN_PORT": str(self.port),
        }
        environment |= {"PYTHONPATH": str(EXAMPLES), "HOME": str(self.folder)}
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
        with Daemon(
            command, self.folder / "server.log", env=environment, cwd=EXAMPLES, process_group=0
        ) as server:
            try:
                server.until(self.answers, "the server answered", timeout=90)
                yield server
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.process.pid, signal.SIGKILL)


@pytest.fixture
def scene(namespace, ca, tmp_path):
    return Scene(namespace, ca, tmp_path)


@pytest.mark.parametrize(
    ("command", "workers", "protocol"),
    [
        ("python aiohttp_server.py", "1", None),
        ("python uvicorn_server.py", "1", None),
        ("python uvicorn_server.py", "2", None),
        ("python hypercorn_server.py", "1", "h2"),
        ("gunicorn flask_app:app", "2", None),
        ("kopf run --standalone --namespace default kopf_operator.py", "1", None),
        ("python stdlib_server.py", "1", None),
    ],
)
def test_a_server_with_certwatcher(scene, sidecar, cluster, command, workers, protocol):
    running = sidecar(cert_dir=scene.certs)
    # For kopf's own client, which from Python 3.13 refuses a CA without key identifiers, such as ours.
    unverified = {"certificate_authority_data": None, "insecure_skip_tls_verify": True}
    kubeconfig = cluster.write_kubeconfig(scene.folder / "kubeconfig", **unverified)
    offering_h2 = trusting(scene.ca)
    offering_h2.set_alpn_protocols(["h2", "http/1.1"])

    with (
        scene.serving(command.split(), WEB_CONCURRENCY=workers, KUBECONFIG=str(kubeconfig)),
        Load(scene.failure) as load,
    ):
        for kind in ("rsa", "ec", "ec"):
            scene.namespace.rotate((leaf := scene.ca.issue(key=kind)).files)
            running.publishes(leaf)
            assert {served(scene.port, trusting(scene.ca)) for _ in range(6)} == {leaf.der}
            load.more()
        with offering_h2.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as tls:
            tls.connect(("127.0.0.1", scene.port))
            assert tls.selected_alpn_protocol() == protocol

    assert load.failures == []


def rotate_by_signal(scene, running, command, kinds):
    with scene.serving(command), Load(scene.failure) as load:
        for kind in kinds:
            scene.namespace.rotate((leaf := scene.ca.issue(key=kind)).files)
            until(lambda leaf=leaf: all(served(scene.port, trusting(scene.ca)) == leaf.der for _ in range(8)))
            load.more()
    assert running.metric("reloader_notifications_total", result="success") >= len(kinds)
    assert load.failures == []


def test_granian(scene, sidecar):
    running = sidecar(
        cert_dir=scene.certs, layout="files", notify_pid_file=scene.certs / "server.pid"
    ).wait_ready()

    rotate_by_signal(scene, running, ["./granian.sh"], ["rsa", "ec"])


def test_nginx(scene, sidecar, stack):
    running = sidecar(cert_dir=scene.certs, notify_pid_file=scene.certs / "server.pid").wait_ready()
    backend = stack.enter_context(TlsServer(None))
    config = (
        (EXAMPLES / "nginx.conf")
        .read_text()
        .replace("/tmp/k8s-webhook-server/serving-certs", str(scene.certs))
    )
    config = config.replace("0.0.0.0:9443", f"127.0.0.1:{scene.port}").replace(":8080", f":{backend.port}")
    scratch = (
        f"{use}_temp_path {scene.folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (path := scene.folder / "nginx.conf").write_text(config.replace("http {", "http {" + "".join(scratch)))

    rotate_by_signal(
        scene, running, [tool("nginx"), "-e", "stderr", "-g", "user root;", "-c", path], ["rsa", "ec", "ec"]
    )

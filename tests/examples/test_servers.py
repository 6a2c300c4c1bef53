"""Every server in examples/ is really started, and rotated under the real API server's admissions."""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness.certs import served, trusting
from tests.harness.cluster import ROOT
from tests.harness.command import clean_environment
from tests.harness.controlplane import Daemon
from tests.harness.route import Route
from tests.harness.tools import tool
from tests.harness.waiting import free_port
from tests.harness.webhook import Load, TlsServer

EXAMPLES = ROOT / "examples/servers"
KINDS = ("rsa", "ec")


class Scene:
    def __init__(self, namespace, ca, folder, stack, start_sidecar):
        self.namespace, self.ca, self.folder = namespace, ca, folder
        self.port, self.certs = free_port(), folder / "certs"
        self.route = stack.enter_context(Route(namespace, self.port, ca))
        self._stack, self._start_sidecar = stack, start_sidecar
        self._reloaded, self._pairs = None, 0

    def start(self, command, sidecar=None, **variables):
        """The sidecar first and then the server, as in a pod."""
        leaf = self._add_secret("ec")
        self.sidecar = self._start_sidecar(cert_dir=self.certs, **sidecar or {}).wait_ready()
        environment = clean_environment() | variables
        environment |= {
            "CERT_DIR": str(self.certs),
            "LISTEN_HOST": "127.0.0.1",
            "LISTEN_PORT": str(self.port),
            "PYTHONPATH": str(EXAMPLES),
            "PYTHONUNBUFFERED": "1",
            "HOME": str(self.folder),
            "PATH": f"{Path(sys.executable).parent}:{environment['PATH']}",
        }
        log = self.folder / "server.log"
        self.server = self._stack.enter_context(
            Daemon(command, log, env=environment, cwd=EXAMPLES, process_group=0)
        )
        self._stack.callback(self._kill_workers)
        self._wait_serving(leaf)
        self.route.registration.wait_in_force()

    def start_notified(self, command, reloaded, **settings):
        """`reloaded` is what the server logs once its old worker takes no more connections."""
        self._reloaded = reloaded
        self.start(command, {"notify_pid_file": self.certs / "server.pid", "sync_period": "1s"} | settings)

    def rotate(self, kind):
        leaf = self._add_secret(kind)
        self.sidecar.publishes(leaf)
        if self._reloaded:
            self._wait_serving(leaf)
        assert {served(self.port, trusting(self.ca)) for _ in range(6)} == {leaf.der}

    def rotate_under(self, admit):
        """Returns the numbers of admissions and of the connections opened for them. None may fail."""
        before = self.route.opened
        with Load(admit, pause=0.002) as load:
            for kind in KINDS:
                load.more()
                self.rotate(kind)
            load.more()
        assert load.failures == []
        return load.count, self.route.opened - before

    def check_fresh_connections(self):
        admissions, connections = self.rotate_under(self.route.admit_afresh)
        assert connections == admissions

    def check_kept_connections(self, retired_per_rotation=0):
        """A server may retire a connection in a reply. Closing an idle one races the next admission."""
        assert self.route.admit_afresh() is None
        before = self.route.opened
        self.rotate("ec")
        assert self.route.admit() is None
        assert self.route.opened == before, "the server closed the idle connection"

        assert self.route.admit() is None
        _, connections = self.rotate_under(self.route.admit)
        assert connections <= retired_per_rotation * len(KINDS)

    def _add_secret(self, kind):
        leaf = self.ca.issue("127.0.0.1", self.route.hostname, key=kind)
        self.namespace.rotate(leaf.files)
        self._pairs += 1
        return leaf

    def _wait_serving(self, leaf):
        def serves():
            with suppress(OSError):
                return served(self.port, trusting(self.ca)) == leaf.der

        if self._reloaded:
            self.server.until(
                lambda: self.server.output().count(self._reloaded) >= self._pairs, "it reloaded", timeout=90
            )
        self.server.until(serves, "it served the leaf", timeout=90)

    def _kill_workers(self):
        with suppress(ProcessLookupError):
            os.killpg(self.server.process.pid, signal.SIGKILL)


@pytest.fixture
def scene(namespace, ca, tmp_path, stack, sidecar):
    return Scene(namespace, ca, tmp_path, stack, sidecar)


@pytest.mark.parametrize(
    ("command", "workers", "protocol"),
    [
        ("python aiohttp_server.py", "1", None),
        ("python uvicorn_server.py", "1", None),
        ("python uvicorn_server.py", "2", None),
        ("python hypercorn_server.py", "1", "h2"),
        ("gunicorn flask_app:app", "2", None),
        ("gunicorn -k gevent flask_app:app", "2", None),
        ("kopf run --standalone --namespace default kopf_operator.py", "1", None),
        ("python stdlib_server.py", "1", None),
    ],
)
def test_a_server_with_certwatcher_fails_no_admission(scene, cluster, command, workers, protocol):
    # For kopf's own client, which from Python 3.13 refuses a CA without key identifiers, such as ours.
    unverified = {"certificate_authority_data": None, "insecure_skip_tls_verify": True}
    kubeconfig = cluster.write_kubeconfig(scene.folder / "kubeconfig", **unverified)
    scene.start(command.split(), WEB_CONCURRENCY=workers, KUBECONFIG=str(kubeconfig))

    scene.check_kept_connections()
    scene.check_fresh_connections()

    offering_h2 = trusting(scene.ca)
    offering_h2.set_alpn_protocols(["h2", "http/1.1"])
    with offering_h2.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as tls:
        tls.connect(("127.0.0.1", scene.port))
        assert tls.selected_alpn_protocol() == protocol


def test_gunicorns_default_worker_which_keeps_no_connection_fails_no_admission(scene):
    scene.start(["gunicorn", "--threads=1", "flask_app:app"])

    scene.check_fresh_connections()


def test_nginx_fails_no_admission(scene, stack):
    backend = stack.enter_context(TlsServer(None))
    scratch = (
        f"{use}_temp_path {scene.folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = (EXAMPLES / "nginx.conf").read_text()
    for theirs, ours in {
        "/tmp/k8s-webhook-server/serving-certs": str(scene.certs),
        "0.0.0.0:9443": f"127.0.0.1:{scene.port}",
        ":8080": f":{backend.port}",
        "error_log stderr": "error_log stderr notice",
        "http {": "http {" + "".join(scratch),
    }.items():
        config = config.replace(theirs, ours)
    (path := scene.folder / "nginx.conf").write_text(config)
    command = [tool("nginx"), "-e", "stderr", "-g", "user root;", "-c", path]
    scene.start_notified(command, reloaded="gracefully shutting down")

    scene.check_kept_connections(retired_per_rotation=1)
    scene.check_fresh_connections()


def test_granian_admits_with_the_new_pair_once_it_has_replaced_its_worker(scene):
    """It promises nothing for the admissions in between: the old worker drops its connections."""
    scene.start_notified(["./granian.sh"], reloaded="Stopped old worker", layout="files")

    scene.rotate("rsa")

    scene.route.wait_closed()
    before = scene.route.opened
    assert [scene.route.admit() for _ in range(3)] == [None] * 3
    assert [scene.route.admit_afresh() for _ in range(3)] == [None] * 3
    assert scene.route.opened - before == 1 + 3

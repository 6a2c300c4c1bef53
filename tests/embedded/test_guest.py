"""The watchers are good guests, and their surface is small."""

import json
import os
import re
import signal
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import reloader.embedded.kopf
from reloader import CertWatcher
from reloader.cli import issue, run
from reloader.durations import parse_duration
from reloader.embedded import ManagedCertificate, SecretWatcher, settings
from tests.embedded.rig import EXAMPLES, documented_rbac, python
from tests.harness.cluster import ROOT
from tests.harness.waiting import free_port

MANUAL = ROOT / "docs/embedded.md"


def test_asyncio_uvloop_forking_and_threaded_hosts_are_left_as_they_were(cluster, namespace, tmp_path):
    """The kubeconfig needs a name lookup and a child process, each of which uvloop does in its own way."""
    token = namespace.token(namespace.account(*documented_rbac("webhook.yaml", namespace.name)))
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    plugin = {"apiVersion": version, "command": "echo", "args": [credential], "interactiveMode": "Never"}
    kubeconfig = namespace.kubeconfig(user={"exec": plugin}, server=f"https://localhost:{cluster.port}")

    with python(tmp_path, "-m", "tests.embedded.host", KUBECONFIG=kubeconfig) as host:
        assert host.process.wait(120) == 0, host.output()

    assert "followed to the end" in host.output()
    assert "Traceback" not in host.output()


@pytest.mark.parametrize("flags", [["--preload"], []], ids=["preloaded", "each worker for itself"])
def test_every_gunicorn_worker_follows_and_so_does_a_new_one(kubeconfig, secrets, tmp_path, flags):
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    app, port = tmp_path / "app.py", free_port()
    text, count = re.subn(r'service="policy", inject=\[.*?\]', 'service="policy", settle=0', app.read_text())
    assert count == 1
    app.write_text(text + '\nimport os\napp.get("/pid")(lambda: str(os.getpid()))\n')
    arguments = "-m", "gunicorn", "app:app", f"--bind=127.0.0.1:{port}", "--workers=2", *flags

    def workers_serving(ca):
        """Which worker takes a connection is up to the kernel, so ask until both have answered."""
        context, pids = ssl.create_default_context(cadata=ca.public_bytes(Encoding.DER)), set()
        context.check_hostname = False

        def ask():
            with suppress(OSError), closing(HTTPSConnection("127.0.0.1", port, context=context)) as client:
                client.request("GET", "/pid")
                pids.add(int(client.getresponse().read()))
            return len(pids) == 2

        server.until(ask, "two workers served the leaf")
        return pids

    with python(tmp_path, *arguments, KUBECONFIG=kubeconfig) as server:
        try:
            server.until(lambda: secrets.certificate("policy-tls"), "it issued", timeout=90)
            first = secrets.issued()
            os.kill(workers_serving(first).pop(), signal.SIGKILL)
            workers = workers_serving(first)

            secrets.request_rotation()

            assert workers_serving(secrets.issued(after=first)) == workers
        finally:
            server.process.terminate()  # A kill would leave the workers.
            status = server.process.wait(60)

    assert (status, "Traceback" in server.output(), "SIGSEGV" in server.output()) == (0, False, False)


def test_it_exports_these_and_no_more():
    def members(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert reloader.embedded.__all__ == ["ManagedCertificate", "SecretWatcher"]
    assert reloader.embedded.kopf.__all__ == ["ManagedWebhookServer"]
    assert members(SecretWatcher) == members(CertWatcher) | {"ready", "alive", "status"}
    assert members(ManagedCertificate) == members(SecretWatcher) | {"ca_bundle"}


def test_the_defaults_are_the_commands():
    issuing, running = ({each.name: each.default for each in role.command.params} for role in (issue, run))

    assert issuing["identity"] == settings.IDENTITY
    for defaults in (issuing, running):
        assert parse_duration(defaults["settle"]) == settings.SETTLE
        assert parse_duration(defaults["sync_period"]) == settings.SYNC_PERIOD


def test_the_whole_manifest_fits_in_60_lines():
    assert len((EXAMPLES / "webhook.yaml").read_text().splitlines()) <= 60

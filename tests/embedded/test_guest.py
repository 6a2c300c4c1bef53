"""The watchers are good guests, and their surface is small."""

import json
from typing import get_args, get_type_hints

import reloader.embedded.kopf
from reloader import CertWatcher
from reloader.cli import issue, run
from reloader.durations import parse_duration
from reloader.embedded import ManagedCertificate, SecretWatcher, settings
from reloader.embedded.kopf import ManagedWebhookServer
from tests.embedded.rig import EXAMPLES, documented_rbac, python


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


def test_a_secret_watcher_loads_no_issuer_no_web_server_and_no_generated_code(namespace, ca, tmp_path):
    namespace.put_secret("tls", ca.issue().files)
    program = """
import sys
from reloader.embedded import SecretWatcher
with SecretWatcher("tls") as watcher:
    watcher.register_metrics()
    print(watcher.status, *sys.modules)
"""

    with python(tmp_path, "-c", program, KUBECONFIG=namespace.kubeconfig()) as host:
        assert host.process.wait(60) == 0, host.output()

    unwanted = "reloader.issuer", "aiohttp.web", "kubernetes_asyncio.client.models.", "click", "rich"
    assert "reloader.sidecar.main" in (modules := host.output().split())
    assert [name for name in modules if name.startswith(unwanted)] == []


def test_it_exports_these_and_no_more():
    def members(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert reloader.embedded.__all__ == ["ManagedCertificate", "SecretWatcher"]
    assert reloader.embedded.kopf.__all__ == ["ManagedWebhookServer"]
    assert members(SecretWatcher) == members(CertWatcher) | {"ready", "alive", "status"}
    assert members(ManagedCertificate) == members(SecretWatcher) | {"ca_bundle"}


def test_a_type_checker_knows_each_keyword_of_kopfs_server():
    keywords = get_type_hints(ManagedCertificate.__init__)
    del keywords["secret"], keywords["return"]

    (options,) = get_args(get_type_hints(ManagedWebhookServer.__init__)["options"])

    assert get_type_hints(options) == keywords


def test_the_defaults_are_the_commands():
    issuing, running = ({each.name: each.default for each in role.command.params} for role in (issue, run))

    assert issuing["identity"] == settings.IDENTITY
    assert parse_duration(running["settle"]) == settings.SETTLE
    for defaults in (issuing, running):
        assert parse_duration(defaults["sync_period"]) == settings.SYNC_PERIOD


def test_the_whole_manifest_fits_in_60_lines():
    assert len((EXAMPLES / "webhook.yaml").read_text().splitlines()) <= 60

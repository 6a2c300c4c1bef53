"""`reloader.testing`, by real handshakes. The examples' own tests use it too."""

import ssl
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import reloader.testing
from reloader import CertificateError, CertInfo
from reloader.embedded import ManagedCertificate, SecretWatcher
from reloader.embedded.kopf import ManagedWebhookServer
from reloader.pki.certificate import parse
from reloader.testing import fake_cluster, offline  # noqa: F401
from tests.embedded.rig import ours, serves
from tests.harness.certs import b64, served
from tests.harness.waiting import free_port
from tests.harness.webhook import TlsServer, Webhook


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("make", "host"),
    [
        (lambda **more: SecretWatcher("tls", trust="validating/policy", **more), "localhost"),
        (lambda **more: SecretWatcher(label_selector="a", hostnames="a.example", **more), "a.example"),
        (lambda **more: ManagedCertificate("tls", service="policy", **more), "policy.default.svc"),
        (lambda **more: ManagedCertificate("tls", service="a", namespace="b", **more), "a.b.svc"),
    ],
)
def test_a_watcher_starts_with_no_cluster_and_serves_each_rotation(make, host):
    reloads = []
    watcher = make(on_reload=reloads.append)  # As at an import, before the block.
    with offline() as fake, watcher, TlsServer(watcher.context) as server:
        client = fake.client_context()
        first = served(server.port, client, host)

        fake.rotate()

        assert served(server.port, client, host) == served(server.port, client) != first
        assert (
            reloads
            == [watcher.current]
            == [CertInfo.of(parse(serves(server.port).public_bytes(Encoding.DER)))]
        )
        assert (watcher.ready, watcher.alive, watcher.status["offline"], ours()) == (True, True, True, [])
        with pytest.raises(ssl.SSLCertVerificationError):
            served(server.port, client, "other.example")
    assert not watcher.alive


def test_the_client_context_trusts_no_other_server(fake_cluster, ca, tmp_path):  # noqa: F811
    ca.issue().write(tmp_path)

    with Webhook(tmp_path) as server, pytest.raises(ssl.SSLCertVerificationError):
        served(server.port, fake_cluster.client_context())


def test_a_watcher_that_a_module_started_is_still_fake_in_the_next_test(stack):
    with offline() as fake:
        watcher = stack.enter_context(ManagedCertificate("tls", service="policy"))
        fake.ready = False
        assert not watcher.ready
    first = watcher.start().current

    with offline() as fake, TlsServer(watcher.context) as server:
        fake.rotate()

        assert served(server.port, fake.client_context())
        assert (watcher.current != first, watcher.ready, watcher.ca_bundle) == (True, True, fake.ca_bundle)


def test_after_the_block_a_start_is_real_again():
    watcher = SecretWatcher("tls")
    with offline():
        watcher.start().close()

    with pytest.raises(CertificateError, match="KUBECONFIG: cannot read"):
        watcher.start()


def test_a_rotation_of_nothing_is_a_mistake_in_the_test():
    with offline() as fake, pytest.raises(RuntimeError, match="start the application before"):
        fake.rotate()


async def test_kopfs_server_registers_the_fake_ca():
    port = free_port()
    with offline() as fake:
        options = {"configuration": "policy", "addr": "127.0.0.1", "port": port}
        async with ManagedWebhookServer("tls", service="policy", **options) as server:
            configs = server(None)
            config = await anext(configs)
            await configs.aclose()

    assert config["service"]["name"] == "policy"
    assert config["caBundle"] == b64(fake.ca_bundle)


def test_it_exports_these_and_needs_no_pytest():
    script = "import sys; sys.modules['pytest'] = None; from reloader import testing; print(*testing.__all__)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Fake offline\n"
    assert reloader.testing.__all__ == ["Fake", "offline", "fake_cluster"]

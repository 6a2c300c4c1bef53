"""One port for two watchers, chosen in an `sni_callback`."""

import ssl

import pytest

from reloader import CertWatcher
from tests.harness.certs import new_ca, served, trusting
from tests.harness.webhook import TlsServer

HOSTS = ("a.example", "b.example")


@pytest.fixture
def watchers(ca, tmp_path, stack):
    for host in HOSTS:
        ca.issue(host).write(tmp_path / host)
    return {host: stack.enter_context(CertWatcher(tmp_path / host)) for host in HOSTS}


def choosing(watchers):
    return lambda connection, host, _first: setattr(connection, "context", watchers[host].context)


def test_from_a_watchers_context_each_serves_its_latest_pair_of_any_type(watchers, ca, tmp_path):
    front = watchers["a.example"].context
    front.sni_callback = callback = choosing(watchers)

    with TlsServer(front) as server:
        for kind in ("ec", "rsa", "ec"):
            for host in HOSTS:
                (leaf := ca.issue(host, key=kind)).write(tmp_path / host)
                assert served(server.port, trusting(ca), host) == leaf.der
    assert front.sni_callback is callback


def test_from_a_plain_context_each_serves_and_follows(watchers, ca, tmp_path):
    front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    front.sni_callback = choosing(watchers)

    with TlsServer(front) as server:
        for host in HOSTS * 2:
            (leaf := ca.issue(host)).write(tmp_path / host)
            assert watchers[host].current.serial == leaf.certificate.serial_number
            assert served(server.port, trusting(ca), host) == leaf.der


def test_a_client_check_that_openssl_would_skip_fails_the_handshake(watchers, ca, tmp_path, caplog):
    clients, _ = new_ca("clients").write(tmp_path, "clients")
    front = watchers["a.example"].context

    with CertWatcher(tmp_path / "b.example", client_ca=clients) as strict, TlsServer(front) as server:
        front.sni_callback = choosing(watchers | {"b.example": strict})

        assert served(server.port, trusting(ca), "a.example")
        with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
            served(server.port, trusting(ca), "b.example")
    assert "give both a client_ca" in caplog.text

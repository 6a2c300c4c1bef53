"""Client certificates from CAs that share a subject, at a watcher and at the proxy."""

import socket
import ssl

import pytest
from cryptography import x509

from reloader.tls.contexts import as_file
from tests.harness import forge
from tests.harness.certs import HOUR, trusting
from tests.harness.waiting import PATIENCE
from tests.harness.webhook import Webhook
from tests.proxy.rig import Proxy, configure

OLD = forge.root(subject="clients")
OLD_V1 = forge.forge("clients", version=1)
NEW = forge.root(forge.key_id(b"new"), subject="clients")


def issued(ca, key_id=None, **options):
    return ca.leaf(*([forge.authority_key_id(key_id)] if key_id else []), **options)


def derived(ca):
    """The identifier that our signer gives for a CA that has none."""
    return x509.SubjectKeyIdentifier.from_public_key(ca.key.public_key()).digest


@pytest.fixture
def verdicts(ca, tmp_path, stack):
    """Whether a server that trusts `cas` lets each of `leaves` in."""

    def lets_in(port, leaf):
        context = trusting(ca)
        context.maximum_version = ssl.TLSVersion.TLSv1_2  # Where a refusal is part of the handshake.
        with as_file(leaf.pem + leaf.key_pem) as path:
            context.load_cert_chain(path)
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as raw:
            try:
                context.wrap_socket(raw, server_hostname="127.0.0.1").close()
            except (ssl.SSLError, ConnectionError):
                return False
        return True

    def verdicts(cas, *leaves):
        ca.issue().write(tmp_path)
        (tmp_path / "clients.crt").write_bytes(b"".join(each.pem for each in cas))
        server = stack.enter_context(Webhook(tmp_path, client_ca=tmp_path / "clients.crt"))
        return [lets_in(server.port, leaf) for leaf in leaves]

    return verdicts


@pytest.mark.parametrize("order", [1, -1], ids=["old first", "new first"])
@pytest.mark.parametrize("old", [OLD, OLD_V1], ids=["v3", "v1"])
def test_the_clients_of_both_get_in_and_no_others(verdicts, old, order):
    stranger = forge.root(subject="clients")
    good = [issued(NEW, b"new"), *(issued(old, key_id) for key_id in (None, derived(old), b"other"))]
    bad = [issued(stranger, key_id) for key_id in (None, b"new", derived(old), b"other")]
    bad += [issued(NEW, b"new", end=-HOUR), issued(old, end=-HOUR), stranger]

    assert verdicts([old, NEW][::order], *good, *bad) == [True] * len(good) + [False] * len(bad)


def test_two_without_identifiers_are_told_apart_by_their_keys(verdicts):
    cas = [OLD, forge.root(subject="clients")]
    assert verdicts(cas, *(issued(ca, derived(ca)) for ca in cas)) == [True, True]


def test_what_binds_a_ca_binds_its_copy(verdicts):
    narrow = forge.root(forge.name_constraints([forge.dns("a.example")]), subject="clients")
    leaves = [issued(narrow, names=[forge.dns(name)]) for name in ("a.example", "b.example")]
    assert verdicts([narrow, NEW], *leaves) == [True, False]
    for unfit in (
        forge.root(subject="clients", end=-HOUR),
        forge.forge("clients", forge.basic_constraints()),
    ):
        assert verdicts([unfit, NEW], issued(unfit)) == [False]


def test_self_signed_clients_of_one_name_may_be_listed_themselves(verdicts):
    clients = [forge.forge("client"), forge.root(subject="client")]
    assert verdicts(clients, *clients, forge.forge("client")) == [True, True, False]


def test_the_documented_limits(verdicts):
    assert verdicts([OLD, NEW], issued(NEW)) == [False]
    named = forge.authority_key_id(b"new")
    leaves = [NEW.leaf(*ids, subject="clients") for ids in ([], [named], [named, forge.key_id(b"own")])]
    assert verdicts([NEW], *leaves) == [False, False, True]


@pytest.mark.kubernetes_from("1.28")
def test_the_proxy_knows_the_clients_of_both(namespace, stack, tmp_path):
    (tmp_path / "clients.crt").write_bytes(OLD.pem + NEW.pem)
    configure(namespace, mode="enabled", endpoint="proxy.example")
    proxy = stack.enter_context(Proxy(namespace, client_ca_file=tmp_path / "clients.crt")).wait_listening()

    for user, leaf in {"a": issued(OLD, subject="a"), "b": issued(NEW, b"new", subject="b")}.items():
        with proxy.connect(leaf) as caller:
            assert caller.whoami()["username"] == user

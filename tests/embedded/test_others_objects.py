"""ManagedCertificate among objects that are not its own, and what `ready` says of them."""

from datetime import UTC, datetime

import pytest

from reloader import CertificateError
from reloader.embedded import ManagedCertificate
from reloader.embedded.kopf import ManagedWebhookServer
from tests.embedded.rig import LOCAL, ca_bundle, serves
from tests.harness.certs import b64
from tests.harness.cluster import rule, unique
from tests.harness.waiting import eventually, free_port, until
from tests.harness.webhook import Registration, TlsServer
from tests.issuer.site import certificates, inject_rules, is_signed


@pytest.fixture
def admin(namespace, use):
    use(namespace.kubeconfig(user={"token": namespace.cluster.token}))


def stored(namespace):
    return {
        item["metadata"]["name"]: item for item in namespace.cluster.get(f"{namespace.path}/secrets")["items"]
    }


def reasons(certificate):
    (definition,) = certificate.status["certificates"].values()
    return {state["reason"] for state in definition["objects"].values()}


def call(namespace, registration, host):
    url = {"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": f"https://{host}:1/"}
    namespace.cluster.patch(registration.path, [url])


@pytest.mark.parametrize("has_a_ca", [False, True], ids=["a wrong service", "production's object"])
def test_an_object_that_calls_another_host_ends_the_start_before_any_write(admin, namespace, ca, has_a_ca):
    theirs = Registration(namespace, free_port(), ca_bundle=ca.pem if has_a_ca else b"")
    before = namespace.cluster.get(theirs.path)

    with pytest.raises(CertificateError, match=rf"calls 127\.0\.0\.1, .* for policy\.{namespace.name}\.svc"):
        ManagedCertificate("policy-tls", service="policy", inject=theirs.reference).start()

    assert (stored(namespace), namespace.cluster.get(theirs.path)) == ({}, before)


def test_one_that_comes_later_is_neither_written_nor_awaited_until_it_calls_us(admin, namespace, ca, secrets):
    inject = f"validating/{namespace.name}"
    with ManagedCertificate("policy-tls", hostnames="localhost", inject=inject, settle=0) as certificate:
        assert certificate.ready
        theirs = Registration(namespace, free_port(), ca_bundle=ca.pem)
        until(lambda: "wrong_names" in reasons(certificate) and not certificate.ready)

        first = secrets.issued()
        secrets.request_rotation()
        second = secrets.issued(after=first)
        assert ca_bundle(namespace.cluster, theirs.path) == [ca.certificate]
        assert ca.certificate not in certificates(certificate.ca_bundle)

        call(namespace, theirs, "localhost")
        until(lambda: certificate.ready)
        until(lambda: second in ca_bundle(namespace.cluster, theirs.path), "our CA in the caBundle")


@pytest.mark.parametrize("has_lost_its_signer", [False, True])
def test_an_object_with_our_ca_stays_ours_through_a_rename(admin, namespace, secrets, has_lost_its_signer):
    ours = Registration(namespace, free_port())
    ManagedCertificate("policy-tls", **LOCAL, inject=ours.reference).start().close()
    if has_lost_its_signer:
        namespace.delete_secret("policy-tls-ca")

    with ManagedCertificate("policy-tls", hostnames="localhost", inject=ours.reference, settle=0) as renamed:
        call(namespace, ours, "localhost")
        until(lambda: renamed.ready and "localhost" in renamed.current.names)


async def test_kopfs_own_configuration_is_ours_whatever_it_calls(admin, namespace, ca):
    stale = Registration(namespace, free_port(), ca_bundle=ca.pem)
    options = {"configuration": namespace.name, "addr": "127.0.0.1", "port": free_port(), "settle": 0}

    async with ManagedWebhookServer("policy-tls", service="policy", **options) as server:
        # Its CA stays until kopf has pointed the entry at us.
        wanted = {ca.certificate, *certificates(server.certificate.ca_bundle)}
        assert len(wanted) == 2
        await eventually(lambda: set(ca_bundle(namespace.cluster, stale.path)) == wanted)


def test_a_change_of_ca_waits_for_a_caller_that_is_not_in_inject(kubeconfig, namespace, secrets):
    with ManagedCertificate("policy-tls", **LOCAL, settle=1) as certificate:
        first, leaf = secrets.issued(), secrets.certificate("policy-tls")
        caller = Registration(namespace, free_port(), ca_bundle=certificate.ca_bundle, name=unique("caller"))
        secrets.request_rotation()
        until(lambda: caller.reference in str(certificate.status), lambda: f"a wait in {certificate.status}")
        assert secrets.certificate("policy-tls") == leaf

        both = {
            "op": "replace",
            "path": "/webhooks/0/clientConfig/caBundle",
            "value": b64(certificate.ca_bundle),
        }
        namespace.cluster.patch(caller.path, [both])
        secrets.issued(after=first)


def test_the_default_lifetimes_replace_nothing_that_the_earlier_defaults_made(admin, namespace):
    ManagedCertificate("policy-tls", **LOCAL, lifetime="7d", ca_lifetime="30d").start().close()
    before = stored(namespace)

    with ManagedCertificate("policy-tls", **LOCAL) as upgraded:
        until(lambda: reasons(upgraded) == {"up_to_date"})
        assert stored(namespace) == before
    with ManagedCertificate("new-tls", **LOCAL) as new:
        assert (new.current.not_after - datetime.now(UTC)).days == 89


def test_with_no_right_to_patch_it_is_not_ready_until_it_gets_one(namespace, use, caplog):
    registration = Registration(namespace, port := free_port())
    secrets = [rule("", "secrets", "get list watch create update")]
    account = namespace.account(secrets, inject_rules([registration.reference], "get list watch"))
    use(namespace.kubeconfig(user={"token": namespace.token(account)}))

    with (
        ManagedCertificate("policy-tls", **LOCAL, inject=registration.reference) as certificate,
        TlsServer(certificate.context, port),
    ):
        assert "unknown authority" in until(registration.admit)
        until(lambda: 'grant the verb "patch"' in caplog.text, lambda: f"the remedy in {caplog.text}")
        assert (certificate.ready, certificate.status["ready"]) == (False, False)

        namespace.grant(account, inject_rules([registration.reference], "patch"))
        until(lambda: certificate.ready)
        until(lambda: registration.admit() is None)


def test_one_entry_that_accepts_the_leaf_is_enough_for_ready(namespace, use):
    writable, frozen = (Registration(namespace, free_port(), name=f"{namespace.name}-{n}") for n in "ab")
    inject = [writable.reference, frozen.reference]
    rules = inject_rules(inject, "get list watch") + inject_rules([writable.reference], "patch")
    use(namespace.kubeconfig([rule("", "secrets", "get list watch create update")], rules))

    with ManagedCertificate("policy-tls", **LOCAL, inject=inject) as certificate:
        until(lambda: certificate.ready)
        assert ca_bundle(namespace.cluster, frozen.path) == []


@pytest.mark.parametrize("kind", ["a public bundle", "cert-manager's CA"])
def test_anothers_secret_under_the_default_name_is_left_alone(admin, namespace, ca, kind):
    namespace.put_secret("db-ca", {"ca.crt": ca.pem} | ({} if kind == "a public bundle" else ca.files))
    before = stored(namespace)

    with pytest.raises(CertificateError, match=r"db-ca.*ca_secret"):
        ManagedCertificate("db", **LOCAL).start()

    assert stored(namespace) == before


def test_ca_secret_names_a_ca_to_adopt(admin, namespace, ca):
    namespace.put_secret("company-ca", ca.files)

    with (
        ManagedCertificate("db", **LOCAL, ca_secret="company-ca", settle=0) as certificate,
        TlsServer(certificate.context) as server,
    ):
        until(lambda: is_signed(serves(server.port), certificates(certificate.ca_bundle)))
        assert ca.certificate in certificates(certificate.ca_bundle)

    assert stored(namespace).keys() == {"db", "company-ca"}
    assert b64(ca.key_pem) in stored(namespace)["company-ca"]["data"].values()

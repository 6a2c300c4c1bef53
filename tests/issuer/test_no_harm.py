"""Typos, wrong clocks, other writers and others' CAs, each as it has met an issuer in the field."""

import base64
import itertools
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from tests.harness import certs, forge
from tests.harness.cluster import API_SERVICES, rule
from tests.harness.command import with_clock_ahead
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load, Registration, Webhook
from tests.issuer.site import READ, SERVER, Site, certificates, is_signed
from tests.issuer.world import DAY, HOUR


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def test_a_ca_that_cannot_be_used_is_refused_and_left(site, namespace, ca):
    locked = ca.files | {"tls.key": ca.key_as(Encoding.PEM, PrivateFormat.PKCS8, b"password")}
    secrets = {"ca": locked, "other-ca": forge.root(critical=forge.FALSE).files}
    before = [namespace.put_secret(name, files) for name, files in secrets.items()]
    site.define(also=[{"signer": {"secret": "other-ca"}}])

    for arguments in (["--dry-run"], []):
        output = site.once(*arguments, status=1).output()
        assert all(words in output for words in ("encrypted", "`critical FALSE`", "left as it is"))

    assert [site.secret(name) for name in secrets] == before
    assert site.secret("server") is None


def test_a_ten_year_ca_that_is_rotated_away_is_kept(site, namespace):
    now = datetime.now(UTC)
    theirs = certs.new_ca(start=now - 300 * DAY, end=now + 3350 * DAY)
    namespace.put_secret("ca", theirs.files)
    site.define()

    assert "with a backup in adopted.crt and adopted.key" in site.once().output()

    assert set(site.bundle()) == {theirs.certificate, site.issued(after=theirs.certificate)}
    assert (site.files("ca")["adopted.crt"], site.files("ca")["adopted.key"]) == (theirs.pem, theirs.key_pem)


def test_an_external_ca_needs_no_right_to_write_it_and_no_leaf_outlives_it(site, namespace):
    now = datetime.now(UTC)
    theirs = certs.new_ca(start=now - 300 * DAY, end=now + 2 * DAY)
    before = namespace.put_secret("ca", theirs.files)
    site.define(external=True, bundle={"secret": "roots"})
    rules = [rule("", "secrets events", "create"), rule("", "secrets", READ, "ca server roots")]
    issuer = site.issuer(KUBECONFIG=namespace.kubeconfig(rules))

    end = site.issued().not_valid_after_utc
    assert site.certificate("server").not_valid_after_utc == end
    site.event("near its end")
    ours = {"kind": "signer", "secret": f"{namespace.name}/ca"}
    issuer.shows("reloader_issuer_external", 1, secret=ours["secret"])
    issuer.shows("reloader_issuer_certificate_expiration_timestamp_seconds", end.timestamp(), **ours)
    issuer.shows("reloader_issuer_next_renewal_timestamp_seconds", (end - 30 * DAY).timestamp(), **ours)
    issuer.shows("reloader_issuer_errors_total", 0)
    assert site.secret("ca") == before


def test_a_typo_in_a_services_name_replaces_no_leaf(site, namespace):
    registration = Registration(namespace, free_port())
    config = {"service": {"namespace": namespace.name, "name": "policy"}}
    site.cluster.patch(
        registration.path, [{"op": "add", "path": "/webhooks/0/clientConfig", "value": config}]
    )
    site.define(inject=[registration.reference], targets=[{"secret": "server", "service": "policy"}])
    site.once()
    before = site.versions()

    site.define(inject=[registration.reference], targets=[{"secret": "server", "service": "polcy"}])

    called = f"{registration.reference} calls policy.{namespace.name}.svc"
    assert called in site.once("--dry-run", status=1).output()
    assert called in site.once(status=1).records()[-1]["message"]
    assert any(called in each for each in site.messages())
    assert site.versions() == before


def test_a_ca_settles_while_another_writer_edits_the_rest_of_the_object(site, namespace, ca):
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    site.define(inject=[registration.reference])
    turns = itertools.count()

    def toggle():
        others = [{"key": f"turn-{next(turns)}", "operator": "DoesNotExist"}]
        change = {"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions", "value": others}
        site.cluster.patch(registration.path, [change])

    with Load(toggle, pause=0.25) as edits:
        site.once(settle="1s")

    assert edits.count > 0 and edits.failures == []
    assert set(site.ca_bundle(registration)) == {ca.certificate, site.issued()}


def test_no_admission_fails_when_the_issuers_clock_is_an_hour_ahead(site, namespace, sidecar, ca, stack):
    namespace.put_secret("server", ca.issue().files)
    running = sidecar(secret="server")
    server = stack.enter_context(Webhook(running.directory))
    registration = Registration(namespace, server.port, ca_bundle=ca.pem)
    site.define(inject=[registration.reference])

    with Load(registration.wait_in_force().admit, pause=0.05) as admissions:
        site.once(settle="1s", program=with_clock_ahead(HOUR.total_seconds()))
        serial = site.certificate("server").serial_number
        until(
            lambda: (
                certificates(running.directory.joinpath("tls.crt").read_bytes())[0].serial_number == serial
            )
        )
        admissions.more(10)

    assert admissions.failures == []
    assert site.issued().not_valid_before_utc < datetime.now(UTC)


def test_an_object_added_later_and_a_restored_signer_lose_no_ca_even_one_that_is_not_der(site, namespace):
    site.define()
    issuer = site.issuer()
    first, backup = site.issued(), site.secret("ca")
    odd = forge.root(critical=forge.FALSE)
    registration = Registration(namespace, free_port(), ca_bundle=odd.pem)

    def held():
        return base64.b64decode(
            site.cluster.get(registration.path)["webhooks"][0]["clientConfig"]["caBundle"]
        )

    site.define(inject=[registration.reference])
    issuer.until(lambda: site.files("ca")["tls.crt"] in held(), "the CA was injected")
    assert odd.pem in held()
    site.request_rotation()
    second = site.issued(after=first)

    del backup["metadata"]["resourceVersion"]
    site.cluster.request("PUT", f"{namespace.path}/secrets/ca", backup)
    issuer.until(lambda: is_signed(site.certificate("server"), [first]), "the restored CA signed")
    assert set(site.bundle()) == {first, second}
    assert odd.pem in held() and second.public_bytes(Encoding.PEM) in held()


def test_an_absent_object_and_an_immutable_target_are_named(site, namespace, ca):
    absent = f"validatingwebhookconfiguration/{namespace.name}"
    site.define(inject=[absent])
    last = site.once().records()[-1]
    assert last["level"].lower() == "warning" and f"{namespace.name}: it does not exist" in last["message"]

    site.cluster.patch(f"{namespace.path}/secrets/server", {"immutable": True})
    site.define(inject=[absent], targets=[SERVER | {"key": "ecdsa-p384"}], grant=False)
    plan = site.once("--dry-run", status=1).output()
    assert f"warning {absent}: it does not exist" in plan
    assert f"error   secret/{namespace.name}/server: it is immutable" in plan


def test_an_apiservice_that_skips_verification_is_named(site, namespace):
    group = f"{namespace.name}.example.com"
    site.define(inject=[f"apiservice/v1.{group}"])
    issuer = site.issuer()
    issuer.logged("check its name under `inject`")
    service = {"service": {"namespace": namespace.name, "name": "api"}, "insecureSkipTLSVerify": True}
    spec = service | {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}

    path = namespace.own(API_SERVICES, {"metadata": {"name": f"v1.{group}"}, "spec": spec})
    issuer.logged("it sets insecureSkipTLSVerify, so it cannot hold a caBundle")
    site.cluster.delete(path)  # An APIService with no server spoils discovery for other tests.

    site.event("insecureSkipTLSVerify")

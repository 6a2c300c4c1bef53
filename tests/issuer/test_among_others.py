"""The issuer among other people's Secrets, rotators, issuers and replicas, on the real API server."""

import base64
import os

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, load_pem_private_key

from reloader.issuer.stored.signer_secret import DISTRUSTED
from tests.harness import certs
from tests.harness.certs import b64
from tests.harness.cluster import Refused
from tests.harness.command import with_clock_leap
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load, Registration, Webhook
from tests.issuer.site import SERVER, Site, certificates, is_signed
from tests.issuer.world import DAY, fingerprint


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def test_istios_ca_a_key_in_der_and_a_key_as_the_ca_are_refused(site, ca):
    name = "istiod.istio-system.svc"
    names = [(x509.SubjectAlternativeName([x509.DNSName(name)]), False)]
    middle = certs.new_ca("Intermediate CA", issuer=ca, extensions=names)
    cacerts = {"ca-cert.pem": middle.pem, "ca-key.pem": middle.key_pem, "root-cert.pem": ca.pem}
    secrets = {
        "server": cacerts | {"cert-chain.pem": middle.pem + ca.pem},
        "roots": {"ca.der": ca.der, "key.der": ca.key_as(Encoding.DER, PrivateFormat.PKCS8)},
        "client": ca.issue().files,
    }
    for secret, files in secrets.items():
        site.create(secret, files)
    istio = {"cert": "cert-chain.pem", "key": "ca-key.pem", "ca": "root-cert.pem"}
    targets = [
        {"secret": "server", "hostnames": [name], "keys": istio},
        SERVER | {"secret": "client", "keys": {"key": "key.pem", "ca": "tls.key"}},
    ]
    site.define(bundle={"secret": "roots", "key": "key.der"}, targets=targets)

    for arguments in (["--dry-run"], []):
        output = site.once(*arguments, status=1).output()
        assert "its ca-key.pem holds a CA's key" in output
        assert "its key.der holds a private key" in output and "its tls.key holds a private key" in output
    assert {secret: site.files(secret) for secret in secrets} == secrets


def test_the_dry_run_names_the_copies_and_the_api_server_stores_the_largest(site, ca):
    theirs = ca.issue().files | {"ca.crt": ca.pem + b"#" * 970_000}
    site.create("server", theirs)
    site.define()
    assert "with a backup in replaced.ca.crt, replaced.tls.crt, " in site.once("--dry-run").output()
    site.once()
    assert site.files("server").items() >= {f"replaced.{key}": value for key, value in theirs.items()}.items()


def test_with_no_bundle_a_new_ca_waits_in_the_targets(site):
    site.config.write_text(
        "certificates: [{signer: {secret: ca}, targets: [{secret: server, service: web}]}]"
    )
    issuer = site.issuer(settle="1h")
    first = site.issued()
    site.request_rotation()
    issuer.logged("until the new CA has settled")
    assert site.files("ca")["staged.crt"] in site.files("server")["ca.crt"]
    assert site.issued() == first


@pytest.mark.parametrize("is_once", [False, True], ids=["rotate --wait", "--once"])
def test_a_distrust_finishes_under_a_webhook_that_covers_secrets(site, namespace, sidecar, stack, is_once):
    port = free_port()
    registration = Registration(namespace, port)
    site.define(inject=[registration.reference])
    site.once()
    leaked = site.issued()
    running = sidecar(secret="server")
    stack.enter_context(Webhook(running.directory, port))
    hook = site.cluster.get(registration.path)["webhooks"][0]
    hook["rules"][0] |= {"resources": ["secrets"], "operations": ["CREATE", "UPDATE"]}
    site.cluster.patch(registration.path, {"webhooks": [hook | {"objectSelector": {}}]})

    def is_denied():
        try:
            site.cluster.post(f"{namespace.path}/secrets?dryRun=All", {"metadata": {"name": "denied"}})
        except Refused as error:
            return "denied the request" in str(error)

    until(is_denied)
    if is_once:
        site.rotate("ca", "--distrust", "--wait=0")
        site.once()
    else:
        site.issuer()
        site.rotate("ca", "--distrust", "--wait=1m")

    new = site.certificate("ca")
    assert site.ca_bundle(registration) == site.bundle() == [new] != [leaked]
    assert is_signed(site.certificate("server"), [new])
    until(is_denied)


def test_a_retired_ca_that_is_listed_as_distrusted_takes_no_other_with_it(site, namespace):
    site.define()
    site.once()
    retired = site.issued()
    site.request_rotation()
    site.once()
    good, leaf = site.issued(after=retired), site.certificate("server")
    annotations = {DISTRUSTED: fingerprint(retired)}
    site.cluster.patch(f"{namespace.path}/secrets/ca", {"metadata": {"annotations": annotations}})
    site.once()
    assert (site.bundle(), site.certificate("server")) == ([good], leaf)


def test_an_old_replica_that_restarts_during_a_rename_takes_no_name_away(site, namespace, tmp_path):
    registration = Registration(namespace, free_port())
    old = site.define(inject=[registration.reference], path=tmp_path / "old.yaml")
    site.once(config=old)
    site.define(inject=[registration.reference], targets=[SERVER | {"hostnames": ["127.0.0.1", "localhost"]}])
    site.issuer().logged("its set of names is not the config's")
    leaf = site.certificate("server")

    site.issuer(config=old).logged("a replica with another config rewrote it")

    assert site.certificate("server") == leaf


def test_two_issuers_on_one_object_name_each_other(site, namespace, tmp_path):
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference])
    first = site.issuer()
    until(lambda: site.ca_bundle(registration))
    other = tmp_path / "other.yaml"
    other.write_text(f"certificates: [{{signer: {{secret: other-ca}}, inject: [{registration.reference}]}}]")
    second = site.issuer(config=other)
    first.logged(f"the issuer of the signer {namespace.name}/other-ca")

    site.request_rotation()

    second.logged(f"the issuer of the signer {namespace.name}/ca")


class Rotator:
    """Behaves as cert-controller does. It keeps its CA only if that is the first in `ca.crt`."""

    def __init__(self, site, registration):
        self._site, self._registration, self.injections = site, registration, 0

    def reconcile(self):
        files = self._site.files("server")
        if not self._has_its_ca(files):
            ca = certs.new_ca(f"rotator {os.urandom(4).hex()}")
            files = ca.issue().files | {"ca.crt": ca.pem, "ca.key": ca.key_pem}
            self._site.patch_files("server", files, manager="rotator")
        config = self._site.cluster.get(self._registration.path)["webhooks"][0]["clientConfig"]
        if base64.b64decode(config.get("caBundle", "")) != files["ca.crt"]:
            change = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(files["ca.crt"])}
            self._site.cluster.patch(f"{self._registration.path}?fieldManager=rotator", [change])
            self.injections += 1

    @staticmethod
    def _has_its_ca(files):
        if not files.get("ca.key"):
            return False
        key = load_pem_private_key(files["ca.key"], None)
        return certificates(files["ca.crt"])[0].public_key() == key.public_key()


def test_a_fight_with_a_rotator_that_is_turned_back_on_ends_and_shows(site, namespace):
    registration = Registration(namespace, free_port())
    site.create("server", {})
    rotator = Rotator(site, registration)
    rotator.reconcile()
    site.define(inject=[registration.reference], keys={"observe": False})
    site.once()
    issuer = site.issuer(settle="1h").wait_ready()

    with Load(rotator.reconcile, pause=0.05) as turns:
        assert "another writer (rotator)" in issuer.logged("its version works, and is left until")["message"]
        turns.more()
        injections = rotator.injections
        turns.more(20)

    issuer.shows("reloader_issuer_failing", 1)
    assert rotator.injections == injections
    assert is_signed(site.certificate("server"), site.ca_bundle(registration))


def test_after_a_long_suspend_it_renews_at_once(site, relay, tmp_path):
    """Our wall clock and the API server's `Date` leap ahead, and no timer does."""
    site.define(lifetime="30d")
    awake = tmp_path / "awake"
    issuer = site.issuer(
        KUBECONFIG=site.through(relay), program=with_clock_leap(awake, 60 * DAY), sync_period="1h"
    )
    first = site.issued()
    issuer.logged("issuing a leaf")

    relay.clock_ahead = 60 * DAY
    awake.touch()

    assert site.issued(after=first).not_valid_before_utc > first.not_valid_after_utc

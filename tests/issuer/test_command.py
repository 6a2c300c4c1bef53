"""`reloader issue` as a user runs it: what it writes, what it mends, and what it refuses."""

import base64
import ssl
import subprocess

import pytest

from reloader.issuer.controller import RACES_IN_A_ROW
from reloader.issuer.rules.limiter import REPAIR_BURST
from tests.harness.certs import b64, served
from tests.harness.cluster import API_SERVICES, CRDS, MUTATING, VALIDATING, rule
from tests.harness.relay import answer
from tests.harness.waiting import at_least, free_port, until
from tests.harness.webhook import Registration, TlsServer
from tests.issuer.site import READ, SERVER, Site, certificates, is_signed

CLIENT = {"secret": "client", "user": "uploader", "groups": ["importers"], "key": "rsa-2048"}


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def test_a_first_install_is_planned_made_at_once_and_then_left_alone(site, namespace, tmp_path):
    registration = Registration(namespace, free_port())
    server = SERVER | {"service": "hook", "lifetime": "24h", "refresh": "12h"}
    site.define(inject=[registration.reference], targets=[server, CLIENT], key="ecdsa-p384")

    plan = site.once("--dry-run").output()
    assert [line.split(":")[0].split() for line in plan.splitlines()[1:]] == [
        ["create", f"secret/{namespace.name}/ca"],
        ["create", f"configmap/{namespace.name}/bundle"],
        ["update", registration.reference],
        ["create", f"secret/{namespace.name}/server"],
        ["create", f"secret/{namespace.name}/client"],
    ]
    assert site.versions() == [None] * 3

    output = site.once(settle="1h").output()

    assert site.bundle() == site.ca_bundle(registration) == [site.certificate("ca")]
    assert site.secret("server")["metadata"]["labels"].items() >= {
        ("name", "server"),
        ("managed-by", "secrets-manager"),
        ("manager-identity", "reloader"),
    }
    for name, purpose in (("server", "sslserver"), ("client", "sslclient")):
        for key, value in site.files(name).items():
            (tmp_path / f"{name}-{key}").write_bytes(value)
        verify = ["openssl", "verify", "-x509_strict", "-purpose", purpose, "-CAfile", f"{name}-ca.crt"]
        subprocess.run([*verify, f"{name}-tls.crt"], cwd=tmp_path, check=True)
        assert site.files(name)["tls.key"].splitlines()[1].decode() not in output
    assert site.certificate("client").subject.rfc4514_string() == "CN=uploader,O=importers"
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server-tls.crt", tmp_path / "server-tls.key")
    calling = ssl.create_default_context(cafile=tmp_path / "client-ca.crt")
    with TlsServer(serving) as running:
        for suffix in ("", f".{namespace.name}.svc", f".{namespace.name}.svc.cluster.local"):
            served(running.port, calling, f"hook{suffix}")
        with pytest.raises(ssl.SSLCertVerificationError):
            served(running.port, calling, "hook.elsewhere.svc")
    assert site.reasons() >= {
        *("SignerUpdateRequired", "CABundleUpdateRequired", "TargetUpdateRequired"),
        *("SecretCreated", "ConfigMapCreated"),
    }

    before = site.versions(registration.path)
    site.once()
    assert site.versions(registration.path) == before


def test_targets_may_be_in_other_namespaces_and_a_failing_definition_blocks_no_other(site, namespace, stack):
    elsewhere = type(namespace)(site.cluster, namespace.folder)
    stack.callback(elsewhere.close)
    rules = [rule("", "secrets events", "create"), rule("", "secrets", f"{READ} update", "far")]
    namespace.grant(site.account, rules, elsewhere.name)
    targets = [SERVER | {"secret": "forbidden"}, SERVER | {"secret": f"{elsewhere.name}/far"}, SERVER]
    site.define(targets=targets, also=[{"signer": {"secret": "forbidden-ca"}}])

    run = site.once(status=1, watched_targets=0)

    assert 'grant the verb "list" on "secrets"' in run.records()[-1]["message"]
    far = site.cluster.get(f"{elsewhere.path}/secrets/far")["data"]["tls.crt"]
    assert is_signed(certificates(base64.b64decode(far))[0], [site.issued()])


def callers(name):
    """One object of each kind that takes a caBundle, none of which any request reaches."""
    service = {"namespace": name, "name": "hook"}
    hooks = [
        {
            "name": f"{each}.example.com",
            "clientConfig": {"service": service},
            "objectSelector": {"matchLabels": {"only": each}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        for each in ("one", "two")
    ]
    group = f"{name}.example.com"
    schema = {"openAPIV3Schema": {"type": "object"}}
    webhook = {"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]}
    crd = {
        "group": group,
        "scope": "Cluster",
        "names": {"plural": "things", "kind": "Thing"},
        "versions": [{"name": "v1", "served": False, "storage": True, "schema": schema}],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    }
    api = {"group": f"api.{group}", "version": "v1", "service": service}
    priorities = {"groupPriorityMinimum": 1, "versionPriority": 1}
    return [
        ("validatingwebhookconfiguration", VALIDATING, name, {"webhooks": hooks}),
        ("mutatingwebhookconfiguration", MUTATING, name, {"webhooks": hooks}),
        ("customresourcedefinition", CRDS, f"things.{group}", {"spec": crd}),
        ("apiservice", API_SERVICES, f"v1.api.{group}", {"spec": api | priorities}),
    ]


def client_configs(item):
    if "webhooks" in item:
        return [hook["clientConfig"] for hook in item["webhooks"]]
    spec = item["spec"]
    return [spec["conversion"]["webhook"]["clientConfig"] if "conversion" in spec else spec]


def test_each_kind_is_injected_when_it_appears_and_nothing_else_changes(site, namespace):
    kinds = callers(namespace.name)
    site.define(inject=[f"{kind}/{name}" for kind, _, name, _ in kinds])
    site.issuer()
    site.issued()
    wanted = b64(site.files("ca")["tls.crt"])

    for _, collection, name, body in kinds:
        path = f"{collection}/{name}"
        expected = site.cluster.post(collection, {"metadata": {"name": name, "labels": {"a": "b"}}} | body)
        try:
            for config in client_configs(expected):
                config["caBundle"] = wanted
            until(lambda p=path: all("caBundle" in each for each in client_configs(site.cluster.get(p))))
            injected = site.cluster.get(path)
        finally:
            site.cluster.delete(path)  # An APIService with no server spoils discovery for other tests.
        assert [injected.get(key) for key in body] == [expected[key] for key in body]
        assert injected["metadata"]["labels"] == {"a": "b"}


def test_an_edit_between_the_read_and_the_patch_is_kept(site, namespace, relay):
    registration = Registration(namespace, free_port(), free_port())
    site.define(inject=[registration.reference])
    edits = []

    def reorder(seen):
        if seen.method == "PATCH" and not edits:
            hooks = site.cluster.get(registration.path)["webhooks"][::-1]
            hooks[0] |= {"objectSelector": {"matchLabels": {"edited": "true"}}, "timeoutSeconds": 3}
            edits.append(site.cluster.patch(registration.path, {"webhooks": hooks})["webhooks"])

    relay.intercept = reorder
    site.once(KUBECONFIG=site.through(relay))

    assert sum(seen.method == "PATCH" for seen in relay.seen) == 2, "the stale patch must be refused"
    for hook in edits[0]:
        hook["clientConfig"]["caBundle"] = b64(site.files("ca")["tls.crt"])
    assert site.cluster.get(registration.path)["webhooks"] == edits[0]
    assert "RotationError" not in site.reasons()


def test_once_neither_ends_at_a_conflict_nor_waits_for_ever_on_one(site, namespace, relay):
    """A webhook may refuse a write with any code, so a 409 need not mean that the object has changed."""
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference])
    relay.intercept = lambda seen: answer(409) if seen.method == "PATCH" else None

    run = site.once(KUBECONFIG=site.through(relay), RELOADER_SYNC_PERIOD="1s", status=1)

    assert "1 of 1 definitions are not complete" in run.output()
    assert sum(seen.method == "PATCH" for seen in relay.seen) > RACES_IN_A_ROW


def test_a_fight_over_a_cabundle_is_mended_each_time_and_the_other_writer_is_named(site, namespace, ca):
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference])
    issuer = site.issuer()
    ours = site.issued()

    def is_mended():
        return site.ca_bundle(registration) == [ours]

    def reset(pem):
        change = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(pem)}
        site.cluster.patch(f"{registration.path}?fieldManager=gitops", [change])

    issuer.until(is_mended, "the caBundle was injected")
    turn = 0
    while turn < REPAIR_BURST or "keeps changing it" not in issuer.output():
        reset(ca.pem if turn % 2 == 0 else b"")
        issuer.until(is_mended, "the reset was mended")
        turn += 1
        assert turn < 50, "the fight is never reported"

    issuer.logged("another writer (gitops) changed it")
    issuer.shows("reloader_issuer_conflicts_total", at_least(1))
    until(lambda: any("keeps changing" in each and "(gitops)" in each for each in site.messages()))
    assert site.certificate("ca") == ours
    # A distrust is no repair, and does not wait its turn.
    site.rotate("ca", "--distrust")
    issuer.until(lambda: site.ca_bundle(registration) == [site.issued(after=ours)], "the new CA was injected")
    issuer.shows("reloader_issuer_failing", 0)


def test_damage_is_mended_and_edits_of_the_config_apply_unless_invalid(site, namespace, ca):
    site.define(targets=[SERVER, CLIENT | {"key": "ecdsa-p256"}])
    issuer = site.issuer().wait_ready()
    ours = site.issued()

    for damage in (
        lambda: namespace.delete_secret("server"),
        lambda: site.patch_files("server", {"tls.key": ca.key_pem}),
        lambda: site.patch_files("server", ca.issue().files),
    ):
        before = site.certificate("server")
        damage()
        until(lambda before=before: site.certificate("server") != before and site.issued() == ours)
    site.cluster.patch(
        f"{namespace.path}/configmaps/bundle", {"data": {"ca-bundle.crt": "?", "more": "kept"}}
    )
    until(lambda: site.config_map()["data"]["ca-bundle.crt"] != "?")
    assert (site.bundle(), site.config_map()["data"]["more"]) == ([ours], "kept")

    site.define(targets=[SERVER | {"lifetime": "soon"}])
    assert "certificates[0].targets[0].lifetime" in issuer.logged("keeping the running config")["message"]
    issuer.shows("reloader_issuer_config_rejected", 1)
    namespace.delete_secret("server")
    site.issued()

    site.define(targets=[SERVER | {"hostnames": ["localhost"]}])
    until(lambda: site.certificate("server").subject.rfc4514_string() == "CN=localhost")
    labels = {"kind": "target", "secret": f"{namespace.name}/server"}
    expiry = site.certificate("server").not_valid_after_utc.timestamp()
    issuer.shows("reloader_issuer_certificate_expiration_timestamp_seconds", expiry, **labels)
    renewal = pytest.approx(expiry - 45 * 86400, abs=1)
    issuer.shows("reloader_issuer_next_renewal_timestamp_seconds", renewal, **labels)
    issuer.shows("reloader_issuer_rotations_total", 6, **labels)
    issuer.shows("reloader_issuer_config_rejected", 0)
    issuer.shows("reloader_issuer_errors_total", 0)
    assert b"/client" not in issuer.answers("/metrics", 200).data + issuer.answers("/status", 200).data
    assert site.secret("client")


def test_edits_of_the_config_keep_to_the_limit_on_watched_targets(site, relay):
    def watched():
        return {each.removeprefix("metadata.name=") for each in relay.selectors()} & {"server", "client"}

    site.define()
    issuer = site.issuer(watched_targets=1, KUBECONFIG=site.through(relay))
    issuer.until(lambda: watched() == {"server"}, "it watches its one target")

    site.define(also=[{"signer": {"secret": "other-ca"}, "targets": [CLIENT | {"key": "ecdsa-p256"}]}])
    issuer.until(lambda: watched() == {"client"}, "the first target in the file has the one watch")

    site.define()
    issuer.until(lambda: watched() == {"server"}, "the watch is handed back")


def test_a_fail_closed_webhook_over_its_secret_is_named_and_outlasted(site, namespace):
    registration = Registration(namespace, free_port())
    hook = site.cluster.get(registration.path)["webhooks"][0]
    hook["rules"][0]["resources"] = ["configmaps", "secrets", "events"]
    hook["objectSelector"] = {"matchExpressions": [{"key": "name", "operator": "Exists"}]}
    site.cluster.patch(registration.path, {"webhooks": [hook]})
    probe = {"metadata": {"name": "probe", "labels": {"name": "probe"}}}

    def is_refused():
        try:
            site.cluster.post(f"{namespace.path}/secrets?dryRun=All", probe)
        except Exception as error:
            return "failed calling webhook" in str(error)

    until(is_refused)
    site.define(inject=[registration.reference])
    issuer = site.issuer()

    assert hook["name"] in issuer.logged("exempt this namespace")["message"]
    issuer.shows("reloader_issuer_failing", 1)
    until(lambda: {"SecretCreateFailed", "RotationError"} <= site.reasons())
    until(lambda: site.ca_bundle(registration))

    site.cluster.patch(registration.path, [{"op": "remove", "path": "/webhooks/0/rules"}])
    site.issued()
    issuer.shows("reloader_issuer_failing", 0)


def test_mistakes_are_refused_and_nothing_is_overwritten(site, namespace, ca):
    site.config.write_text("certificates: [{signer: {secret: ca, lifetme: 1h}}]")
    assert "certificates[0].signer.lifetme" in site.once(status=2).output()

    files = ca.issue().files
    namespace.put_secret("ca", files)
    site.define()
    assert "not a CA" in site.once(status=1).records()[-1]["message"]
    assert (site.files("ca"), site.secret("server")) == (files, None)
    assert "does not exist" in site.rotate("absent", status=1)

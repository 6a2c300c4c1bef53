"""A hand-back loses nothing and breaks nothing, and a distrust does what it says or exits 1."""

import base64
import ssl

import pytest

from tests.harness import certs
from tests.harness.cluster import Namespace, rule
from tests.harness.relay import answer
from tests.harness.waiting import until
from tests.harness.webhook import Load
from tests.issuer.field import HAND_BACK, TARGET, Field, days_on
from tests.issuer.site import READ, certificates, is_signed


@pytest.fixture
def site(namespace, reloader, stack):
    return Field(namespace, reloader, stack)


def test_our_ca_stays_while_a_replica_needs_it_or_the_look_gets_a_429(site, relay):
    theirs, server = site.theirs(), site.server()
    hook = site.hook(server)
    site.configure(hook)
    site.once()
    ours = site.issued()
    until(lambda: is_signed(server.leaf, [ours]), "the server to follow")
    server.is_following = False
    site.hand_back(hook)

    with site.admissions(hook) as load:
        issuer = site.issuer(KUBECONFIG=site.through(relay), sync_period="1s")
        site.says(issuer, "serves a leaf that needs one; restart it")
        relay.intercept = lambda seen: answer(429) if "/services/" in seen.path else None
        site.says(issuer, "not every replica is seen")
        assert ours in hook.cas and site.note(HAND_BACK) != "done"

        server.is_following, relay.intercept = True, lambda seen: None
        issuer.reports("certificates", site.signer, state="handed_back")
        load.more()

    assert load.failures == []
    assert hook.cas == [theirs.certificate]


@pytest.mark.parametrize("form", ["PEM", "raw bytes"])
def test_an_applications_key_that_was_taken_over_by_mistake_is_put_back(site, ca, form):
    found = {"tls.key": ca.key_pem if form == "PEM" else ca.key.private_numbers().private_value.to_bytes(32)}
    site.create("server", found)
    site.configure()
    site.once()
    site.issued()

    site.hand_back()
    site.once()

    assert site.files("server") == found


@pytest.mark.parametrize("kind", ["configMap", "secret"])
def test_a_bundle_with_other_roots_that_was_taken_over_by_mistake_is_put_back(site, namespace, kind):
    roots = site.theirs().pem + b"# Our partner\n" + certs.new_ca(end=days_on(900)).pem
    if kind == "secret":
        site.create("roots", {"ca-bundle.crt": roots})
    else:
        item = {"metadata": {"name": "bundle"}, "data": {"ca-bundle.crt": roots.decode()}}
        site.cluster.post(f"{namespace.path}/configmaps", item)

    def held():
        if kind == "secret":
            return site.files("roots")
        return {key: value.encode() for key, value in site.config_map()["data"].items()}

    options = {"bundle": {kind: "roots" if kind == "secret" else "bundle"}}
    site.configure(keys={"followWithin": "0s"}, **options)
    site.once()
    site.end_the_inheritance()
    site.once()
    assert certificates(held()["ca-bundle.crt"]) == [site.certificate("ca")]

    site.hand_back(**options)
    site.once()

    assert held() == {"ca-bundle.crt": roots}


def test_an_adopted_ca_is_restored_to_its_secret(site):
    adopted = certs.new_ca("adopted", end=days_on(3650))
    site.create("ca", adopted.files)
    site.create("server", adopted.issue(site.host, end=days_on(900)).files | {"ca.crt": adopted.pem})
    hook = site.hook(site.server())
    site.configure(hook)
    site.once()
    site.rotate("ca")
    site.once()
    site.issued(after=adopted.certificate)

    site.hand_back(hook)
    issuer = site.issuer()

    objects = issuer.reports("certificates", site.signer, state="handed_back")["objects"]
    assert site.files("ca") == adopted.files
    assert "may be deleted" not in str(objects)
    assert hook.cas == [adopted.certificate] and is_signed(site.certificate("server"), hook.cas)
    hook.wait_working()


def test_a_target_that_is_deleted_in_a_hand_back_is_repaired_and_then_handed_back(site, namespace):
    site.theirs()
    server = site.server()
    hook = site.hook(server)
    site.configure(hook)
    site.once()
    site.hand_back(hook)
    issuer = site.issuer(settle="2s")
    until(lambda: site.note(HAND_BACK), "the hand-back to begin")

    with site.admissions(hook) as load:
        namespace.delete_secret("server")
        issuer.reports("certificates", site.signer, state="handed_back")
        load.more()

    assert load.failures == []
    assert server.leaf == site.certificate("server") and is_signed(server.leaf, hook.cas)


def test_a_hand_back_is_not_done_while_a_targets_namespace_is_gone(site, namespace, cluster, tmp_path):
    home = Namespace(cluster, tmp_path)
    site.stack.callback(home.close)
    path, target = f"{home.path}/secrets/server", {"secret": f"{home.name}/server", "hostnames": [site.host]}
    rules = [rule("", "secrets events", f"create {READ} update")]
    namespace.grant(site.account, rules, home.name)

    def files():
        data = (cluster.get(path) or {}).get("data", {})
        return {key: base64.b64decode(value) for key, value in data.items()}

    theirs = certs.new_ca("theirs", end=days_on(900))
    home.put_secret("server", theirs.issue(site.host, end=days_on(900)).files | {"ca.crt": theirs.pem})
    server = site.server(read=files)
    hook = site.hook(server)
    site.configure(hook, targets=[target])
    site.once()
    site.hand_back(hook, targets=[target])
    issuer = site.issuer(settle="2s", sync_period="1s")
    until(lambda: site.note(HAND_BACK), "the hand-back to begin")

    with site.admissions(hook) as load:
        ending = cluster.delete(home.path)  # No controller runs here, so we do its part.
        cluster.delete(path)
        issuer.reports("certificates", site.signer, failing=True)
        cluster.request("PUT", f"{home.path}/finalize", ending | {"spec": {"finalizers": []}})
        until(lambda: cluster.get(home.path) is None, "the namespace to go")
        load.more(10)
        assert site.note(HAND_BACK) != "done"

        cluster.post("/api/v1/namespaces", {"metadata": {"name": home.name}})
        issuer.reports("certificates", site.signer, state="handed_back")
        load.more()

    assert load.failures == []
    assert is_signed(certificates(files()["tls.crt"])[0], hook.cas)


def test_a_new_sidecar_still_finds_a_secret_of_our_making_by_its_labels(site, sidecar):
    site.configure()
    site.once(identity="test")
    labels = site.secret("server")["metadata"]["labels"]

    site.hand_back()
    site.once(identity="test")

    assert site.note(HAND_BACK) == "done" and site.secret("server")["metadata"]["labels"] == labels
    sidecar(server_secret_name="server").publishes(certs.Cert(site.certificate("server"), None))


def test_a_distrust_reaches_a_previous_ca_that_has_left_the_ca_bundle(site):
    theirs = site.theirs(with_ca_key=True)
    thief, hook = site.server(follows=False), site.hook(site.server())
    site.configure(hook, targets=[TARGET | {"keepPreviousCa": True}])
    issuer = site.issuer()
    site.issued()
    site.end_the_inheritance()
    issuer.until(lambda: theirs.certificate not in hook.cas, "their CA left the caBundle")
    assert certificates(site.files("server")["ca.crt"])[0] == theirs.certificate

    site.rotate("ca", "--distrust")

    cas = site.files("server")["ca.crt"]
    assert certificates(cas) == [site.certificate("ca")]
    with pytest.raises(ssl.SSLCertVerificationError):
        certs.served(thief.port, ssl.create_default_context(cadata=cas.decode()), site.host)
    hook.wait_working()


def test_a_distrust_with_no_issuer_running_exits_1(site):
    site.configure()
    site.once()
    leaked = site.issued()

    assert "check that `reloader issue` runs" in site.rotate("ca", "--distrust", "--wait=1s", status=1)
    assert site.bundle() == [leaked]


def test_a_distrust_after_a_hand_back_exits_1_and_does_not_fire_at_the_next_takeover(site):
    theirs = site.theirs()
    hook = site.hook(site.server(follows=False))
    site.configure(hook)
    site.once()
    site.hand_back(hook)
    site.once()

    assert "is handed back" in site.rotate("ca", "--distrust", status=1)

    site.configure(hook, grant=False)
    with Load(hook.admit, pause=0.1) as load:
        site.once()
        load.more()
    assert load.failures == []
    assert set(hook.cas) == {theirs.certificate, site.issued()}


def test_a_ca_key_that_the_user_removes_leaves_no_copy(site, namespace):
    theirs = site.theirs(with_ca_key=True)
    site.configure()
    site.once()
    site.issued()

    site.cluster.patch(f"{namespace.path}/secrets/server", {"data": {"ca.key": None}})
    site.once()

    values = [*site.files("server").values(), *site.files("ca").values()]
    assert not any(theirs.key_pem in value for value in values)

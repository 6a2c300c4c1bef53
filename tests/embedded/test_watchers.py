"""What the two watchers serve, refuse and report, against the real API server."""

import asyncio
import base64
import json
import ssl
import threading
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from reloader.embedded import ManagedCertificate, SecretWatcher
from reloader.embedded.kopf import ManagedWebhookServer
from reloader.sidecar import controller
from tests.embedded.rig import LOCAL, ca_bundle, documented_rbac, ours, serves
from tests.harness.callers import caller
from tests.harness.certs import new_ca, served, trusting
from tests.harness.cluster import documented_rules
from tests.harness.relay import answer
from tests.harness.waiting import PATIENCE, free_port, until
from tests.harness.webhook import Registration, TlsServer
from tests.issuer.site import certificates, inject_rules, is_signed


def state(watcher):
    return next(iter(watcher.status["names"].values()))


@pytest.mark.parametrize(
    "choice", [{"name": "webhook", "identity": "test"}, {"label_selector": "name=webhook"}], ids=list
)
def test_the_newest_good_secret_is_served_and_a_bad_one_is_not(reader, namespace, ca, caplog, choice):
    first, second, reloads = ca.issue(), ca.issue(), []
    namespace.rotate(first.files)
    with SecretWatcher(**choice, on_reload=reloads.append) as watcher, TlsServer(watcher.context) as server:
        namespace.rotate(second.files)
        until(lambda: served(server.port, trusting(ca)) == second.der)

        namespace.rotate(ca.issue().files | {"tls.key": first.key_pem})
        until(lambda: "tls.key does not match tls.crt" in caplog.text)

        assert served(server.port, trusting(ca)) == second.der
        assert reloads == [watcher.current]
        assert json.loads(json.dumps(watcher.status))["ready"] is True


def test_the_gate_holds_a_leaf_and_ready_follows_the_ca_bundle(namespace, use, ca):
    registration, other = Registration(namespace, free_port(), ca_bundle=ca.pem), new_ca("other")
    use(namespace.kubeconfig(None, inject_rules([registration.reference], "list watch")))
    first, second = ca.issue(), other.issue()
    namespace.put_secret("tls", {"cert": first.pem, "key": first.key_pem})
    options = {"trust": registration.reference, "settle": 0, "cert_name": "cert", "key_name": "key"}
    with SecretWatcher("tls", **options) as watcher, TlsServer(watcher.context) as server:
        namespace.put_secret("tls", {"cert": second.pem, "key": second.key_pem})
        until(lambda: state(watcher)["held"])
        assert (serves(server.port), watcher.ready) == (first.certificate, True)

        registration.trust(new_ca("a third"))
        until(lambda: not watcher.ready)
        assert watcher.alive

        registration.trust(other)
        until(lambda: watcher.ready and serves(server.port) == second.certificate)


def test_by_default_a_leaf_is_held_until_its_caller_trusts_it(namespace, use, ca):
    called, other, host = caller(namespace, "mutating", ca), new_ca("other"), f"webhook.{namespace.name}.svc"
    use(namespace.kubeconfig(None, documented_rules("ClusterRole")))
    first, second = ca.issue(host), other.issue(host)
    namespace.put_secret("tls", first.files)
    with SecretWatcher("tls", settle=0) as watcher, TlsServer(watcher.context) as server:
        namespace.put_secret("tls", second.files)
        until(lambda: state(watcher)["held"] and called.reference in state(watcher)["message"])
        assert (serves(server.port), watcher.ready) == (first.certificate, True)

        called.trust(ca, other)
        until(lambda: serves(server.port) == second.certificate)


def test_an_outage_stops_neither_the_serving_nor_the_probes(namespace, relay, use, secrets):
    use(namespace.kubeconfig(*documented_rbac("webhook.yaml", namespace.name), server=relay.url))
    with ManagedCertificate("policy-tls", **LOCAL, settle=0) as watcher, TlsServer(watcher.context) as server:
        before, leaf = secrets.issued(), serves(server.port)
        relay.intercept = lambda _: answer(503)
        relay.cut()
        until(lambda: watcher.status["source"]["error"] or relay.cut())
        secrets.request_rotation()
        assert (serves(server.port), watcher.ready, watcher.alive) == (leaf, True, True)

        relay.intercept = lambda _: None
        after = secrets.issued(after=before)
        until(lambda: is_signed(serves(server.port), [after]))


def test_a_crash_is_seen_and_survived(reader, namespace, ca, monkeypatch, caplog):
    first, second, registry = ca.issue(), ca.issue(), CollectorRegistry()
    namespace.put_secret("tls", first.files)
    with SecretWatcher("tls") as watcher, TlsServer(watcher.context) as server:
        watcher.register_metrics(registry)
        until(lambda: watcher.ready)
        with monkeypatch.context() as patch:
            patch.setattr(controller, "decide", lambda *_: 1 / 0)
            namespace.put_secret("tls", second.files)
            until(lambda: registry.get_sample_value("reloader_embedded_crashes_total") >= 2)
            until(lambda: not watcher.alive and "ZeroDivisionError" in (watcher.status["crash"] or ""))
            until(lambda: "Traceback" in caplog.text)
            assert (serves(server.port), watcher.ready) == (first.certificate, True)

        until(lambda: watcher.alive and serves(server.port) == second.certificate)
    assert (watcher.alive, ours()) == (False, [])


def test_a_thread_that_is_stuck_is_not_alive(reader, namespace, ca, monkeypatch):
    namespace.put_secret("tls", ca.issue().files)
    monkeypatch.setattr("reloader.embedded.follower.STUCK_SECONDS", 2)
    release = threading.Event()
    with SecretWatcher("tls", on_reload=lambda _: release.wait(PATIENCE)) as watcher:
        namespace.put_secret("tls", ca.issue().files)
        until(lambda: not watcher.alive)
        release.set()
        until(lambda: watcher.alive)


def test_a_pair_that_no_context_takes_is_not_reported_as_published(reader, namespace, ca):
    first, second, broken = ca.issue(), ca.issue(), threading.Event()
    namespace.put_secret("tls", first.files)
    with SecretWatcher("tls", configure=lambda _: broken.is_set() and 1 / 0) as watcher:
        before = watcher.current
        broken.set()
        namespace.put_secret("tls", second.files)
        until(lambda: "cannot build a context" in state(watcher)["message"])
        assert (
            state(watcher)["certificate"]["fingerprint"] == watcher.current.fingerprint == before.fingerprint
        )

        broken.clear()
        until(lambda: watcher.current != before)


def test_a_secret_with_both_parts_under_one_key_is_served(reader, namespace, ca):
    leaf = ca.issue()
    namespace.put_secret("tls", {"both.pem": leaf.key_pem + leaf.pem})

    with SecretWatcher("tls", cert_name="both.pem", key_name="both.pem") as watcher:
        assert watcher.pem() == (leaf.pem, leaf.key_pem)


def test_a_client_ca_is_required_and_followed(reader, namespace, ca, tmp_path):
    namespace.put_secret("tls", ca.issue().files)
    (path := tmp_path / "clients.crt").write_bytes(new_ca("one").pem)
    reloaded = threading.Event()
    with SecretWatcher("tls", client_ca=path, on_reload=lambda _: reloaded.set()) as watcher:
        assert watcher.context.verify_mode == ssl.CERT_REQUIRED
        path.write_bytes(new_ca("two").pem)
        until(reloaded.is_set)


def test_it_starts_beside_the_cas_that_were_there_and_lists_them(kubeconfig, namespace, ca, secrets):
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    with ManagedCertificate("policy-tls", **LOCAL, inject=registration.reference, settle=0.1) as watcher:
        assert set(certificates(watcher.ca_bundle)) == {ca.certificate, secrets.issued()}
        assert certificates(watcher.ca_bundle) == ca_bundle(namespace.cluster, registration.path)


def test_the_metrics_of_two_watchers_share_a_registry(kubeconfig, namespace):
    registry, lifetime = CollectorRegistry(), timedelta(hours=1)
    with (
        ManagedCertificate("policy-tls", **LOCAL, lifetime=lifetime) as managed,
        SecretWatcher("policy-tls") as following,
    ):
        for each in (managed, following, managed):
            each.register_metrics(registry)
        series = [line.split()[0] for line in generate_latest(registry).splitlines() if line[:1] != b"#"]
        value, name = registry.get_sample_value, {"name": "policy-tls"}

        assert len(series) == len(set(series))
        until(lambda: value("reloader_publishes_total", name) == 2)
        ends = managed.current.not_after.timestamp()
        until(lambda: value("reloader_certificate_expiration_timestamp_seconds", name) == ends)
        assert managed.current.not_after - managed.current.not_before < 1.2 * lifetime
        until(lambda: value("reloader_issuer_failing", {"signer": f"{namespace.name}/policy-tls-ca"}) == 0)
    assert value("reloader_certificate_expiration_timestamp_seconds", name) is None


async def test_kopf_gets_a_url_and_each_new_bundle(namespace, use, secrets):
    use(namespace.kubeconfig(*documented_rbac("kopf_rbac.yaml", "absent.example.com")))
    port, options = free_port(), {"configuration": "absent.example.com", "addr": "127.0.0.1"}
    async with ManagedWebhookServer("policy-tls", **LOCAL, port=port, **options) as server:
        configs = server(None)
        first = await anext(configs)
        secrets.request_rotation()
        second = await asyncio.wait_for(anext(configs), 30)

        assert first["url"] == second["url"] == f"https://127.0.0.1:{port}"
        assert len(certificates(base64.b64decode(first["caBundle"]))) == 1
        assert len(certificates(base64.b64decode(second["caBundle"]))) == 2
    assert (serves(port), ours()) == (None, [])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: SecretWatcher(), "exactly one of"),
        (lambda: SecretWatcher("a", label_selector="b"), "exactly one of"),
        (lambda: SecretWatcher(name="a"), "name= with identity="),
        (lambda: SecretWatcher(name="a,b=c", identity="d"), "^name: .* not a label value"),
        (lambda: SecretWatcher("certs/tls"), "^secret: .* namespace="),
        (lambda: SecretWatcher("a", namespace="../b"), "^namespace: "),
        (lambda: SecretWatcher("a", trust=["policy"]), "^trust: 'policy' is not KIND/NAME"),
        (lambda: SecretWatcher("a", hostnames=["https://b"]), "^hostnames: "),
        (lambda: SecretWatcher("a", settle="soon"), "^settle: .* like 90s"),
        (lambda: SecretWatcher("a", wait=-1), "^wait: "),
        (lambda: SecretWatcher("a", hostnames=[None]), "^hostnames: None is not a string"),
        (lambda: SecretWatcher("a", trust=None), "^trust: None is not a string"),
        (lambda: SecretWatcher(7), "^secret: 7 is not a string"),
        (lambda: SecretWatcher("a", wait=float("nan")), "^wait: "),
        (lambda: SecretWatcher("a", key_name="../key"), "^key_name: "),
        (lambda: SecretWatcher("a", kube_context=""), "^kube_context: it is empty"),
        (lambda: ManagedCertificate("a", hostnames=[None]), "^hostnames: None is not a string"),
        (lambda: ManagedCertificate("a", service=[None]), "^service: None is not a string"),
        (lambda: ManagedCertificate("a", service="b", ca_secret="c/d"), "^ca_secret: "),
        (lambda: ManagedCertificate("a", service="b", ca_secret="a"), "^secret: .* used by ca_secret"),
        (lambda: ManagedCertificate("a", service="b", key_name="tls.crt"), "^cert_name, key_name: .* twice"),
        (lambda: ManagedCertificate("a"), "service= or hostnames="),
        (lambda: ManagedCertificate("a", service="b.c"), r"^service\[0\]: .* not a Service's name"),
        (lambda: ManagedCertificate("a", service="b", inject=["pod/c"]), r"^inject\[0\]: "),
        (lambda: ManagedCertificate("a", service="b", lifetime=1), "^lifetime: is too short"),
        (
            lambda: ManagedCertificate("a", service="b", ca_lifetime=60),
            "^ca_lifetime: .* lower the settle time from",
        ),
        (lambda: ManagedWebhookServer("a", service="b", configuration=None), "settings.admission.managed"),
        (lambda: ManagedWebhookServer("a", service="b", configuration="c", port=0), "^port: "),
    ],
)
def test_a_bad_keyword_is_refused_by_its_name(make, words):
    with pytest.raises(ValueError, match=words):
        make()

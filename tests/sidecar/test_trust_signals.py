"""Lost trust is never silent: `/trustz`, the metrics, `/status` and the pod's Events."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest

from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness import forge
from tests.harness.certs import HOUR, make, new_ca
from tests.harness.cluster import rule
from tests.harness.gated import Gated
from tests.harness.relay import answer
from tests.harness.waiting import containing, until
from tests.harness.webhook import TlsServer, Webhook

CHAIN_END = "reloader_chain_expiration_timestamp_seconds"


@pytest.fixture
def gated(namespace, sidecar, stack):
    return Gated(namespace, sidecar, stack)


def end_of(cert):
    return cert.certificate.not_valid_after_utc.timestamp()


def test_a_healthy_pod_says_so_and_has_no_events(gated):
    running = gated.serve()

    running.answers("/trustz", 200)
    running.reports("names", "webhook", "trust", trusted=True)
    running.shows("reloader_trusted", 1, name="webhook")
    running.shows("reloader_gate_blind", 0)
    running.reports(gate={gated.registration.reference: None})
    assert gated.events() == []


@pytest.mark.parametrize(
    "leaf",
    [lambda ca: new_ca().issue(), lambda ca: make("127.0.0.1", issuer=ca)],
    ids=["another CA", "no SAN"],
)
def test_a_new_replica_with_only_an_untrusted_secret_starts_and_is_not_ready(gated, leaf):
    gated.write(leaf(gated.ca))

    running = gated.start().wait_ready()

    running.answers("/trustz", 503, timeout=0)  # Not even its first answer may let the pod in.
    gated.write(gated.ca.issue())
    running.answers("/trustz", 200)


def test_trustz_fails_while_there_is_no_pair(gated):
    running = gated.start(secret="absent")

    running.answers("/readyz", 503)
    running.answers("/trustz", 503)


def test_an_overwritten_ca_bundle_shows_everywhere_and_so_does_its_repair(gated, cluster, relay):
    running = gated.serve(server=relay.url)

    gated.registration.trust(new_ca())

    running.answers("/trustz", 503)
    cause = f"the caBundle of {gated.registration.reference} does not trust the leaf"
    running.shows("reloader_trusted", 0)
    running.answers("/readyz", 200)
    running.reports("names", "webhook", "trust", message=containing(cause))
    assert running.logged(cause)["level"] in ("error", "warning")
    assert gated.event("TrustLost")["type"] == "Warning"
    assert cause in cluster.kubectl("describe", "pod", gated.pod, "-n", gated.namespace.name).stdout

    relay.intercept = lambda seen: answer(503)
    relay.cut()
    running.logged("cannot list validatingwebhookconfigurations")
    running.answers("/trustz", 503)

    gated.registration.trust(gated.ca)
    relay.intercept = lambda seen: None
    running.answers("/trustz", 200)
    assert gated.event("TrustRestored")["type"] == "Normal"
    running.shows("reloader_trusted", 1)


def test_a_ca_that_expires_above_a_long_lived_leaf_shows_before_and_after(namespace, sidecar, stack):
    gated = Gated(namespace, sidecar, stack)
    running = gated.serve()
    dying = new_ca(key=gated.ca.key, end=datetime.now(UTC) + timedelta(seconds=3))

    gated.registration.trust(dying)

    running.shows(CHAIN_END, end_of(dying))
    began = dying.certificate.not_valid_before_utc.timestamp()
    running.shows("reloader_chain_not_before_timestamp_seconds", began)
    running.answers("/trustz", 503)
    assert "a CA above it expired" in gated.event("TrustLost")["message"]
    until(gated.registration.admit, "the API server to refuse it too")


def test_the_chain_ends_with_its_longest_lived_path(gated):
    now = datetime.now(UTC)
    brief, longer = (new_ca(key=gated.ca.key, end=now + hours * HOUR) for hours in (1, 2))
    gated.registration.trust(brief, longer)

    gated.start().shows(CHAIN_END, end_of(longer))


def test_with_no_gate_the_chain_ends_by_ca_crt_or_by_its_own_issuers(gated):
    now = datetime.now(UTC)
    root = new_ca("root", end=now + HOUR)
    middle = new_ca("middle", issuer=root, end=now + 2 * HOUR)
    leaf, running = middle.issue(), gated.start(trust="none")

    gated.namespace.put_secret("webhook", leaf.files | {"tls.crt": leaf.pem + middle.pem})
    running.shows(CHAIN_END, end_of(middle))
    gated.namespace.put_secret("webhook", leaf.files | {"tls.crt": leaf.pem + middle.pem, "ca.crt": root.pem})
    running.shows(CHAIN_END, end_of(root))

    running.shows("reloader_trusted", None)
    running.answers("/trustz", 200)


def test_a_typo_in_trust_shows(gated):
    typo = f"{gated.registration.reference}x"
    running = gated.start(trust=typo, may_read=[f"{gated.registration.path}x"])

    assert "correct RELOADER_TRUST" in gated.event("GateBlind")["message"]
    running.shows("reloader_gate_blind", 1, object=typo)
    assert running.logged("the trust gate is blind")["level"] == "warning"


def test_a_server_that_is_stuck_on_a_dropped_ca_fails_trustz(gated):
    running = gated.start(probe_address=f"127.0.0.1:{gated.port}", settle=0).wait_ready()
    with TlsServer(server_context(read_pair(gated.leaf.files)), gated.port):
        gated.registration.trust(gated.ca, new := new_ca())
        running.publishes(gated.write(new.issue()))
        running.shows("reloader_served_matches", 0)
        running.answers("/trustz", 200)
        assert "admissions may fail" not in running.output()

        gated.registration.trust(new)

        running.answers("/trustz", 503)
        running.shows("reloader_trusted", 0)
    with Webhook(running.directory, gated.port):
        running.answers("/trustz", 200)


def test_a_server_that_has_just_reloaded_is_looked_at_again_before_any_bad_news(gated):
    context, probes = server_context(read_pair(gated.leaf.files)), []
    context.sni_callback = lambda *_: probes.append(None)
    running = gated.start(probe_address=f"127.0.0.1:{gated.port}", settle=0).wait_ready()
    with TlsServer(context, gated.port):
        gated.registration.trust(gated.ca, new := new_ca())
        running.publishes(leaf := gated.write(new.issue()))
        probes.clear()
        until(lambda: len(probes) >= 4, "the probe to slow down")
        context.load_cert_chain(*leaf.write(gated.namespace.folder))

        gated.registration.trust(new)

        running.shows("reloader_served_matches", 1)
        running.answers("/trustz", 200)
        assert "admissions may fail" not in running.output()


def test_the_probe_judges_a_server_that_sends_a_root_which_cryptography_cannot_parse(
    namespace, sidecar, stack, tmp_path
):
    odd = forge.root(critical=forge.FALSE)
    gated = Gated(namespace, sidecar, stack, odd, leaf := odd.leaf())
    (tmp_path / "chain.pem").write_bytes(leaf.pem + odd.pem + leaf.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "chain.pem")
    stack.enter_context(TlsServer(context, gated.port))

    running = gated.start(probe_address=f"127.0.0.1:{gated.port}")

    running.shows("reloader_served_matches", 1)
    running.shows("reloader_trusted", 1)


def test_the_probe_survives_a_name_that_dns_would_not_allow(gated):
    gated.write(gated.ca.issue(f"{'a' * 64}.example.com", "127.0.0.1"))

    running = gated.serve(probe_address=f"127.0.0.1:{gated.port}")

    running.shows("reloader_served_matches", 1)


def test_a_rejection_and_a_hold_each_have_an_event_and_so_do_their_ends(gated):
    gated.start().wait_ready()

    gated.namespace.put_secret("webhook", gated.leaf.files | {"tls.key": gated.ca.key_pem})
    assert "tls.key does not match tls.crt" in gated.event("SecretRejected")["message"]
    gated.hold_a_stranger()
    gated.write(gated.ca.issue())

    for reason in ("SecretAccepted", "LeafHeld", "HoldEnded"):
        gated.event(reason)
    assert {each["reason"]: each["type"] for each in gated.events()} == {
        "SecretRejected": "Warning",
        "SecretAccepted": "Normal",
        "LeafHeld": "Normal",
        "HoldEnded": "Normal",
    }


def test_without_the_right_to_write_events_it_is_silent_about_them(gated):
    running = gated.start(rules=[rule("", "secrets", "list watch")], log_level="debug").wait_ready()

    gated.hold_a_stranger()

    assert running.logged("dropped the Event LeafHeld")["level"] == "debug"

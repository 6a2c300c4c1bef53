"""`reloader sign` against the real API server, with only the RBAC that its manual lists."""

import signal
import ssl
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import certs
from tests.harness.certs import HOUR, Cert
from tests.harness.cluster import rule, unique
from tests.harness.relay import answer, ignore_events
from tests.harness.waiting import at_least, until
from tests.harness.webhook import TlsServer
from tests.signer.csrs import ALLOWED, OFF_POLICY, SERVER, Ask, dns, ip
from tests.signer.desk import CSRS, chain, conditions


def for_node(name, **options):
    return Ask(f"CN=system:node:{name},O=system:nodes", **options)


@pytest.mark.kubernetes_from("1.28")
def test_a_node_bootstraps_authenticates_and_renews_and_nobody_takes_its_name(desk, namespace):
    signer = desk.start(sync_period="500ms")
    node, installer = unique("node"), desk.member()
    desk.user(f"system:node:{node}")

    name = desk.submit(first := for_node(node), installer)
    kubelet = desk.holder(Cert(desk.issued(name), first.key))
    assert kubelet.identity() == (f"system:node:{node}", {"system:nodes"})
    assert conditions(desk.get(name))["Approved"]["reason"] == "AutoApproved"
    assert desk.group in desk.event(name, "AutoApproved")["message"]

    path = namespace.own("/api/v1/nodes", {"metadata": {"name": node}})
    renewed = desk.issued(desk.submit(second := for_node(node), kubelet))
    assert desk.holder(Cert(renewed, second.key)).identity() == kubelet.identity()

    for_neighbour = desk.submit(for_node(unique("node")), kubelet)
    assert "neither in the group" in desk.event(for_neighbour, "NotApproved")["message"]

    again, waiting = (desk.submit(for_node(node), installer) for _ in range(2))
    for claim in (again, waiting):
        assert f"kubectl certificate approve {claim}" in desk.event(claim, "NotApproved")["message"]
        assert desk.get(claim)["status"] == {}
    signer.reports(pending={"not_in_group": 1, "node_exists": 2})
    desk.issued(desk.approve(again))
    desk.cluster.delete(path)
    desk.issued(waiting)

    signer.shows("reloader_csr_issued_total", 4)
    signer.shows("reloader_csr_approved_total", 3)
    signer.shows("reloader_csr_pending", 1)
    assert len(desk.events(for_neighbour, "NotApproved")) == signer.printed(f"left {for_neighbour}") == 1


def test_signing_does_not_wait_for_an_event(desk, relay):
    relay.intercept = ignore_events
    signer = desk.start(server=relay.url, workers=1)

    desk.issued(desk.submit(for_node(unique("node")), desk.member()))

    until(lambda: any(seen.path.endswith("/events") for seen in relay.seen), "an Event")
    assert "dropped the Event" not in signer.output()


def test_with_no_approve_group_kubectl_decides(desk):
    signer = desk.start(approving=False, max_lifetime="2h", workers=1)
    member = desk.member()
    denied, approved = desk.submit(Ask(), member), desk.submit(Ask(seconds=3600), member)
    foreign = desk.approve(desk.submit(Ask(), signerName=f"{desk.signer_name}-other"))
    for name in (denied, approved):
        assert desk.event(name, "NotApproved")["type"] == "Normal"
    assert "RELOADER_APPROVE_GROUP is not set" in desk.cluster.kubectl("describe", "csr", denied).stdout

    desk.cluster.kubectl("certificate", "deny", denied)
    desk.cluster.kubectl("certificate", "approve", approved)

    leaf = desk.issued(approved)
    assert leaf.not_valid_after_utc - leaf.not_valid_before_utc == HOUR * 1.01
    assert list(conditions(desk.get(denied))) == ["Denied"]
    assert "certificate" not in desk.get(denied)["status"] | desk.get(foreign)["status"]
    signer.shows("reloader_csr_pending", 0)
    desk.cluster.delete(f"{CSRS}/{foreign}")
    signer.process.send_signal(signal.SIGTERM)
    assert signer.exit_status() == 0
    assert {record["level"] for record in signer.records()} == {"info"}


FITTING = {
    "node-client": for_node(unique("node")),
    "client": Ask("CN=agent-1,O=dev"),
    "serving": Ask("", [dns("a.apps.example.com"), ip("10.0.0.1")], SERVER),
}


@pytest.mark.parametrize("policy", OFF_POLICY)
def test_off_policy_requests_get_no_certificate_even_if_approved(desk, policy):
    signer = desk.start(policy, **ALLOWED[policy])
    member = desk.member()
    names = {intent: desk.submit(ask, member) for intent, ask, _ in OFF_POLICY[policy]}
    reasons = Counter(reason for *_, reason in OFF_POLICY[policy])

    for intent, name in names.items():
        assert "will be marked Failed" in desk.event(name, "NotApproved")["message"], intent
        assert desk.get(name)["status"] == {}, intent
    signer.reports(pending=reasons)

    for name in names.values():
        desk.approve(name)
    for intent, name in names.items():
        failure = desk.failed(name)
        assert failure["message"] in desk.event(name, "SignerValidationFailure")["message"], intent
        assert failure["reason"] == "SignerValidationFailure", intent

    assert desk.issued(desk.submit(FITTING[policy], member)).public_key() == FITTING[policy].key.public_key()
    assert not [intent for intent, name in names.items() if "certificate" in desk.get(name)["status"]]
    for reason, count in reasons.items():
        signer.shows("reloader_csr_failed_total", count, reason=reason)


@pytest.mark.kubernetes_from("1.28")
def test_a_client_renews_with_the_groups_that_it_has(desk):
    desk.start("client", **ALLOWED["client"], max_lifetime="5m")
    name = unique("agent")
    agent = desk.user(name, "dev")

    leaf = desk.issued(desk.submit(same := Ask(f"CN={name},O=dev", seconds=600), agent))
    greedy = desk.submit(Ask(f"CN={name},O=dev,O=ops"), agent)

    assert desk.holder(Cert(leaf, same.key)).identity() == (name, {"dev"})
    assert leaf.not_valid_after_utc - leaf.not_valid_before_utc == timedelta(seconds=303)
    assert "asks for 'ops', which it is not in" in desk.event(greedy, "NotApproved")["message"]
    assert desk.get(greedy)["status"] == {}


def test_two_replicas_issue_each_certificate_once_and_one_carries_on(desk):
    replicas = [desk.start(), desk.start()]
    member = desk.member()
    for replica in replicas:
        replica.wait_ready()

    names = [desk.submit(for_node(unique("node")), member) for _ in range(30)]
    serials = {name: f"{desk.issued(name).serial_number:x}" for name in names}

    def logged():
        return [(r["csr"], r["serial"]) for replica in replicas for r in replica.records() if "serial" in r]

    replicas[0].until(lambda: len(logged()) >= len(names), "each certificate was logged")
    assert sorted(logged()) == sorted(serials.items())

    def approved():
        return sum(each.shows("reloader_csr_approved_total", at_least(0)) for each in replicas)

    until(lambda: approved() >= len(names))
    assert approved() == len(names)
    assert {record["level"] for replica in replicas for record in replica.records()} == {"info"}

    replicas[0].kill()
    desk.issued(desk.submit(for_node(unique("node")), member))


def test_a_denial_that_comes_during_the_review_stands(desk, relay):
    name = desk.submit(for_node(unique("node")), desk.member())

    def deny_first(seen):
        if seen.path.endswith("/approval"):
            denial = {"status": {"conditions": [{"type": "Denied", "status": "True"}]}}
            desk.cluster.patch(f"{CSRS}/{name}/approval", denial)

    relay.intercept = deny_first
    signer = desk.start(server=relay.url, log_level="debug")

    assert signer.logged("changed first")["reason"] == "conflict"
    assert list(conditions(desk.get(name))) == ["Denied"]
    signer.shows("reloader_csr_approved_total", 0)


def test_requests_wait_out_an_expired_ca_and_the_next_one_serves_tls(desk, stack):
    now = datetime.now(UTC)
    certs.new_ca(end=now - HOUR).write(desk.ca_folder)
    signer = desk.start("serving", approving=False, allowed_names="127.0.0.1")
    name = desk.approve(desk.submit(ask := Ask("", [ip("127.0.0.1")], SERVER)))

    assert "the CA expired" in desk.event(name, "Delayed")["message"]
    signer.answers("/readyz", 503)
    signer.shows("reloader_ca_rejected", 1)

    root = certs.new_ca("root")
    intermediate = certs.new_ca("intermediate", issuer=root, end=now + HOUR)
    intermediate.write(desk.ca_folder)

    leaf = Cert(desk.issued(name), ask.key)
    assert chain(desk.get(name)) == [leaf.certificate, intermediate.certificate]
    expiry = intermediate.certificate.not_valid_after_utc
    assert leaf.certificate.not_valid_after_utc == expiry
    signer.wait_ready().shows("reloader_ca_expiration_timestamp_seconds", expiry.timestamp())
    status = signer.answers("/status", 200).data.decode()
    assert intermediate.key_pem.splitlines()[1].decode() not in signer.output() + status

    cert_file, key_file = leaf.write(desk.ca_folder, "server")
    cert_file.write_bytes(leaf.pem + intermediate.pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert_file, key_file)
    server = stack.enter_context(TlsServer(context))
    assert certs.served(server.port, certs.trusting(root)) == leaf.der


def test_a_node_that_cannot_be_looked_up_is_not_taken_for_absent(desk, namespace):
    signer = desk.start(without="nodes", sync_period="1s")
    name = desk.submit(for_node(unique("node")), desk.member())

    assert 'grant the verb "get" on "nodes"' in desk.event(name, "Delayed")["message"]
    assert desk.get(name)["status"] == {}
    signer.shows("reloader_csr_retries_total", at_least(1), reason="forbidden")

    namespace.grant(desk.account, [rule("", "nodes", "get")])
    desk.issued(name)


def test_a_request_that_keeps_failing_is_retried_and_holds_up_no_other(desk, relay):
    stuck = desk.approve(desk.submit(Ask()))
    relay.intercept = lambda seen: answer(500) if seen.path.endswith(f"{stuck}/status") else None
    signer = desk.start(approving=False, server=relay.url, workers=1)
    signer.logged("answered 500")

    desk.issued(desk.approve(desk.submit(Ask())))
    assert "certificate" not in desk.get(stuck)["status"]

    relay.intercept = lambda seen: None
    desk.issued(stuck)
    signer.shows("reloader_csr_queued", 0)

"""Never `ok` while calls fail, and never `broken` or exit 3 on a healthy cluster. The API server judges."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from reloader.survey.pod_proxy import PATH
from tests.harness.pods import address, names
from tests.harness.webhook import Load
from tests.root.pods.stand_in import PORT, SERVER, StandIn

pytestmark = pytest.mark.timeout(600)

POD_IP = {"name": "BIND", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


@pytest.fixture
def web(pods):
    return StandIn(pods)


def verdict(audited):
    status, found = audited
    return status, found["state"], found["reason"]


@contextmanager
def firewall(node, pod):
    """In the test node's own network, packets for the webhook's port go to a neighbour that is not there."""
    changes = [
        "neigh {} 10.244.0.250 lladdr 02:00:00:00:00:99 dev cni0",
        "route {} default via 10.244.0.250 dev cni0 table 100",
        f"rule {{}} to {address(pod)} ipproto tcp dport {PORT} lookup 100",
    ]
    for change in changes:
        node.sandbox.run("ip", *change.format("add").split())
    try:
        yield
    finally:
        for change in reversed(changes):
            node.sandbox.run("ip", *change.format("del").split())


def test_a_firewall_is_found_before_any_call_and_by_the_calls_alone(node, web, ca):
    (pod,) = web.install(ca)

    with firewall(node, pod):
        by_the_proxy = web.audit()
        web.until("failed calling")
        with Load(web.admit), Load(web.admit), Load(web.admit):
            by_the_counters = web.audit("--handshake-only")

    assert verdict(by_the_proxy) == verdict(by_the_counters) == (1, "broken", "calls_fail")
    assert by_the_proxy[1]["calls"]["failed"] == 0 and by_the_proxy[1]["endpoints"][0]["leaf"]
    assert all("firewall" in found["fix"] for _, found in (by_the_proxy, by_the_counters))
    web.until()
    assert verdict(web.audit()) == (0, "ok", None)


def test_a_webhook_that_denies_is_ok_and_gets_no_credential_until_its_path_goes(web, pods, ca):
    (pod,) = names(web.install(ca))
    web.until()

    with Load(lambda: web.admit("denied")):
        status, found = web.audit()

    assert (status, found["state"], found["endpoints"][0]["reached"]) == (0, "ok", True)
    log = pods.kubectl("logs", pod).stdout
    assert f"GET {PATH}" in log and "authorization" not in log.lower() and web.cluster.token not in log

    web.cluster.patch(
        web.path, [{"op": "add", "path": "/webhooks/0/clientConfig/service/path", "value": "/old"}]
    )
    web.until("could not find the requested resource")
    with Load(web.admit):
        audited = web.audit()
    assert (
        verdict(audited) == (1, "broken", "calls_fail") and "404 for the path /old" in audited[1]["message"]
    )


def test_rollouts_under_load_raise_no_alarm(web, pods, ca):
    web.install(ca, replicas=2)
    web.until()

    def roll_out():
        for _ in range(3):
            pods.kubectl("rollout", "restart", "deployment/web")
            pods.rolled_out("web")

    audits = []
    with Load(web.admit, pause=0.05) as load, ThreadPoolExecutor(1) as pool:
        rolling = pool.submit(roll_out)
        while not rolling.done():
            audits.append(web.audit())
        rolling.result()

    print(f"{len(audits)} audits; {len(load.failures)} of {load.count} admissions failed")
    assert [found for status, found in audits if status or found["state"] != "ok"] == []


def test_a_first_install_with_a_few_failed_calls_is_ok_once_a_call_is_answered(web, ca):
    web.namespace.put_secret("tls", ca.issue(web.host).files)
    web.register(ca.pem)
    for _ in range(5):
        web.until("no endpoints")
    web.deploy()
    web.wait_in_service(1)

    assert verdict(web.audit()) == (3, "unknown", "unanswered")
    web.follow_the_fix()

    status, found = web.audit()
    assert (status, found["state"]) == (0, "ok") and "since the API server started" in found["notes"][0]


def test_a_server_that_binds_only_its_pods_address_is_not_broken(web, ca):
    web.install(ca, env=[POD_IP])

    before_any_call = web.audit()
    web.until()

    assert verdict(before_any_call) == verdict(web.audit("--handshake-only")) == (0, "ok", None)


def test_a_server_that_binds_only_loopback_is_broken(web, ca):
    web.install(ca, env=[{"name": "BIND", "value": "127.0.0.1"}])

    audited = web.audit()

    web.until("connection refused")
    assert verdict(audited) == (1, "broken", "calls_fail") and "loopback" in audited[1]["fix"]


def test_a_mesh_that_hangs_up_on_the_api_server_is_not_ok(web, ca):
    """As a strict mesh does, it lets in only what comes from the pod's own loopback."""
    strict = "    def verify_request(self, _, peer):\n        return peer[0] == '127.0.0.1'\n\n"
    web.install(ca, source=SERVER.replace("    def handle_error", f"{strict}    def handle_error"))

    audited = web.audit()

    web.until("failed calling")
    assert verdict(audited) == (3, "unknown", "unreachable") and "mesh" in audited[1]["fix"]

"""Readiness follows trust, in real pods."""

import time

import pytest

from tests.harness import certs
from tests.harness.pods import OWN_SERVER, names

pytestmark = pytest.mark.timeout(600)

READS_ONCE = """
import ssl, sys
at_start = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
at_start.load_cert_chain(f"{sys.argv[1]}/tls.crt", f"{sys.argv[1]}/tls.key")
""" + OWN_SERVER["command"][-1].replace("watcher.context", "at_start")


def test_a_rollout_onto_an_untrusted_secret_stalls_while_the_old_pods_admit(namespace, pods, plain, ca):
    plain.install(ca)
    other = certs.new_ca("another CA")
    old = names(pods.of("webhook"))
    pods.until(lambda: plain.in_service() == old, "both replicas in the Service")
    deployment = f"/apis/apps/v1/namespaces/{namespace.name}/deployments/webhook"

    def started():
        new = (pod for pod in pods.of("webhook") if pod["metadata"]["name"] not in old)
        return names(
            pod for pod in new if any(s["ready"] for s in pod["status"].get("containerStatuses", []))
        )

    def stalled():
        conditions = pods.cluster.get(deployment)["status"]["conditions"]
        return "ProgressDeadlineExceeded" in {each["reason"] for each in conditions}

    with plain.admissions() as admissions:
        plain.rotate((leaf := plain.leaf(other)).files)
        pods.kubectl("rollout", "restart", "deploy/webhook")
        (new,) = pods.until(started, "the new pod's server to start")
        pods.cluster.patch(deployment, {"spec": {"progressDeadlineSeconds": 15}})
        pods.until(stalled, "the rollout to stall")
        admissions.more(20)

    print(f"{admissions.count} admissions")
    assert admissions.failures == []
    assert plain.in_service() == old
    assert names(pods.of("webhook")) == old | {new}
    assert f"the caBundle of {plain.REFERENCE} does not trust" in pods.event(new, "Warning", "TrustLost")
    for name in old:
        pods.event(name, "Warning", "LeafHeld")

    plain.trust(ca, other)
    assert not names(pods.rolled_out("webhook")) & old
    assert plain.served() == {leaf.pem}
    assert pods.restarts() == 0


def test_a_replica_that_is_stuck_on_a_dropped_ca_leaves_its_service(pods, plain, ca):
    plain.install(ca, replicas=1)
    plain.deploy("stuck", replicas=1, command=["python", "-c", READS_ONCE])
    (healthy,), (stuck,) = names(pods.of("webhook")), names(pods.rolled_out("stuck"))
    successor = certs.new_ca("the next CA")
    plain.trust(ca, successor)
    plain.rotate((leaf := plain.leaf(successor)).files)
    pods.until(lambda: plain.served() == {leaf.pem}, "the healthy replica to follow")
    cat = f"print(open('{OWN_SERVER['args'][0]}/tls.crt').read(), end='')"
    read = "exec", stuck, "-c", "cert-reloader", "--", "python", "-c", cat
    pods.until(lambda: pods.kubectl(*read).stdout.encode() == leaf.pem, "the stuck one's sidecar to publish")
    assert plain.served("stuck") != {leaf.pem}
    assert plain.in_service() == {healthy, stuck}  # Its old leaf still works.

    plain.trust(successor)
    dropped = time.monotonic()

    pods.until(lambda: plain.in_service() == {healthy}, "the stuck replica to leave")
    print(f"it left after {time.monotonic() - dropped:.1f} s")
    pods.event(stuck, "Warning", "TrustLost")
    with plain.admissions() as admissions:
        admissions.more(50)
    assert admissions.failures == []

    plain.trust(ca, successor)
    pods.until(lambda: plain.in_service() == {healthy, stuck}, "it to come back")
    assert pods.restarts() == 0


@pytest.mark.parametrize(
    "order",
    ["secret object cabundle", "object secret cabundle", "object cabundle secret", "stub secret cabundle"],
)
def test_a_first_install_works_in_any_order(pods, plain, ca, order):
    steps = {
        "secret": lambda: plain.rotate(plain.leaf(ca).files),
        "object": plain.register,
        "stub": lambda: plain.register(b"\n"),  # `caBundle: Cg==`, as many manifests have it.
        "cabundle": lambda: plain.trust(ca),
    }
    plain.deploy(replicas=1)
    pods.until(lambda: pods.all_logged("webhook", "no_match"), "the sidecar to find no Secret")

    has_secret = False
    for step in order.split():
        steps[step]()
        if has_secret := has_secret or step == "secret":
            # Before the next step, as for a caBundle whose writer waits for Ready pods.
            pods.rolled_out("webhook")

    plain.wait_in_force()
    assert pods.admit(owner="test") is None
    assert pods.restarts() == 0

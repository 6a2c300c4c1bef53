"""The audit of real replicas: by port-forward from outside, and from the chart's own pod."""

import json

import pytest

from tests.harness import certs
from tests.harness.pods import OWN_SERVER, names

pytestmark = pytest.mark.timeout(600)

#: It never reloads, and has no sidecar to take it out of its Service.
READS_ONCE = """
import ssl, sys
at_start = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
at_start.load_cert_chain(f"{sys.argv[1]}/tls.crt", f"{sys.argv[1]}/tls.key")
""" + OWN_SERVER["command"][-1].replace("watcher.context", "at_start")


def start(pods, name):
    server = OWN_SERVER | {
        "name": "server",
        "command": ["python", "-c", READS_ONCE],
        "volumeMounts": [{"name": "tls", "mountPath": OWN_SERVER["args"][0]}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    labels = {"app": "webhook", "deployment": name}
    pod = {"containers": [server], "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    path = f"/apis/apps/v1/namespaces/{pods.namespace.name}/deployments"
    pods.cluster.post(path, {"metadata": {"name": name}, "spec": spec})
    (started,) = names(pods.rolled_out(name))
    return started


def test_it_names_the_stale_replica_from_outside_and_from_inside(
    namespace, pods, plain, ca, release, reloader
):
    admin = namespace.kubeconfig(user={"token": pods.cluster.token})
    successor = certs.new_ca("the next CA")

    def outside(status, kubeconfig=admin):
        command = reloader("audit", "--json", plain.REFERENCE, KUBECONFIG=kubeconfig)
        assert command.exit_status() == status, command.output()
        return json.loads(command.output())["webhooks"][0]

    def inside():
        done = pods.kubectl(
            "exec", auditor, "--", "reloader", "audit", "--json", plain.REFERENCE, check=False
        )
        return json.loads(done.stdout)["webhooks"][0]

    def states(found):
        return {each["pod"].partition("/")[2]: each["state"] for each in found["endpoints"]}

    namespace.put_secret("tls", plain.leaf(ca).files)
    plain.register(ca.pem + successor.pem)
    stale = start(pods, "first")
    pods.until(lambda: plain.in_service() == {stale}, "the replica in the Service")
    assert outside(0)["state"] == "ok"

    namespace.put_secret("tls", plain.leaf(successor).files)
    assert outside(0)["reason"] == "serves_other"
    fresh = start(pods, "second")
    pods.until(lambda: plain.in_service() == {stale, fresh}, "both replicas in the Service")
    plain.trust(successor)
    installed = release({"audit": {"enabled": True, "env": {"RELOADER_SYNC_PERIOD": "2s"}}})
    (auditor,) = names(pods.rolled_out(installed.upgrade().named("audit")))

    pods.until(lambda: "unknown authority" in (pods.admit(owner="test") or ""), "an admission to fail")
    for found in (outside(1), inside()):
        assert states(found) == {stale: "broken", fresh: "ok"}
        assert found["message"].startswith(f"pod {stale} (1 of 2 replicas)") and "stale" in found["message"]
        assert found["reason"] == "untrusted"
    # The chart's account may not read the Secret, so it cannot know that to be the server's.
    assert (outside(1)["secret"], inside()["secret"]) == (f"{namespace.name}/tls", None)
    metrics = f"{namespace.path}/pods/{auditor}:9444/proxy/metrics"
    broken = 'reloader_audit_webhooks{state="broken"} 1.0'
    pods.until(lambda: broken in pods.cluster.get(metrics).decode(), "the audit to count it as broken")

    # The chart's account may not port-forward, so from outside it cannot tell.
    account = pods.cluster.get(f"{namespace.path}/pods/{auditor}")["spec"]["serviceAccountName"]
    blind = outside(3, namespace.kubeconfig(user={"token": namespace.token(account)}))
    assert blind["reason"] == "forbidden" and "pods/portforward" in blind["fix"]

    pods.cluster.patch(
        f"{namespace.path}/services/webhook", {"spec": {"ports": [{"port": 443, "targetPort": 1}]}}
    )
    pods.until(lambda: "connection refused" in (pods.admit(owner="test") or ""), "the port to change")
    for found in (outside(1), inside()):
        assert (found["state"], found["reason"]) == ("broken", "not_listening")

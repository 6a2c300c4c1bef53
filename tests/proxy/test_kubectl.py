"""Real kubectl, through the proxy, to the real API server."""

import json

import pytest

from tests.harness.certs import b64
from tests.harness.cluster import rule
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool
from tests.proxy.rig import Proxy, client_cert, configure, permit


@pytest.mark.parametrize("credential", ["token", "certificate"])
@pytest.mark.kubernetes_from("1.28")
def test_kubectl_acts_as_its_own_user(cluster, namespace, ca, tmp_path, stack, credential):
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    proxy = stack.enter_context(Proxy(namespace, client_ca_file=ca.write(tmp_path, "clients")[0]))
    if credential == "token":
        account = namespace.account([])
        user, group = f"system:serviceaccount:{namespace.name}:{account}", "system:serviceaccounts"
        login = {"token": namespace.token(account)}
    else:
        user, group = "ada", "importers"
        cert = client_cert(ca, user, group)
        login = {"client-certificate-data": b64(cert.pem), "client-key-data": b64(cert.key_pem)}
    permit(namespace, user, rule("", "configmaps", "get list watch create patch"))
    kubeconfig = proxy.wait_listening().kubeconfig(login)

    def kubectl(*arguments, **options):
        return cluster.kubectl(*arguments, kubeconfig=kubeconfig, **options)

    def apply(value):
        item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": value}}
        kubectl("apply", "-f", "-", input=json.dumps(item))

    seen = json.loads(kubectl("auth", "whoami", "-o", "json").stdout)["status"]["userInfo"]
    assert seen["username"] == user
    assert {group, "system:authenticated"} <= set(seen["groups"])

    apply("first")
    assert kubectl("get", "configmap", "a", "-o", "jsonpath={.data.k}").stdout == "first"

    command = [tool("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={cluster.folder}/cache"]
    watching = [*command, "get", "configmap", "a", "-w", "-o", "jsonpath={.data.k}"]
    with Daemon(watching, tmp_path / "watch.log") as watch:
        watch.until(lambda: "first" in watch.output(), "the watch began")
        apply("second")
        watch.until(lambda: "second" in watch.output(), "the watch saw the change")
    proxy.wait_metric("requests_in_flight", 0)

    # The proxy's own account may list nodes.
    assert f'User "{user}" cannot list resource "nodes"' in kubectl("get", "nodes", check=False).stderr
    refused = {"user": user, "verb": "GET", "path": "/api/v1/nodes", "status": 403}
    assert len(proxy.audited(**refused)) == 1
    assert "leave out --as" in kubectl("--as=admin", "get", "--raw", "/api", check=False).stderr

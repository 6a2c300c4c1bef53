"""Issuer, signer and proxy together: a certificate by CSR, and kubectl's streams to a real pod with it."""

import re

import pytest
import urllib3

from tests.harness.cluster import RBAC, rule, unique
from tests.harness.controlplane import Daemon
from tests.harness.pods import address
from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(900)

SIGNER_NAME = "example.com/people"
WEBSOCKET_SWITCHES = "KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"
VALUES = {
    "issuer": {
        "enabled": True,
        "definitions": {"people": {"signer": {"secret": "people-ca"}, "bundle": {"configMap": "people-ca"}}},
    },
    "signer": {
        "enabled": True,
        "signerName": SIGNER_NAME,
        "caSecret": "people-ca",
        "policy": "client",
        "allowedNames": ["ada"],
        "approveGroup": "system:masters",
    },
    "proxy": {"enabled": True, "replicas": 1, "clientCA": {"configMap": "people-ca", "key": "ca-bundle.crt"}},
}


def test_exec_logs_and_port_forward_pass_through_the_proxy(node, release, pods, reloader, stack, tmp_path):
    namespace, installed = pods.namespace, release(VALUES).upgrade()
    (target,) = (pod["metadata"]["name"] for pod in pods.rolled_out(installed.named("signer")))
    (proxy,) = pods.rolled_out(installed.named("proxy"))
    enroll = reloader(
        "enroll",
        "--once",
        KUBECONFIG=node.kubeconfig,
        signer_name=SIGNER_NAME,
        subject="CN=ada",
        cert_dir="ada",
    )
    assert enroll.exit_status() == 0, enroll.output()
    ca = pods.cluster.get(f"{namespace.path}/secrets/{installed.named('proxy')}-ca")["data"]["ca.crt"]
    kubeconfig = namespace.kubeconfig(
        user={"client-certificate": f"{tmp_path}/ada/tls.crt", "client-key": f"{tmp_path}/ada/tls.key"},
        server=f"https://{address(proxy)}:8444",
        tls_server_name="impersonation-proxy",
        certificate_authority_data=ca,
    )

    def ada(*arguments, **options):
        return pods.kubectl(*arguments, kubeconfig=kubeconfig, **options)

    def streaming(*arguments, environment):
        command = tool("kubectl"), f"--kubeconfig={kubeconfig}", *arguments
        log = tmp_path / f"{unique(arguments[0])}.log"
        return stack.enter_context(Daemon(command, log, env=environment))

    assert 'User "ada" cannot' in ada("exec", target, "--", "true", check=False).stderr
    allow(namespace, "ada", rule("", "pods pods/log pods/exec pods/portforward", "get create"))
    pods.until(lambda: ada("get", "pod", target, check=False).returncode == 0, "RBAC to take effect")

    for websockets in ("true", "false"):  # Without them, kubectl speaks SPDY.
        environment = {"HOME": str(tmp_path)} | dict.fromkeys(WEBSOCKET_SWITCHES, websockets)
        lines = "line\n" * 10_000
        echo = "python", "-c", "import sys; sys.stdout.write(sys.stdin.read()); sys.exit(3)"
        done = ada("exec", "-i", target, "--", *echo, input=lines, env=environment, check=False)
        assert (done.returncode, done.stdout == lines) == (3, True), done.stderr

        forward = streaming("port-forward", target, ":9444", environment=environment)
        local = forward.until(lambda it=forward: re.search(r"127\.0\.0\.1:\d+", it.output()), "it listened")[
            0
        ]
        forward.until(
            lambda url=f"http://{local}/metrics": (
                b"reloader_csr_issued_total 1.0" in urllib3.request("GET", url).data
            ),
            "the signer counted the certificate",
        )

    logs = streaming("logs", "-f", target, environment=environment)
    logs.until(logs.output, "it showed the log so far")
    ada(
        "exec",
        target,
        "--",
        "python",
        "-c",
        "print('written while followed', file=open('/proc/1/fd/1', 'w'))",
    )
    logs.until(lambda: "written while followed" in logs.output(), "it showed the new line")
    assert pods.restarts() == 0


def allow(namespace, user, *rules):
    base, metadata = f"{RBAC}/namespaces/{namespace.name}", {"name": user}
    namespace.cluster.post(f"{base}/roles", {"metadata": metadata, "rules": rules})
    binding = {"roleRef": {"kind": "Role"} | metadata, "subjects": [{"kind": "User"} | metadata]}
    namespace.cluster.post(f"{base}/rolebindings", {"metadata": metadata} | binding)

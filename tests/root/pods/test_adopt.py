"""A webhook as kube-webhook-certgen leaves it, with no sidecar, moves to the issuer by `reloader adopt`."""

import base64
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import yaml
from cryptography import x509

from tests.harness import certs
from tests.harness.cluster import ROOT, unique
from tests.harness.command import clean_environment
from tests.harness.helm import Manifests, containers
from tests.harness.pods import OWN_SERVER, address, names

pytestmark = pytest.mark.timeout(900)

SECRET = "webhook-admission"


def deploy_as_certgen(plain, pods):
    """Two replicas that mount `cert` and `key`, and close every connection."""
    namespace, end = pods.namespace, datetime.now(UTC) + timedelta(days=36500)
    ca = certs.new_ca(end=end)
    leaf = ca.issue("webhook", f"webhook.{namespace.name}.svc", end=end)
    namespace.put_secret(SECRET, {"ca": ca.pem, "cert": leaf.pem, "key": leaf.key_pem})
    plain.register(ca.pem)
    example = Manifests.parse((ROOT / "examples/sidecar.yaml").read_text())
    deployment, pod = example.one("Deployment"), example.pod()
    _, server = containers(pod).values()
    source = OWN_SERVER["command"][-1].replace("argv[1])", "argv[1], cert_name='cert', key_name='key')")
    server |= OWN_SERVER | {"command": ["python", "-c", source], "args": ["/certs"]}
    server["volumeMounts"] = [{"name": "certs", "mountPath": "/certs"}]
    pod["volumes"] = [{"name": "certs", "secret": {"secretName": SECRET}}]
    del pod["initContainers"], pod["serviceAccountName"]
    deployment["metadata"]["namespace"], deployment["spec"]["replicas"] = namespace.name, 2
    Manifests([deployment]).apply(pods.cluster)
    replicas = pods.rolled_out("webhook")
    plain.wait_in_force()
    return replicas


def test_the_takeover_and_two_ca_changes_fail_no_admission(node, plain, pods, release):
    namespace, replicas = pods.namespace, deploy_as_certgen(plain, pods)

    def reloader(*arguments):
        command = sys.executable, "-m", "reloader", *arguments, f"--kubeconfig={node.kubeconfig}"
        done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def stored():
        return base64.b64decode(pods.cluster.get(f"{namespace.path}/secrets/{SECRET}")["data"]["cert"])

    def has_followed(pod):
        # Any change to a pod makes the kubelet refresh its volumes now.
        pods.kubectl("annotate", "pod", pod["metadata"]["name"], "--overwrite", f"nudge={unique('n')}")
        return ssl.get_server_certificate((address(pod), 9443)).encode() == stored()

    def through(change):
        """The replicas follow one by one, with admissions before, between and after."""
        old = stored()
        change()
        pods.until(lambda: stored() != old, "a new leaf")
        for pod in replicas:
            admissions.more(30)
            pods.until(partial(has_followed, pod), "a replica to follow")
        admissions.more(30)
        return x509.load_pem_x509_certificate(stored()).issuer

    with plain.admissions() as admissions:
        values = yaml.safe_load(reloader("adopt", plain.REFERENCE, "--values"))
        signer = next(iter(values["issuer"]["definitions"].values()))["signer"]["secret"]
        values["issuer"]["env"] = {"RELOADER_SETTLE": "3s"}
        signers = {through(release(values).upgrade)}
        signers |= {through(lambda: reloader("rotate", signer, "-n", namespace.name)) for _ in range(2)}

    print(f"{len(admissions.failures)} of {admissions.count} admissions failed")
    assert admissions.failures == []
    assert len(signers) == 3
    assert names(pods.of("webhook")) == names(replicas)
    assert pods.restarts() == 0

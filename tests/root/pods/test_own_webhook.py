"""The two documented ways to put the sidecar beside a user's server."""

import json
import ssl

import pytest

from tests.harness.cluster import ROOT, Refused
from tests.harness.helm import Manifests, Release, containers, documented_chart, restrict
from tests.harness.pods import IMAGE, OWN_SERVER, address

pytestmark = pytest.mark.timeout(600)

ANOTHER_USER = {"runAsUser": 1000, "runAsGroup": 1000}


def test_a_users_chart_installs_past_its_own_fail_closed_webhook(namespace, pods, tmp_path):
    chart = documented_chart(tmp_path)
    deployment = chart / "templates/deployment.yaml"
    fields = "\n          ".join(f"{key}: {json.dumps(value)}" for key, value in OWN_SERVER.items())
    text = deployment.read_text().replace("image: your-webhook:1.0", fields)
    deployment.write_text(
        text.replace("{allowPrivilege", "{runAsUser: 1000, runAsGroup: 1000, allowPrivilege")
    )

    def elsewhere(**labels):
        secret = {"metadata": {"name": "trial", "labels": labels}}
        try:
            pods.cluster.post("/api/v1/namespaces/default/secrets?dryRun=All", secret)
        except Refused as error:
            return str(error)
        return "allowed"

    with Release(namespace, {"reloader": {"image": IMAGE}}, chart) as release:
        pods.rolled_out(release.upgrade().name)

        pods.until(lambda: "add an owner label" in elsewhere(), lambda: f"a denial: {elsewhere()}")
        assert elsewhere(owner="test") == "allowed"
        assert pods.restarts() == 0
    pods.until(lambda: elsewhere() == "allowed", "the webhook to be out of the next test's way")


def test_the_plain_yaml_holds_the_server_back_until_there_is_a_pair_and_then_follows(namespace, pods, ca):
    text = (ROOT / "examples/sidecar.yaml").read_text()
    manifests = Manifests.parse(text.replace("namespace: policy", f"namespace: {namespace.name}"))
    sidecar, server = containers(manifests.pod()).values()
    sidecar["image"] = OWN_SERVER["image"]
    server |= OWN_SERVER | {"securityContext": server["securityContext"] | ANOTHER_USER}
    restrict(namespace)
    manifests.apply(pods.cluster)

    def rotate(files):
        namespace.rotate(files, "webhook-server", **{"manager-identity": "reloader"})

    def each_logged(text):
        names = [pod["metadata"]["name"] for pod in pods.of("webhook")]
        logs = (pods.kubectl("logs", name, "-c", "cert-reloader", check=False).stdout for name in names)
        return len(names) == 2 and all(text in log for log in logs)

    def served():
        return {ssl.get_server_certificate((address(pod), 9443)).encode() for pod in pods.of("webhook")}

    pods.until(lambda: each_logged("no_match"), "the sidecars to find no Secret")
    assert all("waiting" in pod["status"]["containerStatuses"][0]["state"] for pod in pods.of("webhook"))

    rotate((first := ca.issue()).files)
    pods.rolled_out("webhook")
    assert served() == {first.pem}

    rotate(ca.issue().files | {"tls.key": first.key_pem})
    pods.until(lambda: each_logged("key_mismatch"), "the sidecars to reject the Secret")
    assert served() == {first.pem}

    rotate((second := ca.issue()).files)
    pods.until(lambda: served() == {second.pem}, "both replicas to serve the new leaf")
    doctor = pods.kubectl(
        "exec", "deploy/webhook", "-c", "cert-reloader", "--", "reloader", "doctor", "--json", check=False
    )
    states = {each["state"] for each in json.loads(doctor.stdout)["links"] if each["link"] != "cabundle"}
    assert states == {"ok"}, doctor.stdout  # This test registers no webhook, so there is no caBundle.
    assert pods.restarts() == 0

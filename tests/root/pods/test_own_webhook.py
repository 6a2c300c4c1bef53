"""The two documented ways to put the sidecar beside a user's server."""

import json

import pytest

from tests.harness.cluster import Refused
from tests.harness.helm import Release, documented_chart
from tests.harness.pods import IMAGE, OWN_SERVER

pytestmark = pytest.mark.timeout(600)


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


def test_the_plain_yaml_holds_the_server_back_until_there_is_a_pair_and_then_follows(pods, plain, ca):
    plain.deploy()

    pods.until(lambda: len(pods.of("webhook")) == 2, "both pods")
    pods.until(lambda: pods.all_logged("webhook", "no_match"), "the sidecars to find no Secret")
    assert all("waiting" in pod["status"]["containerStatuses"][0]["state"] for pod in pods.of("webhook"))

    plain.rotate((first := ca.issue()).files)
    pods.rolled_out("webhook")
    assert plain.served() == {first.pem}

    plain.rotate(ca.issue().files | {"tls.key": first.key_pem})
    pods.until(lambda: pods.all_logged("webhook", "key_mismatch"), "the sidecars to reject the Secret")
    assert plain.served() == {first.pem}

    plain.rotate((second := ca.issue()).files)
    pods.until(lambda: plain.served() == {second.pem}, "both replicas to serve the new leaf")
    doctor = pods.kubectl(
        "exec", "deploy/webhook", "-c", "cert-reloader", "--", "reloader", "doctor", "--json", check=False
    )
    states = {each["state"] for each in json.loads(doctor.stdout)["links"] if each["link"] != "cabundle"}
    assert states == {"ok"}, doctor.stdout  # This test registers no webhook, so there is no caBundle.
    assert pods.restarts() == 0

"""The FastAPI example, from its own manifest."""

import subprocess
import sys

import pytest
import yaml

from tests.embedded.rig import EXAMPLES, Secrets, none_failed
from tests.harness import images
from tests.harness.cluster import ROOT
from tests.harness.webhook import Load

pytestmark = pytest.mark.timeout(600)


def test_the_fastapi_example_starts_from_nothing_and_fails_no_admission_in_a_rollout_and_a_ca_change(
    example_files, namespace, pods, stack
):
    text = (
        (EXAMPLES / "webhook.yaml").read_text().replace("namespace: policy", f"namespace: {namespace.name}")
    )
    documents = list(yaml.safe_load_all(text))
    pod = next(each for each in documents if each["kind"] == "Deployment")["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "app", "hostPath": {"path": str(example_files)}}]
    pod["containers"][0] |= {
        "image": f"{images.REPOSITORY}:{images.TAG}",
        "volumeMounts": [{"name": "app", "mountPath": "/app", "readOnly": True}],
        "workingDir": "/app",
    }
    manifest = yaml.safe_dump_all(documents)
    pods.kubectl("apply", "-f", "-", input=manifest)
    stack.callback(pods.kubectl, "delete", "--wait=false", "-f", "-", input=manifest)

    pods.rolled_out("policy")
    pods.until(lambda: "add an owner label" in (pods.admit() or ""), lambda: f"a denial: {pods.admit()}")
    secrets = Secrets(namespace)
    with Load(lambda: pods.admit(owner="test"), pause=0.05) as admissions:
        first = secrets.issued()
        secrets.request_rotation()
        pods.kubectl("rollout", "restart", "deployment/policy")
        pods.rolled_out("policy")
        pods.until(lambda: secrets.certificate("policy-tls-ca") != first, "the new CA to settle")
        secrets.issued(after=first)
        for each in pods.of("policy"):
            logs = "logs", each["metadata"]["name"]
            leaf = str(secrets.leaf())
            pods.until(lambda logs=logs, leaf=leaf: leaf in pods.kubectl(*logs).stdout, "the new leaf")
        admissions.more(20)

    none_failed(admissions)
    assert pods.restarts() == 0


@pytest.fixture
def example_files(tmp_path):
    """What the user's image adds to ours. It comes first, since pip has no way out of the node's network."""
    folder = tmp_path / "app"
    for_the_image = "--python-version=3.11", "--only-binary=:all:", f"--constraint={ROOT}/constraints.txt"
    pip = sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}", *for_the_image
    subprocess.run([*pip, "fastapi", "uvicorn"], check=True)
    (folder / "webhook.py").write_text((EXAMPLES / "webhook.py").read_text())
    return folder

"""The manual's tutorials and install commands, pasted into a shell as they stand."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import debian, images
from tests.harness.cluster import ROOT
from tests.harness.helm import CHART
from tests.harness.manual import as_one_session, snippets
from tests.harness.pods import PATIENCE
from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(900)


def commands(page, heading):
    return snippets(ROOT / "docs" / page, "sh", under=heading)


@pytest.fixture
def shell(node, cluster, tmp_path):
    """In a folder with the chart and the examples, on a node that has the image under the manual's name."""
    naming = commands("deploying.md", "Build the image")[0].splitlines()[0]
    pushed = debian.run("sh", "-c", f'{naming}; printf %s "$image"', cwd=ROOT)
    built = f"{images.REPOSITORY}:{images.TAG}"
    node.sandbox.run("ctr", "-n", "k8s.io", "images", "tag", "--force", built, pushed)
    (tmp_path / "helm").symlink_to(CHART)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (programs := tmp_path / "bin").mkdir()
    for name in ("helm", "kubectl"):
        (programs / name).symlink_to(tool(name))
    environment = {
        "HOME": tmp_path,
        "KUBECONFIG": node.kubeconfig,
        "PATH": f"{programs}:{debian.SYSTEM_PATH}",
    }

    def run(script):
        bash = "bash", "-e", "-o", "pipefail", "-c", script
        done = subprocess.run(bash, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_sidecars_tutorial(shell, stack):
    undo = "helm uninstall demo -n demo --ignore-not-found; kubectl delete namespace demo --ignore-not-found"
    stack.callback(shell, undo)

    shell(as_one_session(ROOT / "docs/sidecar.md", "Try it", PATIENCE))


def test_the_librarys_tutorial_on_a_laptop(shell, stack):
    """test_embedded.py deploys the manifest that runs it in a cluster."""
    installed = f"export PATH={Path(sys.executable).parent}:$PATH PYTHONPATH={ROOT}\n"
    stack.callback(shell, "kubectl delete -f examples/embedded/laptop.yaml --ignore-not-found")

    shell(installed + as_one_session(ROOT / "docs/python.md", "Try it", PATIENCE))

    assert "policy-dev" not in shell("kubectl get secrets")


def test_the_example_without_helm(shell, stack):
    (without,) = commands("deploying.md", "Without Helm")
    stack.callback(shell, "kubectl delete namespace demo --ignore-not-found")
    stack.callback(shell, "kubectl delete -f demo.yaml --ignore-not-found")
    shell(without)
    waited = shell(f"kubectl -n demo wait deployment --all --for condition=Available --timeout {PATIENCE}s")
    assert waited.count("condition met") == 2


def test_the_audit(shell, stack):
    (script,) = commands("audit.md", "Run it all the time")
    stack.callback(shell, "helm uninstall audit -n audit; kubectl delete namespace audit")

    assert "the first audit is done" in shell(script)


def test_the_proxy(shell, stack, ca, tmp_path):
    install, connect = commands("client-certificates.md", "The proxy")
    ca.write(tmp_path, "ca")
    ca.issue(cn="agent-1", usages=()).write(tmp_path)
    stack.callback(shell, "helm uninstall proxy -n proxy; kubectl delete namespace proxy")

    shell(install)
    # This node has no load balancer.
    pod = shell("kubectl -n proxy get pods -o jsonpath='{.items[0].status.podIP}'")
    said = shell(
        connect.replace("https://ADDRESS", f"https://{pod}:8444 --tls-server-name impersonation-proxy")
    )

    assert "agent-1" in said

"""Each way to add the sidecar, as it stands, with nothing set but the Secret. They run side by side."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack

import pytest
import yaml

from tests.harness import certs, tools
from tests.harness.cluster import ROOT, Namespace
from tests.harness.helm import Manifests, containers, documented_chart, render
from tests.harness.manual import README, snippets
from tests.harness.plain import ANOTHER_USER, PlainWebhook
from tests.harness.pods import IMAGE, OWN_SERVER, Pods, names
from tests.harness.prometheus import Prometheus

pytestmark = pytest.mark.timeout(900)

CERT_MANAGER = {"cert-manager.io/certificate-name": "webhook"}


def bare_webhook(pod):
    """An account and two replicas, as a user has them before the sidecar."""
    labels = {"app": "webhook"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "webhook"}},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "webhook"}, "spec": spec},
    ]


def the_readme(namespace, _folder):
    (pod,) = snippets(README, "yaml")
    (script,) = snippets(README, "sh", under="Add the sidecar")
    for line in script.replace("\\\n", "").replace("policy", namespace.name).splitlines():
        namespace.cluster.kubectl(*shlex.split(line)[1:])
    return Manifests(bare_webhook(yaml.safe_load(pod)))


def the_manifest(namespace, _folder):
    return Manifests.parse((ROOT / "examples/sidecar.yaml").read_text().replace("policy", namespace.name))


def the_chart(namespace, folder):
    chart = documented_chart(folder)
    for name in ("values.yaml", "templates/webhook.yaml"):
        (chart / name).unlink()
    values = {
        "reloader": {"image": IMAGE, "sidecar": {"serviceAccount": "webhook", "secret": "webhook-server"}}
    }
    return render(values, chart=chart, name="webhook", namespace=namespace.name)


def the_component(namespace, folder):
    """Under a namePrefix, on a server that mounted its Secret."""
    pod = yaml.safe_load(snippets(README, "yaml")[0])
    del pod["initContainers"]
    pod["volumes"] = [{"name": "certs", "secret": {"secretName": "webhook-server"}}]
    pod["securityContext"]["supplementalGroups"] = [7]
    (base := folder / "your-webhook").mkdir()
    (base / "webhook.yaml").write_text(yaml.safe_dump_all(bare_webhook(pod)))
    (base / "kustomization.yaml").write_text("namePrefix: fleet-\nresources: [webhook.yaml]\n")
    overlay = shutil.copytree(ROOT / "examples/kustomize", folder / "overlay") / "kustomization.yaml"
    overlay.write_text(overlay.read_text().replace("namespace: policy", f"namespace: {namespace.name}"))
    manifests = Manifests.parse(namespace.cluster.kubectl("kustomize", str(overlay.parent)).stdout)
    assert manifests.pod()["securityContext"]["supplementalGroups"] == [7, 65532]
    return manifests


class Install:
    def __init__(self, way, cluster, folder, stack):
        (folder := folder / way.__name__).mkdir()
        self.namespace = Namespace(cluster, folder)
        self.pods = Pods(self.namespace)
        stack.callback(self.pods.close)
        stack.callback(self.namespace.close)
        self.plain = PlainWebhook(self.pods, self.namespace.name)
        manifests = way(self.namespace, folder)
        sidecar, server = containers(manifests.pod()).values()
        sidecar["image"] = OWN_SERVER["image"]
        server |= OWN_SERVER | {"securityContext": server["securityContext"] | ANOTHER_USER}
        self.deployment = manifests.one("Deployment")["metadata"]["name"]
        self.account = f"system:serviceaccount:{self.namespace.name}:{manifests.pod()['serviceAccountName']}"
        manifests.apply(cluster, f"--namespace={self.namespace.name}")

    def may_read(self, secret):
        return not self.pods.kubectl(
            "auth", "can-i", "list", f"secret/{secret}", "--as", self.account, check=False
        ).returncode

    def write(self, ca):
        leaf = self.plain.leaf(ca)
        data = {key: certs.b64(value) for key, value in leaf.files.items()}
        metadata = {"name": "webhook-server", "annotations": CERT_MANAGER}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        self.pods.kubectl("apply", "--server-side", "--filename=-", input=json.dumps(secret))
        return leaf

    def fail_a_start(self):
        """Stop a sidecar that has no Secret, as its startupProbe does in the end, and return its pod."""
        pods = self.pods
        pods.until(lambda: pods.all_logged(self.deployment, "no_match"), "the sidecars to find no Secret")
        pod = min(names(pods.of(self.deployment)))
        pods.kubectl(
            "exec", pod, "-c", "cert-reloader", "--", "python", "-c", "import os; os.kill(1, 15)", check=False
        )
        return pod


@pytest.fixture(scope="module")
def program():
    """Fetched before the test enters the node's network."""
    return tools.tool("prometheus")


def test_each_explains_a_failed_start_is_scraped_and_fails_no_admission(
    program, node, cluster, stack, tmp_path
):
    ways = the_readme, the_manifest, the_chart, the_component
    installs = [Install(way, cluster, tmp_path, stack) for way in ways]
    here = f'namespace=~"{"|".join(each.namespace.name for each in installs)}"'
    rules = yaml.safe_load((ROOT / "helm/files/alerts.yaml").read_text())
    prometheus = stack.enter_context(Prometheus(program, tmp_path, node.kubeconfig, rules))
    old, new = certs.new_ca("old"), certs.new_ca("new")

    prometheus.finds(f"count(ALERTS{{alertname='ReloaderNoPair', severity='critical', {here}}}) == 4")
    for each in installs:
        assert (each.may_read("webhook-server"), each.may_read("webhook-ca")) == (True, False)
        pod, cause = (
            each.fail_a_start(),
            re.compile(r"Message: +no usable pair .* there are no secrets.*\s+Exit Code: +1"),
        )
        each.pods.until(
            lambda e=each, p=pod, c=cause: c.search(e.pods.kubectl("describe", "pod", p).stdout), "the cause"
        )
        assert "there are no secrets" in each.pods.event(pod, "Warning", "SecretMissing")
        each.plain.register(old.pem)
        each.write(old)
    for each in installs:
        each.pods.rolled_out(each.deployment)
        each.plain.wait_in_force()
    prometheus.finds(f"sum(reloader_trusted{{{here}}}) == 8 and sum(reloader_served_matches{{{here}}}) == 8")
    prometheus.finds(f"count(reloader_build_info{{{here}}}) == 8 and absent(ALERTS{{{here}}})")

    with ExitStack() as running:
        loads = [running.enter_context(each.plain.admissions()) for each in installs]
        leaves = [each.write(new) for each in installs]
        prometheus.finds(f"min_over_time(sum(reloader_held{{{here}}})[20s:2s]) == 8")
        for each in installs:
            each.plain.trust(old, new)
        for each, leaf in zip(installs, leaves, strict=True):
            each.pods.until(
                lambda e=each, pem=leaf.pem: e.plain.served(e.deployment) == {pem}, "the new leaf"
            )
            each.plain.trust(new)
        for load in loads:
            load.more(20)

    print([load.count for load in loads], "admissions")
    assert [load.failures for load in loads] == [[]] * 4
    prometheus.finds(f"sum(reloader_trusted{{{here}}}) == 8 and absent(ALERTS{{{here}}})")
    assert [each.pods.restarts() for each in installs] == [1] * 4

"""The chart, through the real helm; and the user's chart that docs/deploying.md shows."""

import json
import os
import re
import subprocess
import tempfile

import yaml

from tests.harness.cluster import ROOT, unique
from tests.harness.tools import tool

CHART = ROOT / "helm"


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Run helm with none of the user's settings, and return its output."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [tool("helm"), *map(str, arguments), *([] if values is None else ["--values=-"])],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


class Manifests(list):
    @classmethod
    def parse(cls, text):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return cls(each for each in yaml.load_all(text, loader) if each)

    def of(self, *kinds):
        return [each for each in self if each["kind"] in kinds]

    def one(self, kind, suffix=""):
        (found,) = (each for each in self.of(kind) if each["metadata"]["name"].endswith(suffix))
        return found

    def pod(self, suffix=""):
        return self.one("Deployment", suffix)["spec"]["template"]["spec"]

    def pods(self):
        deployed = [each["spec"]["template"]["spec"] for each in self.of("Deployment")]
        return deployed + [each["spec"] for each in self.of("Pod")]

    def apply(self, cluster, *flags):
        return cluster.kubectl("apply", "--filename=-", *flags, input=yaml.safe_dump_all(self))


def containers(pod):
    return {each["name"]: each for each in [*pod.get("initContainers", []), *pod["containers"]]}


def variables(container):
    """As the kubelet passes them on."""
    return {each["name"]: each["value"].replace("$$", "$") for each in container.get("env", [])}


def render(values, *flags, chart=CHART, name="demo", namespace="policy"):
    return Manifests.parse(helm("template", name, chart, f"--namespace={namespace}", *flags, values=values))


class Release:
    """A release in a test's namespace, which from now on admits only `restricted` pods."""

    def __init__(self, namespace, values, chart=CHART):
        self.namespace, self.cluster = namespace, namespace.cluster
        self.name, self.values, self._chart = unique("release"), values, chart
        self._kubeconfig = self.cluster.write_kubeconfig(namespace.folder / unique("admin"))
        self._kubeconfig.chmod(0o600)
        restrict(namespace)

    def helm(self, command, *arguments, **options):
        words = command, self.name, *arguments, f"--namespace={self.namespace.name}"
        return helm(*words, kubeconfig=self._kubeconfig, **options)

    def upgrade(self, *flags, values=None):
        """Install or upgrade, with these values and no earlier ones."""
        self.values = values or self.values
        self.notes = self.helm("upgrade", self._chart, "--install", *flags, values=self.values)
        return self

    def render(self, *flags):
        return render(self.values, *flags, chart=self._chart, name=self.name, namespace=self.namespace.name)

    def named(self, component):
        return f"{self.name}-webhook-cert-reloader-{component}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.helm("uninstall", "--ignore-not-found", "--no-hooks")


def restrict(namespace):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace.cluster.patch(namespace.path, {"metadata": {"labels": level}})


def documented_files():
    """The YAML blocks of docs/deploying.md that start with their file's name."""
    return dict(
        re.findall(r"```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    )


def documented_chart(folder):
    """Write the user's chart beside a link to this checkout, and follow the page's steps."""
    chart = folder / "policy"
    (chart / "templates").mkdir(parents=True)
    (folder / "webhook-cert-reloader").symlink_to(ROOT)
    for name, text in documented_files().items():
        (chart / name).write_text(text)
    helm("dependency", "update", chart)
    return chart

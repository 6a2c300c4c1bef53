"""The image that the Dockerfile builds."""

import json
import re
import tarfile

import pytest

from tests.harness import images
from tests.harness.cluster import ROOT

pytestmark = pytest.mark.timeout(600)

INVENTORY = """
import importlib.metadata, importlib.util, json, os, pathlib, sys
sources = list(pathlib.Path(sys.prefix).rglob("*.py"))
print(json.dumps({
    "user": os.getuid(),
    "packages": {each.name: each.version for each in importlib.metadata.distributions()},
    "compiled": [os.path.exists(importlib.util.cache_from_source(each)) for each in sources],
}))
"""


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_it_runs_the_sidecar_by_default(image):
    with tarfile.open(image) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]

    assert (config["Entrypoint"], config["Cmd"]) == (["reloader"], ["run"])


def test_it_is_not_root_and_holds_only_pinned_compiled_packages(pods):
    pods.until(lambda: pods.cluster.get(f"{pods.namespace.path}/serviceaccounts/default"), "an account")
    image = f"--image={images.REPOSITORY}:{images.TAG}"
    pods.kubectl("run", "inventory", image, "--restart=Never", "--command", "--", "python", "-c", INVENTORY)
    pods.until(lambda: pods.all()[0]["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")

    found = json.loads(pods.kubectl("logs", "inventory").stdout)

    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    installed = {(canonical(name), version) for name, version in found["packages"].items()}
    unpinned = installed - {(canonical(name), version) for name, version in pins}
    assert [name for name, _ in unpinned] == ["webhook-cert-reloader"]
    assert not {"pip", "setuptools", "pytest"} & found["packages"].keys()
    assert set(found["compiled"]) == {True}
    assert found["user"] == 65532

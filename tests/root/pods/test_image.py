"""The image that the Dockerfile builds."""

import json
import re
import tarfile

import pytest

from tests.harness import images
from tests.harness.cluster import ROOT

pytestmark = pytest.mark.timeout(600)

INVENTORY = """
import importlib.metadata, importlib.util, json, os, pathlib, pkgutil, socket, ssl, subprocess, sys, traceback
import kubernetes_asyncio.client, python_socks.async_.asyncio, reloader.cli
for module in pkgutil.walk_packages(reloader.__path__, "reloader."):
    if module.name not in ("reloader.__main__", "reloader.embedded.kopf"):
        importlib.import_module(module.name)
try:
    reloader.runtime.settings.Address.parse(None)
except AttributeError:
    ours = traceback.format_exc()
commands = [[name, "--help"] for name in reloader.cli.COMMANDS]
helps = [subprocess.check_output(["reloader", *words], text=True) for words in commands]
roots = sys.prefix, os.path.dirname(os.__file__)
sources = [source for root in roots for source in pathlib.Path(root).rglob("*.py")]
uncompiled = [source for source in sources if not os.path.exists(importlib.util.cache_from_source(source))]
print(json.dumps({
    "user": [os.getuid(), os.getgid()],
    "packages": {each.name: each.version for each in importlib.metadata.distributions()},
    "summaries": [text.split("\\n\\n")[1] for text in helps],
    "demo": subprocess.check_output(["reloader", "demo"], text=True),
    "traceback": ours,
    "uncompiled": list(map(str, uncompiled)),
    "public CAs": ssl.create_default_context().cert_store_stats()["x509_ca"],
    "localhost": socket.gethostbyname("localhost"),
}))
"""


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_it_runs_the_sidecar_by_default(image):
    with tarfile.open(image) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]

    assert (config["Entrypoint"], config["Cmd"]) == (["reloader"], ["run"])


def test_it_is_small_and_has_no_shell_and_no_package_manager(image):
    with tarfile.open(image) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        (layer,) = manifest["Layers"]
        with tarfile.open(fileobj=archive.extractfile(layer)) as unpacked:
            files = unpacked.getmembers()

    programs = {file.name for file in files if re.search("(^|/)s?bin/", file.name) and file.mode & 0o111}
    assert [name for name in programs if not name.startswith(("opt/reloader/", "usr/bin/python3"))] == []
    assert [file.name for file in files if re.search(r"/(ensure)?pip(/|[\d.]*$)", file.name)] == []
    assert sum(file.size for file in files) < 70 * 2**20


def test_it_is_not_root_and_its_pinned_compiled_packages_work(pods):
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
    assert found["uncompiled"] == []
    assert found["public CAs"] > 100
    assert found["localhost"] == "127.0.0.1"
    assert found["user"] == [65532, 65532]
    assert not [summary for summary in found["summaries"] if summary.startswith("Options:")]
    assert found["demo"].endswith(" requests, 0 failed\n")
    assert re.search(r'settings.py", line \d+, in parse\n +found = re.fullmatch', found["traceback"])

"""`make release` against a registry on loopback, and then what a user does with what it pushed.

With ARCHITECTURES="amd64 arm64" it builds both, which needs qemu-user-static.
"""

import base64
import json
import os
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.harness import debian, images
from tests.harness.cluster import ROOT
from tests.harness.helm import containers
from tests.harness.manual import snippets
from tests.harness.registry import Registry
from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(900)

NAME = "webhook-cert-reloader"
VERSION = version(NAME)
ARCHITECTURES = os.environ.get("ARCHITECTURES", "").split() or [images.native()]


@dataclass
class Published:
    registry: Registry
    #: It has dist/ and cosign.pub.
    folder: Path
    #: The image, with its tag and digest.
    image: str


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """It comes before `cluster`, since pip has no way out of the node's network."""
    registry, folder = Registry(tmp_path_factory.mktemp("registry")), tmp_path_factory.mktemp("release")
    with registry.running(), images.workshop() as shop:
        shop.environment |= {"SSL_CERT_FILE": str(registry.trusted), "COSIGN_PASSWORD": ""}
        debian.run(tool("cosign"), "generate-key-pair", cwd=folder, env=shop.environment)
        base, index = f"{registry.host}/base:stand-in", shop.buildah("manifest", "create", "bases")
        for architecture in ARCHITECTURES:
            shop.buildah("manifest", "add", index, f"containers-storage:{shop.base(architecture)}")
        shop.buildah("manifest", "push", "--all", "--rm", index, f"docker://{base}")
        settings = {
            "VENV": sys.prefix,
            "REGISTRY": f"{registry.host}/team",
            "ARCHITECTURES": " ".join(ARCHITECTURES),
            "BASE_IMAGE": base,
            "COSIGN_KEY": folder / "cosign.key",
            "DIST": folder / "dist",
        }
        words = (f"{name}={value}" for name, value in settings.items())
        make = "make", "--silent", f"--assume-old={sys.prefix}/.dev"  # We are running in that venv.
        said = debian.run(*make, "release", *words, cwd=ROOT, env=shop.environment)
    return Published(registry, folder, image=said.splitlines()[-1].split()[1])


@pytest.fixture
def shell(published, node, cluster, stack):
    """A user's, in the node's network. Nothing but the registry and the cluster can be reached from there."""
    registry = stack.enter_context(published.registry.running())
    node.trust_registry(registry.host, registry.ca.pem)
    programs = [str(Path(tool(name)).parent) for name in ("cosign", "helm", "kubectl")]
    environment = {
        "HOME": str(published.folder),
        "KUBECONFIG": str(node.kubeconfig),
        "PATH": ":".join([*programs, debian.SYSTEM_PATH]),
        "SSL_CERT_FILE": str(registry.trusted),
    }

    def run(script):
        script = script.replace("registry.example.com", registry.host).replace("VERSION", VERSION)
        return debian.run("bash", "-eo", "pipefail", "-c", script, cwd=published.folder, env=environment)

    return run


def documented(word):
    (script,) = (each for each in snippets(ROOT / "docs/deploying.md", "sh") if word in each)
    return script


def test_the_image_the_chart_and_the_files_verify_with_the_key_and_no_other(shell):
    script = documented("--key cosign.pub")

    assert f"{NAME.replace('-', '_')}-{VERSION}-py3-none-any.whl: OK" in shell(script)

    shell("COSIGN_PASSWORD= cosign generate-key-pair --output-key-prefix another")
    verifications = [line for line in script.replace("\\\n", "").splitlines() if line.startswith("cosign")]
    assert len(verifications) == 3
    for line in verifications:
        with pytest.raises(AssertionError, match="signature"):
            shell(line.replace("cosign.pub", "another.pub"))


def test_each_platform_has_a_signed_sbom_with_python_and_debian_packages(shell, published):
    repository = f"{published.registry.host}/team/{NAME}"
    index = published.registry.index(f"team/{NAME}", VERSION)

    assert [entry["platform"]["architecture"] for entry in index["manifests"]] == ARCHITECTURES
    for entry in index["manifests"]:
        image, key = f"{repository}@{entry['digest']}", "--key cosign.pub --insecure-ignore-tlog"
        shell(f"cosign verify {key} {image}")
        envelope = json.loads(shell(f"cosign verify-attestation {key} --type spdxjson {image}"))
        sbom = json.loads(base64.b64decode(envelope["payload"]))["predicate"]
        packages = {package["name"]: package.get("versionInfo") for package in sbom["packages"]}
        assert packages[NAME] == VERSION
        assert packages.keys() >= {"cryptography", "kubernetes-asyncio", "libc6", "libssl3"}
        assert not packages.keys() & {"pip", "apt", "dpkg", "bash", "dash"}


def test_the_chart_installs_from_the_registry_and_pulls_its_image_by_digest(shell, published, pods, stack):
    namespace = f"-n {pods.namespace.name}"
    stack.callback(shell, f"helm uninstall demo {namespace} --ignore-not-found")

    assert "add an owner label" in shell(documented("helm install").replace("-n demo", namespace))

    pulled = {container["image"] for pod in pods.all() for container in containers(pod["spec"]).values()}
    assert pulled == {published.image}
    assert f":{VERSION}@sha256:" in published.image

"""Build images as archives, with no Docker engine and no registry."""

import hashlib
import os
import re
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import debian
from tests.harness.cluster import ROOT
from tests.harness.releases import LATEST, check_out
from tests.harness.tools import CACHE

REPOSITORY, TAG = "localhost/webhook-cert-reloader", "test"
PAUSE = "localhost/pause:test"
SUITE = "bookworm"
#: Where the stand-in base has this machine's CAs, which pip may need to reach its index.
_PIP_CERT = "/etc/pip-ca.crt"


def product():
    """The Dockerfile, built from the tree as it is now."""
    return _build(ROOT, TAG)


def released():
    """The latest release's Dockerfile, with its commit for a tag."""
    with tempfile.TemporaryDirectory() as folder:
        return _build(check_out(LATEST, Path(folder)), LATEST)


def _build(tree, tag):
    """The last build of each tag is kept until its sources change."""
    with workshop() as shop:
        context = _snapshot(tree, shop.folder / "context")
        archive = CACHE / "images" / f"product-{tag}-{_digest(context)}.tar"
        if not archive.exists():
            base = "--pull-never", f"--build-arg=BASE_IMAGE={shop.base(native())}"
            shop.buildah("build", *base, "--tag=localhost/product", context)
            built = shop.folder / "image.tar"
            shop.buildah("push", "localhost/product", f"docker-archive:{built}:{REPOSITORY}:{tag}")
            for stale in archive.parent.glob(f"product-{tag}-*.tar"):
                stale.unlink()
            built.rename(archive)
    return archive


def pause():
    """The container that holds a pod's namespaces."""
    archive = CACHE / "images/pause.tar"
    if not archive.exists():
        with workshop() as shop:
            box = shop.buildah("from", "scratch")
            shop.buildah("copy", box, debian.program("busybox", "busybox-static"), "/sleep")
            shop.buildah("config", '--entrypoint=["/sleep", "365d"]', box)
            shop.buildah("commit", box, f"docker-archive:{shop.folder}/image.tar:{PAUSE}")
            (shop.folder / "image.tar").rename(archive)
    return archive


def native():
    return debian.run("dpkg", "--print-architecture").strip()


class Workshop:
    """A scratch folder, and a buildah whose store is in it."""

    def __init__(self, folder):
        self.folder = folder
        store = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
        (config := folder / "storage.conf").write_text(store)
        self.environment = debian.system_environment() | {
            "BUILDAH_ISOLATION": "chroot",
            "CONTAINERS_STORAGE_CONF": str(config),
        }

    def buildah(self, *words):
        return debian.run("buildah", *words, env=self.environment).strip()

    def base(self, architecture):
        """A least Debian with Python, which stands in for the Dockerfile's default base."""
        box, name = self.buildah("from", "scratch"), f"localhost/base:{architecture}"
        self.buildah("add", box, _base_file_system(architecture), "/")
        self.buildah("copy", box, machine_cas(), _PIP_CERT)
        variables = f"--env=PATH={debian.SYSTEM_PATH}", f"--env=PIP_CERT={_PIP_CERT}"
        self.buildah("config", f"--arch={architecture}", *variables, box)
        self.buildah("commit", "--rm", box, name)
        return name


@contextmanager
def workshop():
    debian.install("buildah")
    (CACHE / "images").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE / "images") as scratch:
        yield Workshop(Path(scratch))


def machine_cas():
    return Path(os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile).resolve()


def _base_file_system(architecture):
    archive = CACHE / "images" / f"debian-{SUITE}-{architecture}.tar"
    if not archive.exists():
        debian.install("debootstrap", "debian-archive-keyring")
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            root, packages = Path(scratch, "root"), "--include=python3,python3-venv,ca-certificates"
            options = "--variant=minbase", f"--arch={architecture}", packages
            # In a mount namespace of its own, a failed run leaves nothing mounted below the scratch folder.
            bootstrap = "unshare", "--mount", "debootstrap", *options, SUITE, root
            debian.run(*bootstrap, env=debian.system_environment())
            unused = "dev/*", "var/cache/apt", "var/lib/apt", "usr/share/locale"
            excluded = [f"--exclude=./{path}" for path in unused]
            debian.run("tar", "--create", f"--file={scratch}/base.tar", *excluded, "-C", root, ".")
            Path(scratch, "base.tar").rename(archive)
    return archive


def _snapshot(tree, context):
    """What .dockerignore lets into a build."""
    let_in = re.findall("^!(.+)", (tree / ".dockerignore").read_text(), re.MULTILINE)
    for name in ("Dockerfile", ".dockerignore", *let_in):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        if (tree / name).is_dir():
            shutil.copytree(tree / name, context / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(tree / name, context / name)
    return context


def _digest(context):
    digest = hashlib.sha256()
    for path in sorted(each for each in context.rglob("*") if each.is_file()):
        digest.update(b"%s\0%s\0" % (bytes(path.relative_to(context)), path.read_bytes()))
    return digest.hexdigest()[:16]

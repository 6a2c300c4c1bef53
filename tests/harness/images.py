"""Build images as archives, with no Docker engine and no registry."""

import hashlib
import os
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import debian
from tests.harness.cluster import ROOT
from tests.harness.tools import CACHE

REPOSITORY, TAG = "localhost/webhook-cert-reloader", "test"
PAUSE = "localhost/pause:test"
SUITE = "bookworm"
_CONTEXT = "Dockerfile", ".dockerignore", "constraints.txt", "pyproject.toml", "README.md", "LICENSE"


def product():
    """The Dockerfile, built from the tree as it is now. The last build is kept until its sources change."""
    with _workshop() as (folder, buildah):
        context = _snapshot(folder / "context")
        archive = CACHE / "images" / f"product-{_digest(context)}.tar"
        if not archive.exists():
            box = buildah("from", "scratch")
            buildah("add", box, _base_file_system(), "/")
            buildah("config", f"--env=PATH={debian.SYSTEM_PATH}", box)
            buildah("commit", "--rm", box, "localhost/base")
            # Only the build sees this machine's CAs, which pip may need to reach its index.
            trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
            mounts = [f"--volume={trusted}:/etc/ssl/certs/ca-certificates.crt:ro"] if trusted else []
            base = "--pull-never", "--build-arg=BASE_IMAGE=localhost/base"
            buildah("bud", *base, *mounts, "--tag=localhost/product", context)
            buildah("push", "localhost/product", f"docker-archive:{folder}/image.tar:{REPOSITORY}:{TAG}")
            for stale in archive.parent.glob("product-*.tar"):
                stale.unlink()
            (folder / "image.tar").rename(archive)
    return archive


def pause():
    """The container that holds a pod's namespaces."""
    archive = CACHE / "images/pause.tar"
    if not archive.exists():
        with _workshop() as (folder, buildah):
            box = buildah("from", "scratch")
            buildah("copy", box, debian.program("busybox", "busybox-static"), "/sleep")
            buildah("config", '--entrypoint=["/sleep", "365d"]', box)
            buildah("commit", box, f"docker-archive:{folder}/image.tar:{PAUSE}")
            (folder / "image.tar").rename(archive)
    return archive


def _base_file_system():
    """A least Debian with Python, which stands in for the Dockerfile's default base."""
    archive = CACHE / "images" / f"debian-{SUITE}.tar"
    if not archive.exists():
        debian.install("debootstrap", "debian-archive-keyring")
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            root, packages = Path(scratch, "root"), "--include=python3,python3-venv,ca-certificates"
            # In a mount namespace of its own, a failed run leaves nothing mounted below the scratch folder.
            bootstrap = "unshare", "--mount", "debootstrap", "--variant=minbase", packages, SUITE, root
            debian.run(*bootstrap, env=debian.system_environment())
            unused = "dev/*", "var/cache/apt", "var/lib/apt", "usr/share/doc", "usr/share/locale"
            excluded = [f"--exclude=./{path}" for path in unused]
            debian.run("tar", "--create", f"--file={scratch}/base.tar", *excluded, "-C", root, ".")
            Path(scratch, "base.tar").rename(archive)
    return archive


@contextmanager
def _workshop():
    """A scratch folder, and a buildah whose store is in it."""
    debian.install("buildah")
    (CACHE / "images").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE / "images") as scratch:
        store = "--storage-driver=vfs", f"--root={scratch}/store", f"--runroot={scratch}/run"
        environment = debian.system_environment() | {"BUILDAH_ISOLATION": "chroot"}
        yield Path(scratch), lambda *words: debian.run("buildah", *store, *words, env=environment).strip()


def _snapshot(context):
    shutil.copytree(ROOT / "reloader", context / "reloader", ignore=shutil.ignore_patterns("__pycache__"))
    for name in _CONTEXT:
        shutil.copy(ROOT / name, context)
    return context


def _digest(context):
    digest = hashlib.sha256()
    for path in sorted(each for each in context.rglob("*") if each.is_file()):
        digest.update(b"%s\0%s\0" % (bytes(path.relative_to(context)), path.read_bytes()))
    return digest.hexdigest()[:16]

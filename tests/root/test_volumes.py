"""Faults of the shared volume that take root to stage: other users, a full disk, a read-only mount."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from reloader.certdir import CertDir, Layout
from reloader.pki.pair import read_pair
from tests.harness.waiting import at_least, containing

SIDECAR, SERVER, STRANGER, FS_GROUP = 61001, 61002, 61003, 62000


@pytest.fixture
def volume():
    """A small memory-backed emptyDir, as the kubelet prepares it for a pod with an fsGroup."""
    with tempfile.TemporaryDirectory() as path:
        options = f"size=256k,mode=2777,gid={FS_GROUP}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)
        yield Path(path)
        subprocess.run(["umount", "--lazy", path], check=True)


def can_read(path, user, groups):
    done = subprocess.run(["cat", path], user=user, group=user, extra_groups=groups, capture_output=True)
    return done.returncode == 0


def publish_as_the_sidecar(directory, pair):
    if (child := os.fork()) == 0:
        try:
            os.setgroups([FS_GROUP])
            os.setgid(SIDECAR)
            os.setuid(SIDECAR)
            os.umask(0o077)
            with directory.locked():
                directory.publish(pair)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("layout", Layout)
def test_the_server_can_read_after_every_rotation_and_others_cannot(volume, ca, layout):
    directory = CertDir(volume / "name", layout=layout)
    for _ in range(3):
        publish_as_the_sidecar(directory, read_pair(ca.issue().files))

        assert can_read(directory.path / "tls.key", SERVER, [FS_GROUP])
        assert not can_read(directory.path / "tls.key", STRANGER, [])


def fill(volume):
    with suppress(OSError), (volume / "ballast").open("wb", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass
    return (volume / "ballast").unlink


def make_read_only(volume):
    subprocess.run(["mount", "-o", "remount,ro", volume], check=True)
    return lambda: subprocess.run(["mount", "-o", "remount,rw", volume], check=True)


@pytest.mark.parametrize(("spoil", "cause"), [(fill, "No space left"), (make_read_only, "Read-only")])
def test_a_disk_that_refuses_keeps_the_old_pair_until_it_is_mended(
    volume, namespace, sidecar, ca, spoil, cause
):
    namespace.rotate((old := ca.issue()).files)
    running = sidecar(cert_dir=volume).wait_ready()
    mend = spoil(volume)

    namespace.rotate((new := ca.issue()).files)

    running.shows("reloader_publish_errors_total", at_least(3))
    running.reports("names", "webhook", message=containing(cause))
    assert CertDir(volume).read().parts() == old.files
    assert len(list(volume.glob("..2*"))) == 1
    running.answers("/readyz", 200)
    mend()
    running.publishes(new)

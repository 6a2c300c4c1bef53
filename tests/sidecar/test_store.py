"""A publish leaves the event loop only where it could have to wait, and failed ones do not pile up."""

import errno
import os
import tempfile
import threading
from pathlib import Path

import pytest

from reloader.certdir import CertDir
from reloader.errors import ReloaderError
from reloader.files import is_in_memory
from reloader.pki.pair import read_pair
from reloader.sidecar.store import DirectoryStore


class Noted(CertDir):
    def publish(self, pair, **options):
        super().publish(pair, **options)
        (self.path / "thread").write_text(threading.current_thread().name)


async def is_published_on_the_loop(path, ca):
    directory, pair = Noted(path), read_pair(ca.issue().files)
    await DirectoryStore(directory).publish(pair)
    assert directory.read() == pair
    return (path / "thread").read_text() == threading.current_thread().name


async def test_memory_is_written_at_once_and_anything_else_in_a_thread(ca):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert await is_published_on_the_loop(Path(folder), ca)
        assert not await is_published_on_the_loop(Path(folder, "not-there-yet"), ca)
    assert not is_in_memory(Path("/proc"))


async def test_publishes_that_keep_failing_at_the_flip_pile_nothing_up(tmp_path, ca, monkeypatch):
    def no_inode_left(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store, good = DirectoryStore(CertDir(tmp_path)), read_pair(ca.issue().files)
    await store.publish(good)
    monkeypatch.setattr(os, "symlink", no_inode_left)

    for _ in range(5):
        with pytest.raises(ReloaderError, match="No space left"):
            await store.publish(read_pair(ca.issue().files))

    assert len(list(tmp_path.glob("..2*"))) <= 3
    assert store.directory.read() == good

"""A publish leaves the event loop only where it could have to wait."""

import tempfile
import threading
from pathlib import Path

from reloader.certdir import CertDir
from reloader.files import is_in_memory
from reloader.pki.pair import read_pair
from reloader.sidecar.store import DirectoryStore


class Noted(CertDir):
    def publish(self, pair):
        super().publish(pair)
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

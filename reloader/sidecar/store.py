"""Where a controller publishes: a cert directory, or the context of a server in the same process."""

import asyncio
from typing import Protocol

from reloader.certdir import CertDir
from reloader.errors import CertificateError
from reloader.pki.pair import Pair, read_pair


class PairStore(Protocol):
    """Holds the published pair. Its `str` names it in the log and in `/status`."""

    #: What it held at the latest `read` or `publish`.
    pair: Pair | None
    #: Whether that was in the very form that `publish` gives it.
    is_intact: bool

    async def read(self) -> None: ...

    async def publish(self, pair: Pair) -> None:
        """Replace the pair, or raise ReloaderError."""


class DirectoryStore:
    """Uses the directory from a thread, since a disk may hang and the health endpoints must not."""

    def __init__(self, directory: CertDir) -> None:
        self.pair: Pair | None = None
        self.is_intact = False
        self._directory = directory

    async def read(self) -> None:
        self.pair, self.is_intact = await asyncio.to_thread(self._read)

    async def publish(self, pair: Pair) -> None:
        await asyncio.to_thread(self._directory.publish, pair)
        self.pair, self.is_intact = pair, True

    def _read(self) -> tuple[Pair | None, bool]:
        names, pair = self._directory.names, self.pair
        try:
            files = self._directory.read_files()
            if pair is None or files != pair.parts(names):
                pair = read_pair(files, names)
        except CertificateError:
            return None, False
        return pair, files == pair.parts(names) and self._directory.is_tidy(pair)

    def __str__(self) -> str:
        return str(self._directory.path)

"""Where a controller publishes: a cert directory, or the context of a server in the same process."""

from typing import Protocol

from aiofiles.base import wrap as in_thread

from reloader.certdir import CertDir
from reloader.errors import CertificateError
from reloader.pki.pair import Pair, read_pair


class Store(Protocol):
    """Its `str` names it in the log and in `/status`."""

    async def read(self, known: Pair | None) -> tuple[Pair | None, bool]:
        """The pair that it holds, and whether that is as `publish` left it. `known` spares a parse."""

    async def publish(self, pair: Pair) -> None:
        """Raises ReloaderError."""


class DirectoryStore:
    def __init__(self, directory: CertDir) -> None:
        self.directory = directory

    async def read(self, known: Pair | None) -> tuple[Pair | None, bool]:
        pair, intact = await in_thread(self._read)(known)
        return pair, intact

    async def publish(self, pair: Pair) -> None:
        await in_thread(self.directory.publish)(pair)

    def _read(self, known: Pair | None) -> tuple[Pair | None, bool]:
        names = self.directory.names
        try:
            files = self.directory.read_files()
            pair = known if known and files == known.parts(names) else read_pair(files, names)
        except CertificateError:
            return None, False
        return pair, files == pair.parts(names) and self.directory.is_tidy(pair)

    def __str__(self) -> str:
        return str(self.directory.path)

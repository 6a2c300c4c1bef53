"""Load the config file, which may be the chart's values, and notice when it is edited."""

import asyncio
from datetime import timedelta
from pathlib import Path

from reloader.errors import ConfigError, ReloaderError
from reloader.files import Contents, Followed, read_file_or_pipe
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import MAX_BYTES, load_document, read_config
from reloader.issuer.config.values import issuer_part, read_values

CONFIG_POLL_SECONDS = 1.0


class ConfigFile:
    def __init__(self, path: Path, namespace: str, settle: timedelta | None, identity: str) -> None:
        self._path, self._namespace, self._settle, self._identity = path, namespace, settle, identity
        self._file = Followed([str(self._path)], self._read, self._parse)
        self._loaded: tuple[Definition, ...] | ReloaderError | None = None

    async def load(self) -> tuple[Definition, ...]:
        """Read the file as it is now. Raises ConfigError."""
        self._loaded = found = await asyncio.to_thread(self._file.read)
        if isinstance(found, ReloaderError):
            raise ConfigError.of(found.fault)
        return found

    async def edited(self) -> None:
        """Wait for new contents that two reads agree on, so that half a write is not taken for an edit."""
        before = found = self._loaded
        while found is self._loaded or found is not before:
            await asyncio.sleep(CONFIG_POLL_SECONDS if found is self._loaded else CONFIG_POLL_SECONDS / 5)
            before, found = found, await asyncio.to_thread(self._file.read)

    def _read(self) -> Contents:
        try:
            return {self._path.name: read_file_or_pipe(self._path, MAX_BYTES)}
        except OSError as error:
            raise ConfigError(
                f"cannot read {self._path}: {error.strerror}", "check RELOADER_CONFIG"
            ) from error

    def _parse(self, contents: Contents) -> tuple[Definition, ...]:
        try:
            document = load_document(contents[self._path.name])
            if issuer := issuer_part(document):
                return read_values(issuer, self._namespace, self._settle, self._identity)
            return read_config(document, self._namespace, self._settle)
        except ConfigError as error:
            raise ConfigError.of(error.fault.about(str(self._path))) from None

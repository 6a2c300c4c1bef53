"""Load the config file, and notice when it is edited."""

import asyncio
from contextlib import suppress
from pathlib import Path

from reloader.errors import ConfigError
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import MAX_BYTES, parse_config
from reloader.issuer.settings import Settings

CONFIG_POLL_SECONDS = 1.0


class ConfigFile:
    def __init__(self, settings: Settings, default_namespace: str) -> None:
        self._path, self._settle = settings.config, settings.settle
        self._namespace = settings.namespace or default_namespace
        self._text: bytes | None = None

    async def load(self) -> tuple[Definition, ...]:
        """Raises ConfigError."""
        self._text = None
        self._text = await asyncio.to_thread(_read_file, self._path)
        try:
            return await asyncio.to_thread(parse_config, self._text, self._namespace, self._settle)
        except ConfigError as error:
            raise ConfigError(f"{self._path}: {error.cause}", error.remedy) from None

    async def edited(self) -> None:
        """Wait for new contents that two reads agree on, so that half a write is not taken for an edit."""
        before = text = self._text
        while text == self._text or text != before:
            await asyncio.sleep(CONFIG_POLL_SECONDS if text == self._text else CONFIG_POLL_SECONDS / 5)
            before, text = text, None
            with suppress(ConfigError):
                text = await asyncio.to_thread(_read_file, self._path)


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", "check RELOADER_CONFIG") from error

"""Checks of the platform. A feature makes them when it starts, so that the other features still work."""

import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from reloader.errors import ConfigError

try:
    import fcntl  # noqa: F401
    import resource  # noqa: F401
except ImportError:
    #: False on Windows, which also has no fork, process groups or signal masks.
    IS_POSIX = False
else:
    IS_POSIX = True


@cache
def own_version() -> str:
    try:
        return version("webhook-cert-reloader")
    except PackageNotFoundError:  # It runs from a checkout.
        return "unknown"


def require_posix(feature: str) -> None:
    if not IS_POSIX:
        raise ConfigError(f"{feature} does not run on Windows", "use Linux, macOS, WSL or the image")


def require_aiohttp(feature: str, *, least: str, below: str) -> None:
    """Refuse a feature that uses aiohttp's internals, unless it is tested with the installed version."""
    installed = version("aiohttp")
    if not _numbers(least) <= _numbers(installed) < _numbers(below):
        raise ConfigError(
            f"{feature} depends on aiohttp's internals, and does not know those of aiohttp {installed}",
            f"install 'aiohttp>={least},<{below}', or use the image",
        )


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]

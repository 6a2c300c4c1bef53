"""Checks of the platform. A feature makes them when it starts, so that the other features still work."""

import re

from reloader.errors import ConfigError

try:
    import fcntl  # noqa: F401
    import resource  # noqa: F401
except ImportError:
    #: False on Windows, which also has no fork, process groups or signal masks.
    IS_POSIX = False
else:
    IS_POSIX = True


def own_version() -> str:
    try:
        from reloader._version import VERSION
    except ImportError:  # A build writes that file, so this is a checkout that was never installed.
        return "unknown"
    return VERSION


def require_posix(feature: str) -> None:
    if not IS_POSIX:
        raise ConfigError(f"{feature} does not run on Windows", "use Linux, macOS, WSL or the image")


def require_aiohttp(feature: str, *, least: str, below: str) -> None:
    """Refuse a feature that uses aiohttp's internals, unless it is tested with the installed version."""
    from importlib.metadata import version

    installed = version("aiohttp")
    if not _numbers(least) <= _numbers(installed) < _numbers(below):
        raise ConfigError(
            f"{feature} depends on aiohttp's internals, and does not know those of aiohttp {installed}",
            f"install 'aiohttp>={least},<{below}', or use the image",
        )


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]

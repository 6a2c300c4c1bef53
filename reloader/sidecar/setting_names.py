"""The name of a setting, as the person who reads a message has written it."""

from collections.abc import Mapping
from contextvars import ContextVar

#: A caller whose settings do not come from variables sets their names here, for the tasks that it starts.
NAMES: ContextVar[Mapping[str, str]] = ContextVar("setting_names")


def setting(field: str) -> str:
    """Return the name of a field of `Settings`, such as `RELOADER_TRUST` for `trust`."""
    return NAMES.get({}).get(field, f"RELOADER_{field.upper()}")

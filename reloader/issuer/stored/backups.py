"""The backups of what the issuer has replaced. They are stored in the same object, under keys of their own.

A backup holds the values that one write replaced, and an object has at most two. The first, as in
`replaced.tls.key`, is never overwritten. The last is whatever another writer most recently put there since.

The functions that change backups return the changed keys alone, and an empty value removes its key.
"""

from collections.abc import Callable, Mapping

FIRST, LAST = "replaced.", "replaced-last."

#: The API server limits the sum of a Secret's or ConfigMap's values, and the name of a key.
MAX_BYTES, MAX_NAME = 1024 * 1024, 253
#: Backups leave this much free, for a new pair and the CAs of later rotations.
ROOM = 64 * 1024

Values = Mapping[str, bytes]


def without_backups(data: Values) -> dict[str, bytes]:
    return {name: value for name, value in data.items() if not name.startswith((FIRST, LAST))}


def read_backup(data: Values, prefix: str) -> dict[str, bytes]:
    """Return one backup, by the names that its values had."""
    return {name.removeprefix(prefix): value for name, value in data.items() if name.startswith(prefix)}


def read_backups(data: Values) -> list[dict[str, bytes]]:
    """Return the backups that exist, the latest first."""
    return [values for prefix in (LAST, FIRST) if (values := read_backup(data, prefix))]


def write_backup(data: Values, prefix: str, values: Values) -> dict[str, bytes] | None:
    """Make `values` the first or the last backup. Return None if the object has no room for that."""
    changes = {name: b"" for name in data if name.startswith(prefix)}
    changes |= {prefix + name: value for name, value in values.items()}
    after = {**data, **changes}
    fits = sum(map(len, after.values())) + ROOM <= MAX_BYTES and all(len(name) <= MAX_NAME for name in after)
    return changes if fits else None


def remove_backups(data: Values, only_if: Callable[[Values], bool] = lambda _: True) -> dict[str, bytes]:
    prefixes = tuple(prefix for prefix in (FIRST, LAST) if only_if(read_backup(data, prefix)))
    return {name: b"" for name in data if name.startswith(prefixes)}

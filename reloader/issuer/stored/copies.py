"""The copies of what the issuer has replaced. They lie in the same object, under keys of their own.

A *set* is the values that one write replaced. The first set is never overwritten. The last set is whatever
another writer most recently put there since.
"""

from collections.abc import Callable, Mapping

FIRST, LAST = "replaced.", "replaced-last."

#: The API server's limits: on the sum of a Secret's or ConfigMap's values, and on the name of a key.
MAX_BYTES, MAX_NAME = 1024 * 1024, 253
#: What copies leave free, for a new pair and the CAs of later rotations.
ROOM = 64 * 1024

Values = Mapping[str, bytes]


def is_copy(name: str) -> bool:
    return name.startswith((FIRST, LAST))


def without_copies(data: Values) -> dict[str, bytes]:
    return {name: value for name, value in data.items() if not is_copy(name)}


def read(data: Values, prefix: str) -> dict[str, bytes]:
    """One set, by the names that its values had."""
    return {name.removeprefix(prefix): value for name, value in data.items() if name.startswith(prefix)}


def latest_first(data: Values) -> list[dict[str, bytes]]:
    return [values for prefix in (LAST, FIRST) if (values := read(data, prefix))]


def storing(data: Values, prefix: str, values: Values) -> dict[str, bytes]:
    """The changes that make these values one of the two sets. An empty value removes its key."""
    earlier = {name: b"" for name in data if name.startswith(prefix)}
    return earlier | {prefix + name: value for name, value in values.items()}


def removal(data: Values) -> dict[str, bytes]:
    """The changes that remove every copy."""
    return {name: b"" for name in data if is_copy(name)}


def spent(data: Values, is_back: Callable[[Values], bool]) -> dict[str, bytes]:
    """The changes that remove each set whose values are back in place."""
    prefixes = tuple(prefix for prefix in (FIRST, LAST) if is_back(read(data, prefix)))
    return {name: b"" for name in data if name.startswith(prefixes)}


def fit(data: Values) -> bool:
    """Whether the API server would store an object with these values, with room to spare."""
    return sum(map(len, data.values())) + ROOM <= MAX_BYTES and all(len(name) <= MAX_NAME for name in data)

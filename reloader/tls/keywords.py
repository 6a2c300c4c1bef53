"""Check the keywords of the library. A bad one is a ValueError that names it."""

import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from reloader.durations import LONGEST, parse_duration, parse_interval
from reloader.errors import InvalidValue
from reloader.pki.pair import PartNames, data_key

Duration = float | timedelta | str
Names = str | Iterable[str]

_T = TypeVar("_T")


def seconds(keyword: str, value: Duration) -> float:
    """Read a duration as the commands do, so `6M` is refused for a lifetime and is minutes for a wait."""
    if isinstance(value, str):
        value = text(keyword, value, parse_duration if keyword.endswith("lifetime") else parse_interval)
    found = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(found, int | float) or math.isnan(found):
        raise ValueError(
            f"{keyword}: {value!r} is not a duration; give seconds, a timedelta, or text like '5m'"
        )
    return found


def duration(keyword: str, value: Duration) -> timedelta:
    if (found := seconds(keyword, value)) < 0:
        raise ValueError(f"{keyword}: {value!r} is negative; give seconds from 0 up, or a timedelta")
    return timedelta(seconds=min(found, LONGEST.total_seconds()))


def text(keyword: str, value: object, parse: Callable[[str], _T]) -> _T:
    """Parse a string, and turn the InvalidValue of `parse` into an error that names the keyword."""
    if not isinstance(value, str):
        raise ValueError(f"{keyword}: {value!r} is not a string; if it comes from a variable, is that set?")
    try:
        return parse(value)
    except InvalidValue as error:
        raise ValueError(f"{keyword}: {error}") from None


def each_of(keyword: str, values: Names, parse: Callable[[str], _T]) -> tuple[_T, ...]:
    """Parse each item, and drop repeats. A lone string counts as one item."""
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    items = [values] if is_one else values
    return tuple(dict.fromkeys(text(keyword, item, parse) for item in items))


def part_names(cert_name: str, key_name: str, ca: str | None = None) -> PartNames:
    """Check the names for a watcher that only reads, so one name may serve for both parts."""
    return PartNames(text("cert_name", cert_name, data_key), text("key_name", key_name, data_key), ca)

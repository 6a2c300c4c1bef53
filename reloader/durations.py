"""Durations as Go reads and writes them, plus days and bare seconds."""

import re
from datetime import timedelta
from decimal import Decimal

from reloader.errors import InvalidValue

LONGEST = timedelta(days=100 * 365)

_MICROSECONDS = {
    "ns": Decimal("0.001"),
    "us": Decimal(1),
    "\u03bcs": Decimal(1),
    "ms": Decimal(1_000),
    "s": Decimal(1_000_000),
    "m": Decimal(60_000_000),
    "h": Decimal(3_600_000_000),
    "d": Decimal(86_400_000_000),
}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_TERM = rf"({_NUMBER})\s*({'|'.join(_MICROSECONDS)})\s*"
#: A capital M is minutes beyond doubt only after another unit (`1H30M`), or before seconds (`5M30S`).
_MAYBE_MONTHS = re.compile(rf"\+?({_NUMBER})\s*M(?![0-9.\s]*[sS])")


def parse_duration(text: str) -> timedelta:
    """Read a lifetime. It refuses `6M`, by which someone could mean months. Raises InvalidValue."""
    if months := _MAYBE_MONTHS.match(text.strip()[:64]):
        raise InvalidValue(
            f"{text[:64]!r} could mean months or minutes",
            f"write {Decimal(months[1]) * 30:f}d for months, or {months[1]}m for minutes",
        )
    return parse_interval(text)


def parse_interval(text: str) -> timedelta:
    """Read `90s`, `1h30m`, `30d` or `45`. In a wait, `5M` is minutes. Raises InvalidValue."""
    spelled = text.strip().casefold().removeprefix("+")
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    if len(spelled) > 64 or not re.fullmatch(f"(?:{_TERM})+", spelled):
        raise InvalidValue(f"{text[:64]!r} is not a duration", "write it like 90s, 5m, 1h30m or 30d")
    total = sum(Decimal(number) * _MICROSECONDS[unit] for number, unit in re.findall(_TERM, spelled))
    if total > LONGEST // timedelta.resolution:
        raise InvalidValue(f"{text!r} is too long", f"the limit is {LONGEST.days}d")
    return timedelta(microseconds=int(total))


def brief_duration(duration: timedelta) -> str:
    """Write a duration for a message, as a person would type it: `90d`, `1h30m`, `1.5s`."""
    minutes, micros = divmod(duration // timedelta.resolution, 60_000_000)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    amounts = {
        "d": Decimal(days),
        "h": Decimal(hours),
        "m": Decimal(minutes),
        "s": Decimal(micros) / 1_000_000,
    }
    return "".join(f"{amount:f}{unit}" for unit, amount in amounts.items() if amount) or "0s"


def format_duration(duration: timedelta) -> str:
    """Write a duration to be stored, exactly as Go's `Duration.String` does: `48h0m0s`, `10m0s`, `1.5s`."""
    micros = duration // timedelta.resolution
    if 0 < micros < 1_000:
        return f"{micros}\u00b5s"
    if 0 < micros < 1_000_000:
        return f"{Decimal(micros) / 1_000:f}ms"
    minutes, micros = divmod(micros, 60_000_000)
    hours, minutes = divmod(minutes, 60)
    seconds = f"{Decimal(micros) / 1_000_000:f}s"
    if hours:
        return f"{hours}h{minutes}m{seconds}"
    return f"{minutes}m{seconds}" if minutes else seconds

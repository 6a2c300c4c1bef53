"""Write a summary as lines of text."""

from collections.abc import Iterator
from datetime import datetime

from reloader.issuer.status.summary import Row, Summary
from reloader.pki.info import rfc3339

_HEADINGS = "OBJECT", "STEP", "UNTIL", "EXPIRES", "RENEWS", "REPLICAS"


def table(title: str, summary: Summary) -> Iterator[str]:
    yield f"{title}: {summary.state}{', at rest' if summary.at_rest else ''}"
    rows = [_HEADINGS, *map(_cells, summary.objects)] if summary.objects else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield "  " + "  ".join(map(str.ljust, cells, widths)).rstrip()
    for note in _notes(summary):
        yield f"  - {note}"


def first_obstacle(summary: Summary) -> tuple[str, datetime | None]:
    """Say why a definition is not at rest, and until when. Faults come first, then waits that have an end."""
    busy = [row for row in summary.objects if row.step != "rest"]
    if row := min(busy, key=lambda row: (row.step != "blocked", row.until is None), default=None):
        return _message(row), row.until
    return summary.error or summary.behind[0], None


def _cells(row: Row) -> tuple[str, ...]:
    replicas = f"{row.replicas.current}/{row.replicas.seen}" if row.replicas else "-"
    return row.object, row.step, *map(_date, (row.until, row.expires, row.renews)), replicas


def _date(date: datetime | None) -> str:
    return rfc3339(date) if date else "-"


def _message(row: Row) -> str:
    return f"{row.object}: {'the issuer has yet to write it: ' if row.step == 'write' else ''}{row.message}"


def _notes(summary: Summary) -> Iterator[str]:
    for row in summary.objects:
        if row.message:
            yield _message(row)
        if row.warning and row.warning != row.message:
            yield f"{row.object}: warning: {row.warning}"
    yield from filter(None, (summary.error, *summary.behind, summary.to_drop))
    if summary.unseen:
        yield f"not every replica is seen from here: {summary.unseen}"
    if summary.unlisted:
        yield f"a caller that is not in `inject` may be missed from here: {summary.unlisted}"

"""The report as a table with the causes below it, and progress while it is made.

All text from the cluster goes through `_text`, which escapes control characters and reads no markup.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from reloader.audit import controller
from reloader.audit.findings import Decision, Impact, State
from reloader.audit.report import Report, fix_of
from reloader.errors import Reason
from reloader.kube.cabundles import API_SERVICES, CRDS, MUTATING, VALIDATING
from reloader.text import printable

_STYLES = {State.BROKEN: "bold red", State.UNKNOWN: "magenta", State.WARNING: "yellow", State.OK: "green"}
_KINDS = {VALIDATING: "validating", MUTATING: "mutating", CRDS: "crd", API_SERVICES: "apiservice"}
_WIDE = 120
_UNWRAPPED = 10_000
_NAMED = 5


@contextmanager
def progress() -> Iterator[controller.Progress]:
    """On standard error, if that is a terminal. It leaves nothing behind."""
    console = Console(stderr=True)
    columns = SpinnerColumn("line"), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task("Listing webhooks", total=None)
        yield lambda done, total: bar.update(
            task, description="Checking webhooks", completed=done, total=total
        )


def show(report: Report, width: int | None = None) -> None:
    console = Console(width=width, highlight=False)
    if not (width or console.is_terminal or os.environ.get("COLUMNS")):
        console.width = _UNWRAPPED  # For grep.
    with console.capture() as captured:
        for part in _parts(report, console.width):
            console.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _parts(report: Report, width: int) -> Iterator[RenderableType]:
    if report.decisions:
        yield _table(report, width)
        yield ""
    for group in _alike([each for each in report.decisions if each.findings], across_objects=True):
        yield _details(group)
        yield ""
    denied = [read for read, fault in sorted(report.missed.items()) if fault.reason is Reason.FORBIDDEN]
    if denied:
        yield _text(f"For more on the causes, grant: {', '.join(denied)}.", "dim")
    yield from (
        _text(f"Missed: {each.cause}.", "dim")
        for each in report.missed.values()
        if each.reason is not Reason.FORBIDDEN
    )
    counts = [_text(f"{report.counts[each]} {each}", _STYLES[each]) for each in State if report.counts[each]]
    yield Text(", ").join(counts) if counts else "Found no webhook to audit."


def _alike(decisions: Sequence[Decision], *, across_objects: bool = False) -> list[list[Decision]]:
    """A server often has dozens of webhooks, which all fare the same."""
    groups = defaultdict(list)
    for each in decisions:
        shared = replace(each, webhook="", writer=each.writer and replace(each.writer, time=None))
        groups[replace(shared, reference=decisions[0].reference) if across_objects else shared].append(each)
    return list(groups.values())


def _table(report: Report, width: int) -> Table:
    headers = ["STATE", "WEBHOOK", "REQUESTS", "EXPIRES", "MANAGER", "REASON", "SECRET"]
    headers = headers if width >= _WIDE else headers[:-2]
    columns = (Column(each, overflow="fold", no_wrap=each not in ("WEBHOOK", "SECRET")) for each in headers)
    table = Table(*columns, box=None, pad_edge=False)
    for group in _alike(report.decisions):
        first = group[0]
        name = _text(f"{_KINDS[first.reference.resource]}/{first.reference.name}")
        cells = [
            _state(first),
            name + _text(f" ({len(group)})" if group[1:] else "", "dim"),
            _requests(first),
            _text(_time_left(first.expires, report.time)),
            _text(first.manager or "-"),
            _text(first.fault.reason if first.fault else "-"),
            _text(first.secret or "-"),
        ]
        table.add_row(*cells[: len(headers)])
    return table


def _details(group: Sequence[Decision]) -> Table:
    first = group[0]
    grid = Table.grid(Column(no_wrap=True, style="dim", width=8), Column(overflow="fold"), padding=(0, 1))
    by_object = defaultdict(list)
    for each in group:
        by_object[each.reference].append(each.webhook)
    for index, (reference, names) in enumerate(by_object.items()):
        which = f"{len(names)} webhooks" if names[_NAMED:] else ", ".join(names)
        title = _text(str(reference), "bold") + _text(f" ({which})" if which else "")
        grid.add_row("" if index else _state(first), title)
    for index, finding in enumerate(first.findings):
        grid.add_row("  Also" if index else "  Cause", _text(finding.fault.cause))
        grid.add_row("  Fix", _text(fix_of(finding.fault), "cyan"))
    if cost := _cost(first):
        grid.add_row("  Cost", _text(cost))
    notes = [
        f"Secret {first.secret}" if first.secret else "",
        f"caBundle last written by {first.writer.name}" if first.writer else "",
        "nothing renews it" if first.renews is False else "",
    ]
    if any(notes):
        grid.add_row("  Seen", _text("; ".join(filter(None, notes))))
    return grid


def _state(decision: Decision) -> Text:
    state = decision.state
    return _text(state.upper() if state is State.BROKEN else state, f"not dim {_STYLES[state]}")


def _requests(decision: Decision) -> Text:
    if decision.impact is Impact.NONE:
        return _text("none", "dim")
    if decision.state is not State.BROKEN:
        return _text("?" if decision.state is State.UNKNOWN else "pass")
    harm = "fail" if decision.impact is Impact.BLOCKS else "skip it"
    return _text(f"some {harm}" if decision.is_partial else harm, "red")


def _cost(decision: Decision) -> str | None:
    kind = decision.reference.resource
    if decision.impact is Impact.NONE:
        return f"none yet, since it has {'only one version' if kind is CRDS else 'no rules'}"
    if decision.impact is None or decision.state is State.UNKNOWN:
        return None
    if decision.impact is Impact.SKIPS:
        harm = "requests pass unchecked, and nobody is told (failurePolicy: Ignore)"
    elif kind is CRDS:
        harm = "requests fail if they need a conversion between versions"
    elif kind is API_SERVICES:
        harm = "requests to this API fail, which can stall the deletion of namespaces"
    else:
        harm = "requests that it matches are refused (failurePolicy: Fail)"
    if decision.state is State.WARNING:
        return f"if it breaks, {harm}"
    return f"some {harm}" if decision.is_partial else harm


def _time_left(end: datetime | None, now: datetime) -> str:
    if end is None or end < now:
        return "expired" if end else "-"
    seconds = int((end - now).total_seconds())
    units = {"y": 365 * 86400, "d": 86400, "h": 3600, "m": 60}
    return next(
        (f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= 2 * size), f"{seconds}s"
    )


def _text(text: str, style: str = "") -> Text:
    return Text.assemble((printable(text), style))

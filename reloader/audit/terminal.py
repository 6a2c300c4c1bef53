"""Print the report as a table, with the causes below it.

All text from the cluster goes through `_text`, which escapes control characters and reads no markup.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from reloader.audit.report import Report
from reloader.errors import Reason
from reloader.kube.cabundles import CRDS, Reference
from reloader.survey import surveyor
from reloader.survey.findings import Decision, Impact, State
from reloader.text import printable

_STYLES = {
    State.BROKEN: "bold red",
    State.UNKNOWN: "magenta",
    State.WARNING: "yellow",
    State.OK: "green",
    State.SKIPPED: "dim",
}
#: A name is cut to this width before the reason is left out for it.
_LEAST_NAME = 30
_TLS_OK = "tls ok"
_GAP = 2
_LABEL = 8
_UNWRAPPED = 10_000
_NAMED = 5
_INDENT = " " * (_LABEL + 1)


def show(report: Report, width: int | None = None) -> None:
    console = Console(width=width, highlight=False)
    if not (width or console.is_terminal or os.environ.get("COLUMNS")):
        console.width = _UNWRAPPED  # For grep.
    with console.capture() as captured:
        for part in _parts(report, console.width):
            # The terminal wraps a plain line itself, so that a name in it can be copied whole.
            console.print(part, soft_wrap=isinstance(part, Text))
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    print(text.encode(console.encoding, "replace").decode(console.encoding), flush=True)


def _parts(report: Report, width: int) -> Iterator[Text | Table]:
    if not report.decisions:
        where = f" whose Service is in namespace {report.namespace}" if report.namespace else ""
        yield _text(f"Found no webhook{where}.")
        yield from map(_text, report.notes)
        return
    yield from _table(report, width)
    yield Text()
    sizes = Counter(each.reference for each in report.decisions)
    for group in _grouped(filter(_is_explained, report.decisions), _explanation):
        yield from _titles(group, sizes)
        yield from _details(group)
        yield Text()
    if notes := [*_notes(report), *_unseen(report)]:
        yield _grid(notes)
        yield Text()
    counts = [_text(f"{report.counts[each]} {each}", _STYLES[each]) for each in State if report.counts[each]]
    yield Text(", ").join(counts)


def _grouped(decisions: Iterable[Decision], key: Callable[[Decision], Hashable]) -> list[list[Decision]]:
    groups = defaultdict(list)
    for each in decisions:
        groups[key(each)].append(each)
    return list(groups.values())


def _outcome(decision: Decision) -> Hashable:
    """Return the decision without its name. One server often has dozens of webhooks that fare the same."""
    writer = decision.writer and replace(decision.writer, time=None)
    return replace(decision, reference=Reference(CRDS, ""), webhook="", writer=writer)


def _row(decision: Decision) -> Hashable:
    return _outcome(decision), decision.reference.resource is CRDS or decision.reference


def _explanation(decision: Decision) -> Hashable:
    """If the API server cannot be asked at all, that is said once, and not for each kind."""
    fault = decision.fault
    if fault and decision.impact is None and fault.reason is not Reason.NOT_FOUND:
        return fault.reason, fault.remedy
    return _outcome(decision), _cost(decision)


def _table(report: Report, width: int) -> Iterator[Text]:
    """Yield one line for each row, whatever the width."""
    groups = _grouped(report.decisions, _row)
    rows_of = Counter(group[0].reference for group in groups)
    suffixes = [_suffix(group, is_split=rows_of[group[0].reference] > 1) for group in groups]
    rows = [_cells(group, suffix, report.time) for group, suffix in zip(groups, suffixes, strict=True)]
    rows.insert(0, {header: _text(header, "bold") for header in rows[0]})
    widths = _fitted({header: max(row[header].cell_len for row in rows) for header in rows[0]}, width)
    for row, group, suffix in zip(rows[1:], groups, suffixes, strict=True):
        row["WEBHOOK"] = _name(group[0].reference, suffix, widths["WEBHOOK"])
    for row in rows:
        for header, room in widths.items():
            row[header].align("left", room)
        yield Text(" " * _GAP).join(row[header] for header in widths)


def _fitted(widths: dict[str, int], room: int) -> dict[str, int]:
    """Leave out the columns that matter least, and then cut the names."""
    name = widths["WEBHOOK"]

    def left_for_name() -> int:
        return room - sum(size + _GAP for header, size in widths.items() if header != "WEBHOOK")

    least = min(name, _LEAST_NAME)
    for header, needed in {"SECRET": name, "MANAGER": name, "REASON": least, "EXPIRES": least}.items():
        if left_for_name() < needed:
            del widths[header]
    return widths | {"WEBHOOK": max(len("WEBHOOK"), min(name, left_for_name()))}


def _cells(group: Sequence[Decision], suffix: str, now: datetime) -> dict[str, Text]:
    first = group[0]
    return {
        "STATE": _state(first),
        "WEBHOOK": _name(first.reference, suffix, _UNWRAPPED),
        "REASON": _text(first.fault.reason if first.fault else "-"),
        "REQUESTS": _requests(first),
        "EXPIRES": _text(_time_left(first.expires, now)),
        "MANAGER": _text(first.manager or "-"),
        "SECRET": _text(first.secret or "-"),
    }


def _suffix(group: Sequence[Decision], *, is_split: bool) -> str:
    """An object that has several rows names a webhook in each."""
    if is_split:
        return f" ({group[0].webhook} +{len(group) - 1})" if group[1:] else f" ({group[0].webhook})"
    if not group[1:]:
        return ""
    return f" ({len(group)})" if group[0].webhook else f" +{len(group) - 1} more"


def _name(reference: Reference, suffix: str, room: int) -> Text:
    """The object's name is cut first, down to its kind, since the suffix may be all that sets a row apart."""
    name = _text(f"{reference.kind.short_name}/{reference.name}")
    name.truncate(max(len(reference.kind.short_name) + 2, room - len(suffix)), overflow="ellipsis")
    name += _text(suffix, "dim")
    name.truncate(room, overflow="ellipsis")
    return name


def _titles(group: Sequence[Decision], sizes: Counter[Reference]) -> Iterator[Text]:
    """An object's webhooks are named only if they do not all fare the same."""
    titles = []
    for alike in _grouped(group, lambda each: each.reference):
        reference = alike[0].reference
        names = ", ".join(each.webhook for each in alike) if len(alike) < sizes[reference] else ""
        titles.append(_text(str(reference), "bold") + _text(f" ({names})" if names else ""))
    if titles[_NAMED + 1 :]:
        titles[_NAMED:] = [_text(f"and {len(titles) - _NAMED} more, which --json lists")]
    for index, title in enumerate(titles):
        label = Text() if index else _state(group[0])
        label.align("left", _LABEL + 1)
        yield label + title


def _details(group: Sequence[Decision]) -> Iterator[Text | Table]:
    decision, said = group[0], set[str]()
    for index, finding in enumerate(decision.findings[:_NAMED]):
        lines = [("  Also" if index else "  Cause", _text(finding.fault.cause))]
        yield _grid(
            lines if finding.fault.fix in said else [*lines, ("  Fix", _text(finding.fault.fix, "cyan"))]
        )
        said.add(finding.fault.fix)
        # Each on a line of its own, with no label and no wrapping, so that they can be copied together.
        for other in (one for one in group if one.findings[index:]):
            yield from (_text(_INDENT + line, "bold") for line in other.commands(other.findings[index]))
    lines = []
    if more := len(decision.findings[_NAMED:]):
        lines.append(("  Also", _text(f"{more} more, which --json lists")))
    if cost := _cost(decision):
        lines.append(("  Cost", _text(cost)))
    lines += [("  Note", _text(note)) for note in decision.notes]
    manager = decision.manager and f"manager {decision.manager}"
    seen = [
        f"Secret {decision.secret}" if decision.secret else "",
        f"{manager}, and nothing renews it" if decision.renews is False else manager,
        f"caBundle last written by {decision.writer.name}" if decision.writer else "",
    ]
    if any(seen):
        lines.append(("  Seen", _text("; ".join(filter(None, seen)))))
    if lines:
        yield _grid(lines)


def _is_explained(decision: Decision) -> bool:
    return decision.state not in (State.OK, State.SKIPPED) and not _lacks_only_rights(decision)


def _notes(report: Report) -> Iterator[tuple[str, Text]]:
    """Yield the notes of the report, and of the webhooks that get no details."""
    noted = [(one, note) for one in report.decisions if not _is_explained(one) for note in one.notes]
    yield from (("Note", _text(note)) for note in report.notes[:_NAMED])
    for decision, note in noted[:_NAMED]:
        yield "Note", _text(f"{decision.webhook or decision.reference}: {note}")
    if more := len(noted[_NAMED:]) + len(report.notes[_NAMED:]):
        yield "Note", _text(f"and {more} more, which --json lists")
    if any(_requests(decision).plain == _TLS_OK for decision in report.decisions):
        yield (
            "Note",
            _text(f"{_TLS_OK}: our handshake passes, but nothing shows that the API server gets through"),
        )


def _lacks_only_rights(decision: Decision) -> bool:
    return all(each.fault.reason is Reason.FORBIDDEN and each.fault.remedy for each in decision.findings)


def _unseen(report: Report) -> Iterator[tuple[str, Text]]:
    """Yield each missing right once, however many webhooks it hides."""
    blind = (each for each in report.decisions if _lacks_only_rights(each))
    for remedy in sorted({finding.fault.remedy for each in blind for finding in each.findings}):
        yield "Rights", _text(remedy, "cyan")
    denied = [read for read, fault in report.missed.items() if fault.reason is Reason.FORBIDDEN]
    if evidence := [read for read in surveyor.EVIDENCE if read in denied]:
        yield "Rights", _text(f"for the API server's own verdict, grant: {', '.join(evidence)}")
    if others := sorted(set(denied) - set(evidence)):
        yield "Rights", _text(f"for more causes and warnings, grant: {', '.join(others)}")
    for fault in report.missed.values():
        if fault.reason is not Reason.FORBIDDEN:
            yield "Missed", _text(fault.cause)


def _grid(lines: Iterable[tuple[str, Text]]) -> Table:
    grid = Table.grid(Column(no_wrap=True, style="dim", width=_LABEL + 1), Column(overflow="fold"))
    for label, text in lines:
        grid.add_row(label, text)
    return grid


def _state(decision: Decision) -> Text:
    state = decision.state
    return _text(state.upper() if state is State.BROKEN else state, _STYLES[state])


def _requests(decision: Decision) -> Text:
    if decision.impact is Impact.NONE:
        return _text("none", "dim")
    if decision.state in (State.UNKNOWN, State.SKIPPED):
        return _text("?" if decision.state is State.UNKNOWN else "-")
    if decision.state is not State.BROKEN:
        return _text("pass" if decision.is_confirmed else _TLS_OK)
    harm = "fail" if decision.impact is Impact.BLOCKS else "unchecked"
    if decision.is_hidden:
        return _text(f"soon {harm}", "red")
    return _text(f"some {harm}" if decision.is_partial else harm, "red")


def _cost(decision: Decision) -> str | None:
    if decision.impact is Impact.NONE:
        return f"none yet, since {decision.idle}"
    if decision.impact is None or decision.state is State.UNKNOWN:
        return None
    harm = decision.reference.kind.harm
    if decision.impact is Impact.SKIPS:
        harm = "requests pass unchecked, and nobody is told (failurePolicy: Ignore)"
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

"""One line on a terminal that says what a command waits for, and until when."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from reloader.text import one_line

if TYPE_CHECKING:
    from rich.progress import Progress

_LONGEST_TEXT = 500
#: The lines that are being shown, and one item for each `hidden` block that is open.
_lines: list["Progress"] = []
_hiders: list[None] = []


class Show(Protocol):
    def __call__(self, text: str, until: datetime | None = None) -> None:
        """Replace the line's text. `until` is when the wait ends, or is given up."""


def silent(text: str, until: datetime | None = None) -> None:
    """The `Show` for work that nobody watches."""


@contextmanager
def shown(text: str) -> Iterator[Show]:
    """Keep the line on stderr during the block, if that is a terminal. Print results after the block."""
    if not sys.stderr.isatty():
        yield silent
        return

    # Imported here, since a process in a pod has no use for it.
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True, soft_wrap=True)
    line = Progress(
        SpinnerColumn("line"),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )
    task = line.add_task(text, total=None)

    def show(text: str, until: datetime | None = None) -> None:
        ending = f", until {_clock_time(until)}" if until else ""
        line.update(task, description=one_line(text, _LONGEST_TEXT) + ending)

    terminal = sys.stderr
    _lines.append(line)
    try:
        with line, _logging_above(terminal):
            yield show
    finally:
        _lines.remove(line)


@contextmanager
def hidden() -> Iterator[None]:
    """Take the line off the terminal during the block, so that it cannot erase another program's prompt."""
    _hiders.append(None)
    for line in _lines:
        line.live.stop()
    try:
        yield
    finally:
        _hiders.pop()
        if not _hiders:
            for line in _lines:
                line.start()


def _clock_time(moment: datetime) -> str:
    local = moment.astimezone()
    is_today = local.date() == datetime.now(local.tzinfo).date()
    return f"{local:%H:%M:%S}" if is_today else f"{local:%Y-%m-%d %H:%M:%S}"


@contextmanager
def _logging_above(terminal: object) -> Iterator[None]:
    """Send the log through the `sys.stderr` that rich has put in place, which prints above the line."""
    handlers = [
        handler
        for handler in logging.getLogger().handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream is terminal
    ]
    for handler in handlers:
        handler.setStream(sys.stderr)
    try:
        yield
    finally:
        for handler in handlers:
            handler.setStream(terminal)

"""Draw docs/audit.svg, the picture in audit.md: `python docs/draw_audit.py [FILE]`.

It runs the audit of `reloader demo`, and draws what that writes to a terminal of 100 columns.
"""

import asyncio
import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from xml.sax.saxutils import escape

from rich.console import Console
from rich.segment import Segment
from rich.terminal_theme import SVG_EXPORT_THEME as THEME
from rich.text import Text

from reloader.demo.audit import audit_scene

COLUMNS = 100
#: In pixels.
FONT, CELL_WIDTH, LINE_HEIGHT, MARGIN = 14, 8.4, 19, 16
FONTS = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def audit_output() -> str:
    """With its colour codes."""
    os.environ.pop("NO_COLOR", None)
    os.environ.update(FORCE_COLOR="1", TERM="xterm", COLUMNS=str(COLUMNS))
    with redirect_stdout(io.StringIO()) as output:
        if not asyncio.run(audit_scene()):
            sys.exit("the audit did not find the demo's faults; see `reloader demo`")
    return output.getvalue()


def screen(output: str) -> list[list[Segment]]:
    """A terminal breaks a long line at its edge, even within a word."""
    console, rows = Console(width=COLUMNS), []
    for line in Text.from_ansi(f"$ reloader audit --context=demo\n{output}").split():
        rows += [list(row.render(console)) for row in line.divide(range(COLUMNS, len(line), COLUMNS))]
    return rows


def drawn(rows: list[list[Segment]]) -> str:
    """rich's own SVG loads a font from another site, which an image on a web page may not do."""
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}" '
        f'viewBox="0 0 {width:g} {height}" font-family="{FONTS}" font-size="{FONT}">',
        f'<rect width="100%" height="100%" rx="8" fill="{THEME.background_color.hex}"/>',
    ]
    for number, row in enumerate(rows):
        y = MARGIN + FONT + number * LINE_HEIGHT
        lines.append(f'<text x="{MARGIN}" y="{y}" xml:space="preserve">{"".join(map(span, row))}</text>')
    return "\n".join([*lines, "</svg>\n"])


def span(segment: Segment) -> str:
    style = segment.style
    colour = style.color.get_truecolor(THEME) if style and style.color else THEME.foreground_color
    attributes = f'fill="{colour.hex}"'
    if style and style.bold:
        attributes += ' font-weight="bold"'
    if style and style.dim:
        attributes += ' fill-opacity="0.6"'
    return f"<tspan {attributes}>{escape(segment.text)}</tspan>"


if __name__ == "__main__":
    file = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("audit.svg")
    file.write_text(drawn(screen(audit_output())))

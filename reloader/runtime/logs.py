"""Write each log record as one line of text or JSON. Whatever is passed as `extra=` becomes a JSON field."""

import json
import logging
import sys
from datetime import UTC, datetime

from reloader.text import one_line, shortened

#: A message, and each field, is cut to this many characters.
LONGEST_TEXT = 4096
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure(level: str, style: str | None) -> None:
    """Set up logging. With no style, a terminal gets text and a log collector gets JSON."""
    as_text = style == "text" if style else sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if as_text else _Json())
    # Libraries stay quiet at any level of ours: their debug lines hold bodies, and so Secrets.
    logging.basicConfig(
        level=max(logging.WARNING, getattr(logging, level.upper())), handlers=[handler], force=True
    )
    logging.getLogger("reloader").setLevel(level.upper())
    logging.captureWarnings(True)


def _time(record: logging.LogRecord) -> str:
    return (
        datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_time(record)} {record.levelname:<7} {one_line(record.message, LONGEST_TEXT)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "message": record.getMessage()}
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        for name, value in line.items():
            if isinstance(value, str):
                line[name] = shortened(value, LONGEST_TEXT)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)

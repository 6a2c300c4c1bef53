"""The API server's clock, which is the one that it judges certificates by."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

#: Our wall clock and our timers drift apart by less than this, unless the one jumps or the other stops.
JUMP_SECONDS = 2.0


class ServerClock:
    """Runs on from the `Date` header of the latest reply, whatever happens to our own wall clock."""

    def __init__(self) -> None:
        self._header: str | None = None
        self._date: datetime | None = None
        self._read_at = 0.0
        self._wall_offset = wall_offset()

    def set(self, header: str | None) -> None:
        self._wall_offset = wall_offset()
        if header and header != self._header:
            self._header, self._read_at = header, time.monotonic()
            try:
                self._date = parsedate_to_datetime(header).replace(tzinfo=UTC)
            except (ValueError, OverflowError):
                self._date = None

    @property
    def is_in_doubt(self) -> bool:
        """Whether the machine may have slept since the latest reply. Only another reply can tell."""
        return abs(wall_offset() - self._wall_offset) > JUMP_SECONDS

    def now(self) -> datetime | None:
        """Never ahead of the server, and about a second behind it at most. None before any reply."""
        return self._date + timedelta(seconds=time.monotonic() - self._read_at) if self._date else None


def wall_offset() -> float:
    return time.time() - time.monotonic()

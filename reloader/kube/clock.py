"""The API server's clock, which is the one that it judges certificates by."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

#: The wall clock and the monotonic clock drift apart by less, unless the time is set or the machine sleeps.
JUMP_SECONDS = 2.0


class ServerClock:
    """This clock follows the replies' `Date` headers, whatever happens to our own wall clock."""

    def __init__(self) -> None:
        self._header: str | None = None
        self._date: datetime | None = None
        self._read_at = 0.0
        self._wall_offset = wall_offset()
        #: The server's time is estimated as `time.monotonic()` plus this offset.
        self._server_offset = self._first_offset = self._wall_offset

    def set(self, header: str | None, *, asked_at: float) -> None:
        """Learn from a reply to a request that began at `asked_at`, by `time.monotonic`."""
        self._wall_offset, read_at = wall_offset(), time.monotonic()
        if header and header != self._header:
            self._header, self._read_at = header, read_at
            try:
                self._date = parsedate_to_datetime(header).replace(tzinfo=UTC)
            except (ValueError, OverflowError):
                self._date = None
        if header and self._date:
            # The server's clock was within that second at some moment between the request and the reply.
            second = self._date.timestamp()
            least, most = second - read_at, second + 1 - asked_at
            self._server_offset = min(max(self._server_offset, least), most)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the machine may have slept since the latest reply. Only another reply can tell."""
        return abs(wall_offset() - self._wall_offset) > JUMP_SECONDS

    def now(self) -> datetime | None:
        """Return a time up to a second behind the server's and never ahead, or None before a reply."""
        return self._date + timedelta(seconds=time.monotonic() - self._read_at) if self._date else None

    def estimate(self) -> datetime:
        """Return our own time, which is finer than a header, corrected as far as replies proved it wrong.

        A correction is kept, so the time does not swing between two clocks, and a wait is not cut short.
        """
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    @property
    def lead(self) -> timedelta:
        """The time by which the estimate is ahead of our own wall clock, or zero."""
        return timedelta(seconds=max(self._offset - wall_offset(), 0))

    @property
    def drift(self) -> timedelta:
        """The sum of the estimate's corrections. The estimate minus the drift never jumps."""
        return timedelta(seconds=self._offset - self._first_offset)

    @property
    def _offset(self) -> float:
        return self._server_offset if self._date else wall_offset()


def wall_offset() -> float:
    return time.time() - time.monotonic()

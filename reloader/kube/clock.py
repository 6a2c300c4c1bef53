"""The API server's clock, which is the one that it judges certificates by."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime


class ServerClock:
    """Runs on from the `Date` header of the latest reply, whatever happens to our own wall clock."""

    def __init__(self) -> None:
        self._date: str | None = None
        self._read_at = 0.0

    def set(self, date: str | None) -> None:
        if date and date != self._date:
            self._date, self._read_at = date, time.monotonic()

    def now(self) -> datetime | None:
        """Never ahead of the server, and about a second behind it at most. None before any reply."""
        try:
            date = parsedate_to_datetime(self._date or "").replace(tzinfo=UTC)
        except ValueError:
            return None
        return date + timedelta(seconds=time.monotonic() - self._read_at)

"""A queue of keys for several workers, in the manner of client-go's."""

import asyncio
from datetime import timedelta

from reloader.backoff import Backoff


class WorkQueue:
    """A key waits in it at most once, and is with at most one worker.

    A key that is added while a worker has it comes round again, so no change is missed.
    """

    def __init__(self, period: timedelta) -> None:
        self._period = period
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._taken: set[str] = set()
        self._backoffs: dict[str, Backoff] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        """The keys that wait for a worker, or for their next try."""
        return len(self._wanted) + len(self._timers)

    def add(self, key: str) -> None:
        """Queue a key now, even if it is waiting out a failure."""
        self._cancel_timer(key)
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._taken:
                self._ready.put_nowait(key)

    def revisit(self, key: str) -> None:
        """Queue a key that has not changed. One that has failed keeps to its backoff."""
        if key not in self._timers and key not in self._taken:
            self.add(key)

    def retry(self, key: str, retry_after: float = 0) -> float:
        """Queue a key after its own backoff. Returns the seconds until then."""
        delay = self._backoffs.setdefault(key, Backoff(self._period)).next(retry_after)
        if key in self._wanted:
            return 0
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        return delay

    def forget(self, key: str) -> None:
        """Drop a key's history of failures."""
        self._cancel_timer(key)
        self._backoffs.pop(key, None)

    async def take(self) -> str:
        """The next key. Call `release` when done with it."""
        await asyncio.sleep(0)  # Keys that need no request must not starve the other tasks.
        key = await self._ready.get()
        self._wanted.remove(key)
        self._taken.add(key)
        return key

    def release(self, key: str) -> None:
        self._taken.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

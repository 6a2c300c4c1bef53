"""A queue of keys for several workers, in the manner of client-go's."""

import asyncio
from collections import OrderedDict
from datetime import timedelta
from enum import IntEnum

from reloader.backoff import Backoff


class Lane(IntEnum):
    """A key is taken only when the lanes before its own are empty."""

    APPROVED = 0
    PENDING = 1
    REVISIT = 2


class WorkQueue:
    """A key is queued at most once, and at most one worker has it at a time.

    A key that is added while a worker has it comes round again, so no change is missed.
    """

    def __init__(self, period: timedelta) -> None:
        self._period = period
        self._lanes: list[OrderedDict[str, None]] = [OrderedDict() for _ in Lane]
        self._in_lanes = asyncio.Semaphore(0)
        self._wanted: dict[str, Lane] = {}
        self._taken: set[str] = set()
        self._backoffs: dict[str, Backoff] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        """Count the keys that wait for a worker, or for their next try."""
        return len(self._wanted) + len(self._timers)

    def add(self, key: str, lane: Lane = Lane.PENDING) -> None:
        """Queue a key now, even if it is waiting out a failure. One that is queued may move up a lane."""
        self._cancel_timer(key)
        before = self._wanted.get(key)
        if before is not None and before <= lane:
            return
        self._wanted[key] = lane
        if key not in self._taken:
            self._lanes[lane][key] = None
            if before is None:
                self._in_lanes.release()
            else:
                del self._lanes[before][key]

    def revisit(self, key: str) -> None:
        """Queue a key that has not changed. One that has failed keeps to its backoff."""
        if key not in self._timers and key not in self._taken:
            self.add(key, Lane.REVISIT)

    def retry(
        self, key: str, retry_after: float = 0, lane: Lane = Lane.PENDING, *, in_outage: bool = False
    ) -> float:
        """Queue a key after its own backoff. Returns the seconds until then."""
        delay = self._backoffs.setdefault(key, Backoff(self._period)).next(retry_after, in_outage=in_outage)
        if key in self._wanted:
            return 0
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key, lane)
        return delay

    def forget(self, key: str) -> None:
        """Drop a key's history of failures."""
        self._cancel_timer(key)
        self._backoffs.pop(key, None)

    async def take(self) -> str:
        """Wait for the next key. Call `release` when done with it."""
        await asyncio.sleep(0)  # Keys that need no request must not starve the other tasks.
        await self._in_lanes.acquire()
        key, _ = next(filter(None, self._lanes)).popitem(last=False)
        del self._wanted[key]
        self._taken.add(key)
        return key

    def release(self, key: str) -> None:
        self._taken.remove(key)
        if key in self._wanted:
            self.add(key, self._wanted.pop(key))

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

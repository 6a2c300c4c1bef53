"""The sync loop: reconcile when woken, when its time comes, and every period regardless."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from reloader.backoff import Backoff
from reloader.errors import ReloaderError
from reloader.kube.clock import JUMP_SECONDS, wall_offset
from reloader.tasks import keeping_cancellation

log = logging.getLogger(__name__)

# Timers follow a clock that stops during a suspend, and certificates follow the wall clock. So a sleep
# is cut into naps, and ends when the two have drifted apart.
NAP_SECONDS = 5.0

#: One pass of a controller. It takes the time, and returns when to run again, or None for the next period.
Reconcile = Callable[[datetime], Awaitable[datetime | None]]


def wall_clock() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)


class SyncLoop:
    """The loop logs a ReloaderError from `reconcile` and retries with backoff. Any other error ends it."""

    def __init__(
        self, reconcile: Reconcile, period: timedelta, clock: Callable[[], datetime] = wall_clock
    ) -> None:
        self._clock = clock
        self._reconcile = reconcile
        self._period = period.total_seconds()
        self._backoff = Backoff(period)
        self._woken = asyncio.Event()

    def wake(self, _cause: object = None) -> None:
        """Ask for a pass. Several calls before a pass count as one. A call during a pass causes another."""
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                with keeping_cancellation():
                    look_again = await self._reconcile(self._clock())
            except ReloaderError as error:
                delay = self._backoff.next(error.retry_after, in_outage=error.is_outage)
                log.error("%s; trying again in %.1f s", error, delay, extra={"reason": error.reason})
            else:
                self._backoff.reset()
                delay = self._period
                if look_again:
                    delay = min(delay, (look_again - self._clock()).total_seconds())
            await self._sleep(delay)

    async def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        offset = wall_offset()
        await asyncio.sleep(0)  # A reconcile that never waits must not starve the other tasks.
        while not self._woken.is_set() and (remaining := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(remaining, NAP_SECONDS)):
                    await self._woken.wait()
            jump = wall_offset() - offset
            if abs(jump) > JUMP_SECONDS:
                log.warning("the wall clock jumped by %+.0f s; checking again", jump)
                return

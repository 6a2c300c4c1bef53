"""A local copy of the objects that match a query: list every period, and watch in between."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from datetime import timedelta

from reloader.backoff import CAP, LONGEST_RETRY_AFTER, Backoff
from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client, Listing, WatchEvent
from reloader.kube.failures import ApiError
from reloader.kube.resources import Object, Query, key_of, same_version

log = logging.getLogger(__name__)

# A dead connection looks like an idle watch. So the server is asked to end each watch after a short
# while, and one that outlives that by the grace has stalled. The range spreads replicas' reconnects.
WATCH_SECONDS = (22, 28)
GRACE_SECONDS = 3.0
# A watch that the server ends sooner than this counts as a failure, so that it is retried with backoff.
SHORTEST_WATCH_SECONDS = 1.0
# A refresh may be sent down a dead connection too, and the next one opens another.
REFRESH_SECONDS = 2.0
OUTAGE_TURN_SECONDS = (1.0, 2.0)


class Observer:
    """A view tells its observer how its requests went. The runtime's subclass keeps metrics of that."""

    def listed(self, error: ReloaderError | None) -> None:
        pass

    def watch_failed(self, error: ReloaderError) -> None:
        pass


class Turns:
    """The views that share this list only a few at a time, since each list needs a connection.

    In an outage a long queue moves slowly. So thousands of views try no more often than a few would, and all
    follow as soon as one gets through.
    """

    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._is_outage = False

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        async with self._places:
            if self._is_outage and self._places.locked():
                await asyncio.sleep(random.uniform(*OUTAGE_TURN_SECONDS))
            try:
                yield
            except ReloaderError as error:
                self._is_outage = error.is_outage
                raise
            self._is_outage = False


class View:
    """`on_change` gets the key of each object that changed, and None after each attempt to list.

    A view that `resumes` is for objects that are too costly to list again. In place of each later list, it
    asks for the changes since its version, for as long as the API server has those.

    Failures are retried, but `run` raises those with a reason in `gives_up_on`. A failure of `before_list`
    counts as a failure of the list. After the first list, the view does nothing until `watch_when` is set.
    """

    def __init__(
        self,
        client: Client,
        query: Query,
        on_change: Callable[[str | None], object],
        period: timedelta,
        *,
        watch: bool = True,
        watch_when: asyncio.Event | None = None,
        resumes: bool = False,
        observer: Observer | None = None,
        turns: Turns | None = None,
        before_list: Callable[[], Awaitable[None]] | None = None,
        gives_up_on: Collection[Reason] = (),
    ) -> None:
        self.query = query
        #: By `namespace/name`. It outlives an outage, and is empty until `synced`.
        self.items: dict[str, Object] = {}
        self.synced = False
        #: Why the latest list failed, if it did.
        self.error: ReloaderError | None = None
        #: When a list last succeeded after one had failed, on the monotonic clock.
        self.recovered_at = -math.inf
        #: Set once the first list has succeeded or failed.
        self.tried = asyncio.Event()
        self._client = client
        self._on_change = on_change
        self._period = period.total_seconds()
        self._watches, self._watch_when = watch, watch_when
        self._resumes = resumes and watch
        self._observer = observer or Observer()
        self._backoff = Backoff(period)
        self._version = ""
        self._size = 0
        self._turns = turns
        self._before_list = before_list
        self._gives_up_on = gives_up_on
        self._retry_at = 0.0
        self._quiet_until = 0.0
        self._round: asyncio.Timeout | None = None

    @property
    def only(self) -> Object | None:
        """The one object of a query by name, or None if it does not exist."""
        return next(iter(self.items.values()), None)

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):  # This is how `refresh` ends a round.
                async with asyncio.timeout(None) as self._round:
                    try:
                        await self._list_and_watch()
                    finally:
                        self._round = None

    async def refresh(self) -> None:
        """List now, beside the watch, for a caller that cannot afford to rely on one that may be dead."""
        version, was_failing = self._version, bool(self.error)
        if time.monotonic() < self._retry_at or (self._resumes and not self.synced):
            return
        try:
            async with asyncio.timeout(REFRESH_SECONDS):
                listing = await self._read()
        except TimeoutError:
            return
        except ReloaderError as error:
            self._listed(error)
            if not was_failing:
                self._start_over()
            return
        # If the watch spoke meanwhile, it is alive, and its copy may be newer than this reply.
        if self._version == version and (self._take(listing) or was_failing):
            self._start_over()

    def _start_over(self) -> None:
        if self._round and not self._round.expired():
            self._round.reschedule(0)

    async def _list_and_watch(self) -> None:
        try:
            async with self._turns.take() if self._turns else nullcontext():
                # Never later than the period; earlier by a little, so that replicas drift apart.
                next_list = time.monotonic() + self._period * random.uniform(0.9, 1)
                await self._list()
            if self._watch_when:
                await self._watch_when.wait()
            if self._watches:
                await self._watch_until(next_list)
            else:
                await asyncio.sleep(next_list - time.monotonic())
            self._backoff.reset()
        except ReloaderError as error:
            if error.reason in self._gives_up_on:
                raise
            delay = self._backoff.next(error.retry_after, in_outage=error.is_outage)
            level = self._log_level(error)
            log.log(level, "%s; listing again in %.1f s", error, delay, extra={"reason": error.reason})
            await asyncio.sleep(delay)

    def _log_level(self, error: ReloaderError) -> int:
        if error.is_outage and self.error:  # Its quick retries would flood the log.
            if time.monotonic() < self._quiet_until:
                return logging.DEBUG
            self._quiet_until = time.monotonic() + CAP
        return logging.INFO if error.reason is Reason.GONE else logging.WARNING

    async def _list(self) -> None:
        try:
            listing = await self._read()
        except ReloaderError as error:
            self._listed(error)
            raise
        self._version = listing.version
        self._take(listing)

    async def _read(self) -> Listing:
        if self._resumes and self.synced:
            try:
                return await self._catch_up()
            except ReloaderError as error:
                if error.reason is not Reason.GONE:
                    raise
        if self._before_list:
            await self._before_list()
        return await self._client.list(self.query)

    async def _catch_up(self) -> Listing:
        """Work out what a list would give, from a watch of one second."""
        items, version = dict(self.items), self._version
        try:
            async with (
                asyncio.timeout(1 + GRACE_SECONDS),
                aclosing(self._client.watch(self.query, version, 1)) as events,
            ):
                async for event in events:
                    version = event.item["metadata"]["resourceVersion"]
                    if event.type == "DELETED":
                        items.pop(key_of(event.item), None)
                    elif event.type != "BOOKMARK":
                        items[key_of(event.item)] = event.item
        except TimeoutError:
            raise self._stalled() from None
        return Listing(list(items.values()), version)

    def _stalled(self) -> ApiError:
        return ApiError(Reason.STALLED, f"the watch of {self.query} went silent")

    def _take(self, listing: Listing) -> bool:
        """Replace the items with a list's, and return whether any changed."""
        before, self.items = self.items, {key_of(item): item for item in listing.items}
        if self.error:
            self.recovered_at = time.monotonic()
        self.synced, self.error, self._size = True, None, listing.size
        changed = [
            key for key in before | self.items if not same_version(before.get(key), self.items.get(key))
        ]
        for key in changed:
            self._on_change(key)
        self._listed(None)
        return bool(changed)

    def _listed(self, error: ReloaderError | None) -> None:
        if error and error.reason in self._gives_up_on:
            return
        self.error = error
        self._retry_at = time.monotonic() + min(error.retry_after if error else 0, LONGEST_RETRY_AFTER)
        self.tried.set()
        self._observer.listed(error)
        self._on_change(None)

    async def _watch_until(self, next_list: float) -> None:
        try:
            while (remaining := next_list - time.monotonic()) > 0:
                await self._watch_once(remaining)
        except ReloaderError as error:
            self._observer.watch_failed(error)
            raise

    async def _watch_once(self, remaining: float) -> None:
        seconds = min(random.randint(*WATCH_SECONDS), math.ceil(remaining) + 1)
        stalled_after = seconds + GRACE_SECONDS
        started = time.monotonic()
        try:
            async with (
                asyncio.timeout(min(remaining, stalled_after)),
                aclosing(self._client.watch(self.query, self._version, seconds)) as events,
            ):
                async for event in events:
                    self._apply(event)
        except TimeoutError:
            if remaining <= stalled_after:
                return
            raise self._stalled() from None
        if time.monotonic() - started < SHORTEST_WATCH_SECONDS:
            raise ApiError(Reason.ENDED_EARLY, f"the watch of {self.query} ended at once")
        self._backoff.reset()

    def _apply(self, event: WatchEvent) -> None:
        self._version = event.item["metadata"]["resourceVersion"]
        if event.type == "BOOKMARK":
            return
        key = key_of(event.item)
        if event.type == "DELETED":
            self.items.pop(key, None)
        else:
            self.items[key] = event.item
            if self.query.max_bytes:
                self._size += self.query.size_of(event.item)
                if self._size > self.query.max_bytes:
                    self._start_over()  # The sum includes what has gone since the list. A new one is exact.
        self._on_change(key)

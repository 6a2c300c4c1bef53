"""A local copy of the objects that match a query: list every period, and watch in between."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import aclosing
from datetime import timedelta

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.resources import Object, Query, key_of, same_version

log = logging.getLogger(__name__)

# A dead connection looks like an idle watch. So the server is asked to end each watch after a short
# while, and one that outlives that by the grace has stalled. The range spreads replicas' reconnects.
WATCH_SECONDS = (22, 28)
GRACE_SECONDS = 3.0
# A watch that the server ends sooner than this counts as a failure, so that it is retried with backoff.
SHORTEST_WATCH_SECONDS = 1.0


class Observer:
    """Told how a view's requests went. This one keeps nothing; the runtime's keeps metrics."""

    def listed(self, error: ReloaderError | None) -> None:
        pass

    def watch_failed(self, error: ReloaderError) -> None:
        pass


class View:
    """`on_change` gets the key of each object that changed, and None after each attempt to list."""

    def __init__(
        self,
        client: Client,
        query: Query,
        on_change: Callable[[str | None], object],
        period: timedelta,
        *,
        watch: bool = True,
        observer: Observer | None = None,
    ) -> None:
        self.query = query
        #: By `namespace/name`. It outlives an outage, and is empty until `synced`.
        self.items: dict[str, Object] = {}
        self.synced = False
        #: Why the latest list failed, if it did.
        self.error: ReloaderError | None = None
        #: Set once the first list has succeeded or failed.
        self.tried = asyncio.Event()
        self._client = client
        self._on_change = on_change
        self._period = period.total_seconds()
        self._watches = watch
        self._observer = observer or Observer()
        self._backoff = Backoff(period)
        self._version = ""

    @property
    def only(self) -> Object | None:
        """The object, for a query by name."""
        return next(iter(self.items.values()), None)

    async def run(self) -> None:
        while True:
            # Never later than the period; earlier by a little, so that replicas drift apart.
            next_list = time.monotonic() + self._period * random.uniform(0.9, 1)
            try:
                await self._list()
                if self._watches:
                    await self._watch_until(next_list)
                else:
                    await asyncio.sleep(next_list - time.monotonic())
                self._backoff.reset()
            except ReloaderError as error:
                delay = self._backoff.next(error.retry_after)
                level = logging.INFO if error.reason is Reason.GONE else logging.WARNING
                log.log(level, "%s; listing again in %.1f s", error, delay, extra={"reason": error.reason})
                await asyncio.sleep(delay)

    async def _list(self) -> None:
        before = self.items
        try:
            listing = await self._client.list(self.query)
        except ReloaderError as error:
            self._listed(error)
            raise
        self.items = {key_of(item): item for item in listing.items}
        self._version, self.synced = listing.version, True
        for key in before | self.items:
            if not same_version(before.get(key), self.items.get(key)):
                self._on_change(key)
        self._listed(None)

    def _listed(self, error: ReloaderError | None) -> None:
        self.error = error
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
                    self._apply(event.type, event.item)
        except TimeoutError:
            if remaining <= stalled_after:
                return
            raise ApiError(Reason.STALLED, f"the watch of {self.query} went silent") from None
        if time.monotonic() - started < SHORTEST_WATCH_SECONDS:
            raise ApiError(Reason.ENDED_EARLY, f"the watch of {self.query} ended at once")
        self._backoff.reset()

    def _apply(self, change: str, item: Object) -> None:
        self._version = item["metadata"]["resourceVersion"]
        if change == "BOOKMARK":
            return
        key = key_of(item)
        if change == "DELETED":
            self.items.pop(key, None)
        else:
            self.items[key] = item
        self._on_change(key)

"""Notice when a webhook's object changes. Nothing is kept, since the audit reads all afresh."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from datetime import timedelta

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError, interpreting
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.resources import Object, Query, Resource
from reloader.kube.view import GRACE_SECONDS, SHORTEST_WATCH_SECONDS, WATCH_SECONDS

log = logging.getLogger(__name__)


class Changes:
    """`on_change` gets each object that changed, and whether it now calls a server."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        on_change: Callable[[Reference, bool], None],
        period: timedelta,
    ) -> None:
        self._client, self._resource, self._on_change, self._period = client, resource, on_change, period
        self._backoff = Backoff(period)
        self._version = ""
        #: Set once no change can slip by, or the first try has failed.
        self.tried = asyncio.Event()

    async def run(self) -> None:
        has_warned = False
        while True:
            try:
                self._version = self._version or await self._present_version()
                self.tried.set()
                await self._watch_once()
                self._backoff.reset()
            except ReloaderError as error:
                self.tried.set()
                is_denied = error.reason is Reason.FORBIDDEN
                if is_denied and not has_warned:
                    log.warning("%s; until then a change waits for the next sync period", error)
                has_warned = is_denied
                self._version = "" if error.reason is Reason.GONE else self._version
                delay = self._period.total_seconds() if is_denied else self._backoff.next(error.retry_after)
                await asyncio.sleep(delay)

    async def _present_version(self) -> str:
        async with aclosing(
            self._client.pages(Query(self._resource, page_size=1), metadata_only=True)
        ) as pages:
            return (await anext(pages)).version

    async def _watch_once(self) -> None:
        seconds, clock = WATCH_SECONDS[0], asyncio.get_running_loop().time
        started = clock()
        try:
            async with (
                asyncio.timeout(seconds + GRACE_SECONDS),
                aclosing(self._client.watch(Query(self._resource), self._version, seconds)) as events,
            ):
                async for event in events:
                    self._version = event.item["metadata"]["resourceVersion"]
                    if event.type != "BOOKMARK":
                        self._tell(event.item)
        except TimeoutError:
            raise ApiError(Reason.STALLED, f"the watch of {self._resource} went silent") from None
        if clock() - started < SHORTEST_WATCH_SECONDS:
            raise ApiError(Reason.ENDED_EARLY, f"the watch of {self._resource} ended at once")

    def _tell(self, item: Object) -> None:
        reference = Reference(self._resource, item["metadata"]["name"])
        with interpreting(reference):
            self._on_change(reference, bool(reference.calls(item)))

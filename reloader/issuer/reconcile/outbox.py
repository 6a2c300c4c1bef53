"""Events, sent apart from the work: a webhook that is down can make each take its whole timeout."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from reloader.kube.events import Recorder
from reloader.kube.named import NamedObject

log = logging.getLogger(__name__)

CAPACITY = 4096
FLUSH_SECONDS = 5.0


class Outbox:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._queue: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue(CAPACITY)

    def post(self, about: NamedObject, reason: str, message: str, *, warning: bool = False) -> None:
        metadata = {"namespace": about.namespace, "name": about.name}
        if about.item:
            metadata["uid"] = about.item["metadata"]["uid"]
        item = {"metadata": metadata}
        try:
            self._queue.put_nowait(
                partial(self._recorder.record, about.resource, item, reason, message, warning=warning)
            )
        except asyncio.QueueFull:
            log.debug("dropped the Event %s: too many are waiting", reason)

    async def run(self) -> None:
        while True:
            send = await self._queue.get()
            await send()
            self._queue.task_done()

    async def flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._queue.join()

"""Kubernetes Events, which `kubectl describe` shows beside an object."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import EVENTS, Object, Resource
from reloader.pki.info import rfc3339
from reloader.text import one_line

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0
QUEUE_CAPACITY = 4096
FLUSH_SECONDS = 5.0
_REMEMBERED = 1024
_LONGEST_MESSAGE = 1024


class Recorder:
    """`post` queues an Event and `run` sends it, since a webhook that is down can hold each for its timeout.

    An Event that cannot be written is logged and dropped. An identical one is not soon repeated.
    """

    def __init__(
        self,
        client: Client,
        component: str,
        *,
        repeat_seconds: float = REPEAT_SECONDS,
        optional: bool = False,
    ) -> None:
        """If Events are `optional`, it is no fault that RBAC forbids them."""
        self._client = client
        self._component = component
        self._repeat_seconds = repeat_seconds
        self._optional = optional
        self._sent: dict[int, float] = {}
        self._queue: asyncio.Queue[tuple[int, Object]] = asyncio.Queue(QUEUE_CAPACITY)

    def post(
        self, resource: Resource, item: Object, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """`item` needs only its metadata: the name, and the namespace and uid if it has them."""
        about = {key: value for key in ("namespace", "name", "uid") if (value := item["metadata"].get(key))}
        key = hash((resource, *about.values(), reason, message))
        if not self._is_due(key):
            return
        now = rfc3339(datetime.now(UTC))
        event = {
            # Events about objects without a namespace go to `default`.
            "metadata": {
                "generateName": f"{self._component}-",
                "namespace": about.get("namespace", "default"),
            },
            "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind} | about,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": one_line(message, _LONGEST_MESSAGE),
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._queue.put_nowait((key, event))
        except asyncio.QueueFull:
            self._sent.pop(key, None)
            log.debug("dropped the Event %s: too many are waiting", reason)

    async def run(self) -> None:
        while True:
            await self._send(*await self._queue.get())
            self._queue.task_done()

    async def flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._queue.join()

    async def _send(self, key: int, event: Object) -> None:
        try:
            await self._client.create(EVENTS, event)
        except ReloaderError as error:
            if error.reason is not Reason.FORBIDDEN:  # The next one may get through.
                self._sent.pop(key, None)
            level = logging.DEBUG if self._optional and error.reason is Reason.FORBIDDEN else logging.WARNING
            log.log(level, "dropped the Event %s: %s", event["reason"], error, extra={"reason": error.reason})

    def _is_due(self, key: int) -> bool:
        now = time.monotonic()
        if key in self._sent and now - self._sent[key] < self._repeat_seconds:
            return False
        self._sent[key] = now
        if len(self._sent) > _REMEMBERED:
            del self._sent[next(iter(self._sent))]
        return True

"""Kubernetes Events, which `kubectl describe` shows beside an object."""

import asyncio
import hashlib
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import EVENTS, Object, Resource
from reloader.pki.info import rfc3339
from reloader.text import one_line

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0
QUEUE_CAPACITY = 25_000  # Above the requests that the signer can have pending.
FLUSH_SECONDS = 5.0
_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024
_OUTAGE = (Reason.UNREACHABLE, Reason.THROTTLED)


class _Notice(NamedTuple):
    """What an Event says. It waits in the queue in this form, which is smaller than the object."""

    resource: Resource
    namespace: str | None
    name: str | None
    uid: str | None
    reason: str
    message: str
    warning: bool


class Recorder:
    """`post` queues an Event and `run` sends it, since a webhook that is down can hold each for its timeout.

    An Event that cannot be written is logged and dropped. In an outage the next one waits a little, so that a
    long queue is not lost all at once. An identical Event is not soon repeated.
    """

    def __init__(
        self,
        client: Client,
        component: str,
        *,
        repeat_seconds: float = REPEAT_SECONDS,
        optional: bool = False,
        once: bool = False,
    ) -> None:
        """If Events are `optional`, it is no fault that RBAC forbids them.

        With `once`, each is named after what it says, so that a replica or a restart adds no second one. It
        then also waits out an outage, since its caller will not post it again.
        """
        self._client = client
        self._component = component
        self._repeat_seconds = repeat_seconds
        self._optional = optional
        self._once = once
        self._sent: dict[int, float] = {}
        self._outage = Backoff(timedelta.max)
        self._queue: asyncio.Queue[tuple[_Notice, datetime]] = asyncio.Queue(QUEUE_CAPACITY)

    def post(
        self, resource: Resource, item: Object, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """`item` needs only its metadata: the name, and the namespace and uid if it has them."""
        namespace, name, uid = map(item["metadata"].get, ("namespace", "name", "uid"))
        notice = _Notice(resource, namespace, name, uid, reason, one_line(message, _LONGEST_MESSAGE), warning)
        if self._queue.full():
            log.debug("dropped the Event %s: too many are waiting", reason)
        elif self._is_due(hash(notice)):
            self._queue.put_nowait((notice, datetime.now(UTC)))

    async def run(self) -> None:
        while True:
            pause = await self._send(*await self._queue.get())
            self._queue.task_done()
            await asyncio.sleep(pause)

    async def flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._queue.join()

    async def _send(self, notice: _Notice, posted: datetime) -> float:
        """Returns the seconds to wait before the next."""
        try:
            await self._create(self._event(notice, posted))
        except ReloaderError as error:
            if error.reason is not Reason.FORBIDDEN:  # The next one may get through.
                self._sent.pop(hash(notice), None)
            level = logging.DEBUG if self._optional and error.reason is Reason.FORBIDDEN else logging.WARNING
            log.log(level, "dropped the Event %s: %s", notice.reason, error, extra={"reason": error.reason})
            if error.is_outage:
                return self._outage.next(error.retry_after, in_outage=True)
        self._outage.reset()
        return 0

    async def _create(self, event: Object) -> None:
        backoff = Backoff(timedelta.max)
        while True:
            try:
                await self._client.create(EVENTS, event)
                return
            except ReloaderError as error:
                if self._once and error.reason is Reason.CONFLICT:
                    return
                if not (self._once and error.reason in _OUTAGE):
                    raise
                await asyncio.sleep(backoff.next(error.retry_after))

    def _event(self, notice: _Notice, posted: datetime) -> Object:
        about = {"namespace": notice.namespace, "name": notice.name, "uid": notice.uid}
        digest = hashlib.sha256(f"{notice.uid} {notice.reason} {notice.message}".encode()).hexdigest()[:20]
        prefix = f"{self._component}-"
        return {
            # Events about objects without a namespace go to `default`.
            "metadata": {"namespace": notice.namespace or "default"}
            | ({"name": prefix + digest} if self._once else {"generateName": prefix}),
            "involvedObject": {"apiVersion": notice.resource.api_version, "kind": notice.resource.kind}
            | {key: value for key, value in about.items() if value},
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": self._component},
            "firstTimestamp": rfc3339(posted),
            "lastTimestamp": rfc3339(posted),
            "count": 1,
        }

    def _is_due(self, key: int) -> bool:
        now = time.monotonic()
        if key in self._sent and now - self._sent[key] < self._repeat_seconds:
            return False
        self._sent[key] = now
        if len(self._sent) > _REMEMBERED:
            del self._sent[next(iter(self._sent))]
        return True

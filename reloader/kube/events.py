"""Write Kubernetes Events, which `kubectl describe` shows beside an object."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import EVENTS, Object, Resource
from reloader.pki.info import rfc3339
from reloader.tasks import Background, forever
from reloader.text import one_line

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0
QUEUE_CAPACITY = 25_000  # Above the requests that the signer can have pending.
#: A flush gives up when no Event has been answered for this long.
FLUSH_SECONDS = 5.0
_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024


class _Notice(NamedTuple):
    """An Event waits in the queue in this form, which is smaller than the object."""

    resource: Resource
    namespace: str | None
    name: str | None
    uid: str | None
    reason: str
    message: str
    warning: bool


class Recorder:
    """`post` queues an Event and `run` sends it, since a webhook that is down can hold each for its timeout.

    An Event waits out an outage. One that is refused is logged and dropped. An identical Event is not soon
    repeated, and Events with the same `topic` keep their order.
    """

    def __init__(
        self,
        client: Client,
        component: str,
        *,
        repeat_seconds: float = REPEAT_SECONDS,
        optional: bool = False,
        once: bool = False,
        at_once: int = 1,
    ) -> None:
        """If Events are `optional`, it is no fault that RBAC forbids them.

        With `once`, each is named after what it says, so that a replica or a restart adds no second one.
        """
        self._client = client
        self._component = component
        self._repeat_seconds = repeat_seconds
        self._optional = optional
        self._once = once
        self._sent: dict[int, float] = {}
        self._queues = [asyncio.Queue[tuple[_Notice, datetime]]() for _ in range(at_once)]
        self._answered = asyncio.Event()
        #: How many Events are queued or on their way.
        self.pending = 0

    def post(
        self,
        resource: Resource,
        item: Object,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        topic: Hashable = None,
    ) -> None:
        """`item` needs only its metadata: the name, and the namespace and uid if it has them."""
        namespace, name, uid = map(item["metadata"].get, ("namespace", "name", "uid"))
        notice = _Notice(resource, namespace, name, uid, reason, one_line(message, _LONGEST_MESSAGE), warning)
        if self.pending >= QUEUE_CAPACITY:
            log.debug("dropped the Event %s: too many are waiting", reason)
        elif self._is_due(hash(notice)):
            self.pending += 1
            self._queues[hash(topic) % len(self._queues)].put_nowait((notice, datetime.now(UTC)))

    async def run(self) -> None:
        async with Background(*(partial(self._drain, queue) for queue in self._queues)):
            await forever()

    async def flush(self) -> None:
        """Wait until every Event is sent, for as long as the API server keeps answering."""
        try:
            while self.pending:
                self._answered.clear()
                async with asyncio.timeout(FLUSH_SECONDS):
                    await self._answered.wait()
        except TimeoutError:
            log.warning("dropped %d Events: the API server took none for %g s", self.pending, FLUSH_SECONDS)

    async def _drain(self, queue: asyncio.Queue[tuple[_Notice, datetime]]) -> None:
        while True:
            notice, posted = await queue.get()
            try:
                await self._create(self._event(notice, posted))
            except ReloaderError as error:
                is_forbidden = error.reason is Reason.FORBIDDEN
                if not is_forbidden:  # The next one may get through.
                    self._sent.pop(hash(notice), None)
                level = logging.DEBUG if self._optional and is_forbidden else logging.WARNING
                log.log(
                    level, "dropped the Event %s: %s", notice.reason, error, extra={"reason": error.reason}
                )
            self.pending -= 1
            self._answered.set()

    async def _create(self, event: Object) -> None:
        backoff = Backoff(timedelta.max)
        while True:
            try:
                await self._client.create(EVENTS, event)
                return
            except ReloaderError as error:
                if error.reason is Reason.CONFLICT:  # An earlier try or another replica has stored it.
                    return
                if not (error.is_outage or error.reason is Reason.THROTTLED):
                    raise
                await asyncio.sleep(backoff.next(error.retry_after))

    def _event(self, notice: _Notice, posted: datetime) -> Object:
        about = {"namespace": notice.namespace, "name": notice.name, "uid": notice.uid}
        digest = hashlib.sha256(f"{notice.uid} {notice.reason} {notice.message}".encode()).hexdigest()[:20]
        name = f"{self._component}-{digest if self._once else os.urandom(10).hex()}"
        return {
            # Events about objects without a namespace go to `default`.
            "metadata": {"namespace": notice.namespace or "default", "name": name},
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

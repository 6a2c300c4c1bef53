"""Kubernetes Events, which `kubectl describe` shows beside an object."""

import logging
import time
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import EVENTS, Object, Resource
from reloader.pki.info import rfc3339

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0
_REMEMBERED = 1024
_LONGEST_MESSAGE = 1024


class Recorder:
    """An Event that cannot be written is logged and dropped. An identical one is not soon repeated."""

    def __init__(self, client: Client, component: str) -> None:
        self._client = client
        self._component = component
        self._sent: dict[int, float] = {}

    async def record(
        self, resource: Resource, item: Object, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """`item` needs only its metadata: the name, and the namespace and uid if it has them."""
        about = {
            key: item["metadata"][key] for key in ("namespace", "name", "uid") if key in item["metadata"]
        }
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
            "message": message[:_LONGEST_MESSAGE],
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._client.create(EVENTS, event)
        except ReloaderError as error:
            if error.reason is not Reason.FORBIDDEN:  # The next one may get through.
                self._sent.pop(key, None)
            log.warning("dropped the Event %s: %s", reason, error, extra={"reason": error.reason})

    def _is_due(self, key: int) -> bool:
        now = time.monotonic()
        if key in self._sent and now - self._sent[key] < REPEAT_SECONDS:
            return False
        self._sent[key] = now
        if len(self._sent) > _REMEMBERED:
            del self._sent[next(iter(self._sent))]
        return True

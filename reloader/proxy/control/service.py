"""Write the LoadBalancer Service, but not so often that two replicas fight over it."""

import logging
import time
from collections import deque

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import SERVICES
from reloader.proxy.control.load_balancer import ServiceChange, ServiceWrite
from reloader.proxy.control.objects import ignoring_lost_race

log = logging.getLogger(__name__)

# Replicas can disagree, in a rollout or about the nodes, and each write wakes the other to undo it.
WRITES_A_MINUTE = 10


class ServiceWriter:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client = client
        self._title = f"Service {namespace}/{name}"
        self._writes: deque[float] = deque(maxlen=WRITES_A_MINUTE)

    async def apply(self, write: ServiceWrite) -> None:
        self._check_pace()
        if write.change is ServiceChange.CREATE:
            with ignoring_lost_race(Reason.CONFLICT):
                await self._client.create(SERVICES, write.service)
        else:
            send = self._client.update if write.change is ServiceChange.REPAIR else self._client.delete
            with ignoring_lost_race(Reason.CONFLICT, Reason.NOT_FOUND):
                await send(SERVICES, write.service)
        self._writes.append(time.monotonic())
        log.info("%s %s", write.change, self._title)

    def _check_pace(self) -> None:
        if len(self._writes) == WRITES_A_MINUTE and time.monotonic() - self._writes[0] < 60:
            raise ReloaderError(
                Reason.CONFLICT,
                f"{self._title} keeps being changed back",
                "give all replicas the same settings, and a mode other than auto",
            )

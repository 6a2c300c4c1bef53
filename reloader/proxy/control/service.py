"""Carry out the decision for the LoadBalancer Service."""

import logging
import time
from collections import deque

from reloader.errors import ConfigError, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.named import NamedObjects, ignoring_lost_race
from reloader.kube.resources import SERVICES
from reloader.proxy.control import decide
from reloader.proxy.control.decide import ServiceChange
from reloader.proxy.settings import Settings

log = logging.getLogger(__name__)

# Replicas can disagree, in a rollout or about the nodes, and each write wakes the other to undo it.
WRITES_A_MINUTE = 10


class ServiceWriter:
    def __init__(self, settings: Settings, client: Client, objects: NamedObjects) -> None:
        self._settings = settings
        self._client = client
        self._objects = objects
        self._title = f"Service {objects.namespace}/{settings.service}"
        self._writes: deque[float] = deque(maxlen=WRITES_A_MINUTE)

    def addresses(self) -> list[str]:
        """Empty while the Service cannot be read: the leaf does not wait for it."""
        return decide.addresses(self._objects.peek(SERVICES, self._settings.service))

    async def keep(self, port: int) -> None:
        name, selector = self._settings.service, self._settings.pod_selector
        if not selector:
            raise ConfigError(
                f"{self._title} needs the labels of the proxy's pods",
                "set RELOADER_POD_SELECTOR, or an endpoint in the ConfigMap",
            )
        wanted = decide.load_balancer(self._objects.namespace, name, selector, port)
        await self._apply(decide.decide_service(self._objects.get(SERVICES, name), wanted))

    async def remove(self) -> None:
        await self._apply(decide.decide_service(self._objects.get(SERVICES, self._settings.service), None))

    async def _apply(self, decision: decide.ServiceDecision) -> None:
        if decision.change is ServiceChange.NONE:
            return
        if decision.change is ServiceChange.NAME_TAKEN:
            raise ReloaderError(
                Reason.CONFLICT,
                f"{self._title} was not made by the proxy, and is left alone",
                "delete it, or set its address as the endpoint",
            )
        self._check_pace()
        if decision.change is ServiceChange.CREATE:
            with ignoring_lost_race(Reason.CONFLICT):
                await self._client.create(SERVICES, decision.service)
        else:
            write = self._client.update if decision.change is ServiceChange.REPAIR else self._client.delete
            with ignoring_lost_race(Reason.CONFLICT, Reason.NOT_FOUND):
                await write(SERVICES, decision.service)
        self._writes.append(time.monotonic())
        log.info("%s %s", decision.change, self._title)

    def _check_pace(self) -> None:
        if len(self._writes) == WRITES_A_MINUTE and time.monotonic() - self._writes[0] < 60:
            raise ReloaderError(
                Reason.CONFLICT,
                f"{self._title} keeps being changed back",
                "give all replicas the same settings, and a mode other than auto",
            )

"""Shake hands with endpoints: each once, as many at a time as we may, and with no request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Self

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.portforward import forward
from reloader.tls.probe import TIMEOUT_SECONDS, Handshake, Stream, shake_hands
from reloader.webhooks import answers
from reloader.webhooks.loopback import shares_loopback
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer

#: At most this many endpoints are dialled at a time, unless the caller says otherwise.
SOCKETS = 128


class Dialler:
    """For one round. Leaving it ends the handshakes that are still under way."""

    def __init__(self, client: Client, *, is_inside: bool, sockets: int = SOCKETS) -> None:
        """Outside the cluster a pod's address means nothing, or means some other machine."""
        self._client, self._is_inside = client, is_inside
        self._dials: dict[tuple[Endpoint, str, bool], asyncio.Task[Answer]] = {}
        self._read: dict[tuple[Handshake, int], Answer] = {}
        self._turn = asyncio.Lock()
        # Out of descriptors, we would report a healthy endpoint as out of reach.
        self._sockets = asyncio.Semaphore(sockets)
        self._shares_loopback: bool | None = False if is_inside else None
        self._asking = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if running := [dial for dial in self._dials.values() if dial.cancel()]:
            await asyncio.wait(running)

    async def answers(self, entry: Entry, route: Route) -> dict[Endpoint, Answer]:
        dials = {endpoint: self._once(endpoint, entry) for endpoint in route.endpoints}
        # Shielded, since other entries may wait for the same handshake.
        return {endpoint: await asyncio.shield(dial) for endpoint, dial in dials.items()}

    def _once(self, endpoint: Endpoint, entry: Entry) -> asyncio.Task[Answer]:
        key = replace(endpoint, is_ready=True), entry.host, entry.offers_http2
        if key not in self._dials:
            self._dials[key] = asyncio.create_task(self._dial(*key))
        return self._dials[key]

    async def _dial(self, endpoint: Endpoint, host: str, offers_http2: bool) -> Answer:
        if endpoint.is_external and endpoint.is_loopback and not await self._is_beside_api_server():
            cause = "it is on the control plane's own loopback, which cannot be reached from here"
            return Answer(fault=Fault(Reason.CONTROL_PLANE, cause, "nothing, if your provider runs it"))
        is_direct = self._is_inside or endpoint.is_external
        if not (is_direct or endpoint.pod):
            cause = "it is not a pod, so no port-forward leads there"
            return Answer(fault=Fault(Reason.UNREACHABLE, cause, answers.IN_A_POD))
        # One starts in each turn of the event loop. If all started in one, they would advance in step, and on
        # a slow machine our own work on the others would use up each one's time.
        async with self._turn:
            await asyncio.sleep(0)
        namespace, _, pod = (endpoint.pod or "").partition("/")
        way = _connect(endpoint) if is_direct else forward(self._client, namespace, pod, endpoint.port)
        try:
            async with self._sockets, asyncio.timeout(TIMEOUT_SECONDS), way as stream:
                handshake = await shake_hands(stream, host, offers_http2=offers_http2)
        except ApiError as error:
            return answers.not_forwarded(error, endpoint)
        except OSError as error:
            return answers.not_reached(error, endpoint)
        except ValueError:  # From the IDNA codec, for a label that is empty or too long.
            fault = Fault(Reason.UNREACHABLE, "that is no host name", "correct it")
            return Answer(fault=fault, is_certain=True)
        # Replicas that serve one chain share its object, and so the work of verifying it.
        if (handshake, endpoint.port) not in self._read:
            self._read[handshake, endpoint.port] = answers.read(handshake, endpoint)
        return self._read[handshake, endpoint.port]

    async def _is_beside_api_server(self) -> bool:
        async with self._asking:
            if self._shares_loopback is None:
                self._shares_loopback = await shares_loopback(self._client)
            return self._shares_loopback


@dataclass(frozen=True)
class _Socket:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read(self) -> bytes:
        return await self.reader.read(65536)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)


@asynccontextmanager
async def _connect(endpoint: Endpoint) -> AsyncIterator[Stream]:
    reader, writer = await asyncio.open_connection(endpoint.address, endpoint.port)
    try:
        yield _Socket(reader, writer)
    finally:
        writer.close()

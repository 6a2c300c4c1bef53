"""Connect to a pod's port by way of the API server and the kubelet, as `kubectl port-forward` does.

It speaks the kubelet's WebSocket protocol, which needs no SPDY: each message starts with its channel's
number, and the first on each channel only repeats the port.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from reloader.errors import Reason
from reloader.kube.client import Client
from reloader.kube.failures import WIRE_ERRORS, Action, ApiError, refusal, unreachable
from reloader.kube.resources import PODS

_PROTOCOL = "v4.channel.k8s.io"
_DATA = 0
_CLOSE_SECONDS = 0.2
_LONGEST_MESSAGE = 300


class Tunnel:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse, action: Action) -> None:
        self._socket, self._action = socket, action
        self._opened: set[int] = set()
        #: Whether the pod has sent anything.
        self.has_answered = False

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end. Raises ApiError if the pod was never reached."""
        async for message in self._socket:
            if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
                continue
            channel, data = message.data[0], bytes(message.data[1:])
            if channel not in self._opened:
                self._opened.add(channel)
                data = data[2:]
            if data and channel == _DATA:
                self.has_answered = True
                return data
            if data and not self.has_answered:
                said = data.decode(errors="replace")[-_LONGEST_MESSAGE:]
                reason = Reason.NOT_LISTENING if "connection refused" in said.lower() else Reason.UNREACHABLE
                raise ApiError(reason, f"cannot {self._action}: {said}", "try `kubectl port-forward`")
        if not self.has_answered:
            cause = f"cannot {self._action}: the tunnel closed before the pod answered"
            raise ApiError(Reason.UNREACHABLE, cause, "try `kubectl port-forward`")
        return b""

    async def write(self, data: bytes) -> None:
        with suppress(*WIRE_ERRORS):  # The next read says why.
            await self._socket.send_bytes(bytes([_DATA]) + data)


@asynccontextmanager
async def forward(client: Client, namespace: str, pod: str, port: int) -> AsyncIterator[Tunnel]:
    """Open a tunnel to a port on the pod's loopback address. Raises ApiError."""
    action = Action("get", PODS, namespace, pod, "portforward")
    path = f"{PODS.path(namespace, pod, action.subresource)}?ports={port}"
    try:
        socket = await client.transport.websocket(path, _PROTOCOL)
    except aiohttp.WSServerHandshakeError as error:
        raise refusal(action, error.status, None) from error
    except WIRE_ERRORS as error:
        raise unreachable(action, client.transport.credentials.server, error) from error
    try:
        yield Tunnel(socket, action)
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await socket.close()

"""Serve `/metrics`, `/healthz`, `/readyz` and `/status`.

A connection gets one answer, so neither a header nor a body is ever interpreted, and a scraper keeps no
connection that could be dropped just as it is used. aiohttp.web would cost every pod 2 MiB for this.
"""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple, Protocol, cast

from prometheus_client import CollectorRegistry, generate_latest

from reloader.runtime.port import Peer, Port
from reloader.runtime.settings import Address

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 32 * 1024
IDLE_SECONDS = 10.0

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HEAD = re.compile(
    r"(?P<method>[A-Z]+) (?:http://[^/\s]*+)?(?P<path>/[^?\s]*+)\S* HTTP/1\.[01]\r?\n"
    r"(?:[\w!#$%&'*+.^`|~-]+:.*\n)*\r?\n",
    re.ASCII,
)


class Role(Protocol):
    def is_ready(self) -> bool: ...

    def status(self) -> Mapping[str, object]: ...


class _Reply(NamedTuple):
    status: HTTPStatus
    body: bytes | None = None
    content_type: str = "text/plain"

    def encode(self, method: str) -> bytes:
        status = f"{self.status.value} {self.status.phrase}"
        body = f"{status}\n".encode() if self.body is None else self.body
        head = (
            f"HTTP/1.1 {status}\r\n"
            f"Content-Type: {self.content_type}; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\n"
            "Allow: GET, HEAD\r\n"
            "Connection: close\r\n\r\n"
        )
        return head.encode() + (b"" if method == "HEAD" else body)


@asynccontextmanager
async def serve_endpoints(
    address: Address | None, registry: CollectorRegistry, role: Role, **checks: Callable[[], Awaitable[bool]]
) -> AsyncIterator[None]:
    """Serve the routes during the block. Each of the `checks` is one more, which answers 200 or 503."""
    if address is None:
        yield
        return

    async def route(name: str) -> _Reply:
        match name:
            case "metrics":
                return _Reply(HTTPStatus.OK, generate_latest(registry), "text/plain; version=0.0.4")
            case "healthz":  # A task that dies ends the process, so a process that answers is healthy.
                return _probe_reply(True)
            case "readyz":
                return _probe_reply(role.is_ready())
            case "status":
                status = json.dumps({"ready": role.is_ready(), **role.status()}, indent=2)
                return _Reply(HTTPStatus.OK, f"{status}\n".encode(), "application/json")
        return _probe_reply(await checks[name]()) if name in checks else _Reply(HTTPStatus.NOT_FOUND)

    port = Port(
        lambda peer: _Connection(peer, route), max_peers=MAX_CONNECTIONS, max_strangers=MAX_CONNECTIONS
    )
    try:
        await port.open(address, "change RELOADER_METRICS_ADDRESS")
        log.info("serving metrics and health on %s", port.address)
        yield
    finally:
        port.close()


def _probe_reply(passes: bool) -> _Reply:
    if passes:
        return _Reply(HTTPStatus.OK, b"ok\n")
    return _Reply(HTTPStatus.SERVICE_UNAVAILABLE, b"not ready; see /status\n")


class _Connection(asyncio.Protocol):
    """Anyone may connect, so a connection gets little time, little memory, and no line in the log."""

    def __init__(self, peer: Peer, route: Callable[[str], Awaitable[_Reply]]) -> None:
        self._peer, self._route = peer, route
        self._received = bytearray()
        self._deadline = asyncio.get_running_loop().call_later(IDLE_SECONDS, peer.drop)
        self._answering: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        searched = max(len(self._received) - 2, 0)
        self._received += data
        is_http = self._received[:1].isalpha()  # A client that speaks TLS learns of its mistake at once.
        if len(self._received) > MAX_REQUEST_BYTES:
            self._peer.drop()
        elif not self._answering and (not is_http or _END_OF_HEAD.search(self._received, searched)):
            self._deadline.cancel()
            self._answering = asyncio.create_task(self._answer())

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        if self._answering:
            self._answering.cancel()

    async def _answer(self) -> None:
        request = _HEAD.match(self._received.decode("latin-1"))
        method = request["method"] if request else ""
        if not request:
            reply = _Reply(HTTPStatus.BAD_REQUEST)
        elif method not in ("GET", "HEAD"):
            reply = _Reply(HTTPStatus.METHOD_NOT_ALLOWED)
        else:
            try:
                reply = await self._route(request["path"][1:])
            except Exception:
                log.exception("cannot answer %s; please report it", request["path"])
                reply = _Reply(HTTPStatus.INTERNAL_SERVER_ERROR)
        self._transport.write(reply.encode(method))
        self._transport.close()

"""`/metrics`, `/healthz`, `/readyz` and `/status`."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, generate_latest

from reloader.runtime.port import Peer, Port
from reloader.runtime.settings import Address

log = logging.getLogger(__name__)
#: What aiohttp logs to.
_server_log = log.getChild("server")

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 32 * 1024
IDLE_SECONDS = 10.0
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Role(Protocol):
    def is_ready(self) -> bool: ...

    def status(self) -> Mapping[str, object]: ...


@asynccontextmanager
async def serve_endpoints(
    address: Address | None, registry: CollectorRegistry, role: Role, **checks: Callable[[], Awaitable[bool]]
) -> AsyncIterator[None]:
    """Each of the `checks` is one more route, which answers 200 or 503."""
    if address is None:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _METRICS_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        # A task that dies ends the process, and a restart mends nothing else. To answer is to be healthy.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return _answer(role.is_ready())

    async def check(request: web.Request) -> web.Response:
        return _answer(await checks[request.path[1:]]())

    async def status(_: web.Request) -> web.Response:
        return web.json_response(
            text=json.dumps({"ready": role.is_ready(), **role.status()}, indent=2) + "\n"
        )

    app = web.Application(middlewares=[_one_request_only])
    app.add_routes(web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz, status))
    app.add_routes(web.get(f"/{name}", check) for name in checks)
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None, logger=_server_log)
    await runner.setup()
    server = cast(web.Server, runner.server)
    port = Port(partial(_Connection, server), max_peers=MAX_CONNECTIONS, max_strangers=MAX_CONNECTIONS)
    try:
        await port.open(address, "change RELOADER_METRICS_ADDRESS")
        log.info("serving metrics and health on %s", port.address)
        yield
    finally:
        port.close()
        await runner.cleanup()


class _Connection(asyncio.Protocol):
    """Stands before aiohttp. Anyone may connect, so a connection gets little time and little memory."""

    def __init__(self, server: web.Server, peer: Peer) -> None:
        self._http = server()
        self._peer = peer
        self._received = 0
        self._deadline = asyncio.get_running_loop().call_later(IDLE_SECONDS, peer.drop)

    def request_arrived(self) -> None:
        self._deadline.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > MAX_REQUEST_BYTES:
            self._peer.drop()
        else:
            self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._http.connection_lost(exc)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A stranger's malformed request gets no line in the log."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_server_log.addFilter(_is_our_fault)


@web.middleware
async def _one_request_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A scraper then keeps no connection that could be dropped just as it is used."""
    if request.transport:
        cast(_Connection, request.transport.get_protocol()).request_arrived()
    try:
        response = await handler(request)
    except web.HTTPException as refusal:
        refusal.force_close()
        raise
    response.force_close()
    return response


def _answer(passes: bool) -> web.Response:
    return web.Response(text="ok\n") if passes else web.Response(status=503, text="not ready; see /status\n")

"""`/metrics`, `/healthz`, `/readyz` and `/status`."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from reloader.errors import Reason, ReloaderError
from reloader.runtime.settings import Address

log = logging.getLogger(__name__)

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Role(Protocol):
    def is_ready(self) -> bool: ...

    def status(self) -> Mapping[str, object]: ...


@asynccontextmanager
async def serve_endpoints(
    address: Address | None, registry: CollectorRegistry, role: Role
) -> AsyncIterator[None]:
    if address is None:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _METRICS_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        # A task that dies ends the process, and a restart mends nothing else. To answer is to be healthy.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if role.is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not ready; see /status\n")

    async def status(_: web.Request) -> web.Response:
        return web.json_response(
            text=json.dumps({"ready": role.is_ready(), **role.status()}, indent=2) + "\n"
        )

    app = web.Application()
    app.add_routes(web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz, status))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise ReloaderError(
                Reason.PORT_BUSY,
                f"cannot listen on {address}: {error.strerror}; change RELOADER_METRICS_ADDRESS",
            ) from error
        log.info("serving metrics and health on %s", Address(address.host, runner.addresses[0][1]))
        yield
    finally:
        await runner.cleanup()

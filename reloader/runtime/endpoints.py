"""`/metrics`, `/healthz`, `/readyz` and `/status`."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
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

    app = web.Application()
    app.add_routes(web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz, status))
    app.add_routes(web.get(f"/{name}", check) for name in checks)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise ReloaderError(
                Reason.PORT_BUSY,
                f"cannot listen on {address}: {error.strerror}",
                "change RELOADER_METRICS_ADDRESS",
            ) from error
        log.info("serving metrics and health on %s", Address(address.host, runner.addresses[0][1]))
        yield
    finally:
        await runner.cleanup()


def _answer(passes: bool) -> web.Response:
    return web.Response(text="ok\n") if passes else web.Response(status=503, text="not ready; see /status\n")

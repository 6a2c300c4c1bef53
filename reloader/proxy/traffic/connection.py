"""One caller's connection: its limits, and each request's way from credential to reply."""

import asyncio
import logging
import socket
import sys
import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

from aiohttp import web

from reloader.kube.transport import Transport
from reloader.proxy.auth.client_certs import ClientCa, PeerCertificate, peer_certificate
from reloader.proxy.auth.identity import Identity
from reloader.proxy.auth.tokens import Tokens, bearer_token
from reloader.proxy.metrics import Metrics
from reloader.proxy.refusals import Refusal, RefusalReason
from reloader.proxy.traffic import audit
from reloader.proxy.traffic.forwarding import BUFFER_BYTES, forward
from reloader.proxy.traffic.headers import screen

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 16 * 1024
MAX_HEADERS = 64
IDLE_SECONDS = 120.0  # Above the 90 s of Go's clients, so that they close first and lose no request.
# TCP keep-alive: the watch of a caller that is gone without closing ends after a minute.
_TCP_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


@dataclass(frozen=True)
class Backend:
    """What all connections share."""

    upstream: Transport
    tokens: Tokens
    client_ca: ClientCa
    metrics: Metrics


class Callers(web.Server):
    """The connections accepted between one start of the listener and its stop."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(_handle, handler_cancellation=True)
        self.backend = backend
        self._open: dict[web.RequestHandler, asyncio.Transport] = {}
        self._is_closed = False

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        self._open[handler] = transport
        self.backend.metrics.connections.inc()
        if self._is_closed:  # Its handshake was under way when we closed the others.
            transport.abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        if self._open.pop(handler, None):
            self.backend.metrics.connections.dec()

    def close(self) -> None:
        """Drop every connection. That cancels its request, which frees the upstream one."""
        self._is_closed = True
        for transport in list(self._open.values()):
            transport.abort()


async def _handle(request: web.BaseRequest) -> web.StreamResponse:
    return await cast(_Connection, request.protocol).answer(request)


class _Connection(web.RequestHandler):
    def __init__(self, callers: Callers) -> None:
        super().__init__(
            callers,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=BUFFER_BYTES,
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
        )
        self._backend = callers.backend
        self._certificate: PeerCertificate | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._certificate = peer_certificate(transport.get_extra_info("ssl_object"))
        for name, value in _TCP_KEEP_ALIVE.items():
            if hasattr(socket, name):
                transport.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, getattr(socket, name), value
                )
        super().connection_made(transport)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        metrics = self._backend.metrics
        record = audit.Record(metrics, request.remote or "", request.method, request.raw_path)
        metrics.in_flight.inc()
        try:
            identity = await self._identify(request)
            record.user = identity.user
            outgoing = screen(request.method, request.raw_path, request.headers, identity)
            return await forward(self._backend.upstream, request, outgoing, record)
        except Refusal as refusal:
            return _refuse(record, refusal)
        except ConnectionError:
            raise asyncio.CancelledError from None  # As aiohttp does when a caller disconnects.
        except Exception:  # What one caller provokes must not end the others' sessions.
            self.log_exception()
            if request.writer.output_size:
                raise asyncio.CancelledError from None
            return _refuse(record, Refusal(RefusalReason.INTERNAL_ERROR, "the proxy failed; see its log"))
        finally:
            record.write(audit.CALLER_LEFT)
            metrics.in_flight.dec()

    async def _identify(self, request: web.BaseRequest) -> Identity:
        if self._certificate:
            return self._certificate.identify(self._backend.client_ca.roots(), datetime.now(UTC))
        return await self._backend.tokens.identify(bearer_token(request.headers.getall("Authorization", ())))

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """For a request that does not parse. aiohttp would log and echo the bad line, token and all."""
        refusal = Refusal(
            RefusalReason.MALFORMED,
            f"the request is not valid HTTP/1.1, has over {MAX_HEADERS} headers, "
            f"or has a line of over {MAX_LINE_BYTES // 1024} KiB",
        )
        return _refuse(audit.Record(self._backend.metrics, request.remote or ""), refusal)

    def log_exception(self, *_args: Any, **_kwargs: Any) -> None:
        """The kind and the place, but not the text, which may quote the request."""
        error = sys.exception()
        frames = "".join(traceback.format_tb(error.__traceback__)) if error else ""
        log.error("a request failed with %s", type(error).__name__, extra={"traceback": frames})


def _refuse(record: audit.Record, refusal: Refusal) -> web.Response:
    record.write(refusal.code, refusal)
    return refusal.response()

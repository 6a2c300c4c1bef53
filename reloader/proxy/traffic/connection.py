"""One caller's connection: its limits, and each request's way from credential to reply."""

import asyncio
import logging
import socket
import sys
import time
import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

from aiohttp import web

from reloader.kube.transport import Transport
from reloader.proxy.auth.bearer import bearer_token
from reloader.proxy.auth.client_certs import ClientCa, PeerCertificate, peer_certificate
from reloader.proxy.auth.identity import Identity
from reloader.proxy.auth.tokens import Tokens
from reloader.proxy.metrics import Metrics
from reloader.proxy.refusals import Refusal, RefusalReason
from reloader.proxy.traffic import audit
from reloader.proxy.traffic.forwarding import BUFFER_BYTES, forward
from reloader.proxy.traffic.headers import screen
from reloader.runtime.port import Peer

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 16 * 1024
MAX_HEADERS = 64
MAX_HEAD_BYTES = 64 * 1024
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


class Connections(web.Server):
    """The connections that have finished their handshake."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(_handle, handler_cancellation=True)
        self.backend = backend
        #: While it is set, each reply is the last on its connection.
        self.is_draining = False
        self._open: set[_Connection] = set()
        backend.metrics.connections.set_function(lambda: len(self._open))

    def connection(self, peer: Peer) -> web.RequestHandler:
        return _Connection(self, peer)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        self._open.add(cast(_Connection, handler))

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._open.discard(cast(_Connection, handler))

    def close_idle(self, seconds: float) -> None:
        for each in self._open:
            if each.has_rested(seconds):
                each.force_close()  # It first sends what it still holds.


async def _handle(request: web.BaseRequest) -> web.StreamResponse:
    return await cast(_Connection, request.protocol).answer(request)


class _Connection(web.RequestHandler):
    def __init__(self, connections: Connections, peer: Peer) -> None:
        super().__init__(
            connections,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=BUFFER_BYTES,
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
        )
        self._backend = connections.backend
        self._connections = connections
        self._peer = peer
        self._certificate: PeerCertificate | None = None
        self._head_bytes = 0
        self._is_identifying = False
        self._answered_at: float | None = None

    def has_rested(self, seconds: float) -> bool:
        """Whether its last reply is that old, and no further request has begun."""
        if self._answered_at is None or self._head_bytes or not self._awaits_head:
            return False
        return time.monotonic() - self._answered_at >= seconds

    @property
    def _awaits_head(self) -> bool:
        """Whether a request's head is due. Its first bytes may come before aiohttp has begun to wait."""
        return not self._request_count or (self._waiter is not None and not self._waiter.done())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._certificate = peer_certificate(transport.get_extra_info("ssl_object"))
        for name, value in _TCP_KEEP_ALIVE.items():
            if hasattr(socket, name):
                transport.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, getattr(socket, name), value
                )
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._awaits_head:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                super().data_received(b"\0")  # aiohttp limits only each line. No head may hold this byte.
        elif self._is_identifying and self.transport:
            self.transport.pause_reading()  # A stranger must not queue requests behind its TokenReview.

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        metrics = self._backend.metrics
        record = audit.Record(metrics, request.remote or "", request.method, request.raw_path)
        metrics.in_flight.inc()
        self._head_bytes = 0
        try:
            identity = await self._identify(request)
            self._peer.keep()
            record.user = identity.user
            outgoing = screen(request.method, request.raw_path, request.headers, identity)
            return await forward(self._backend.upstream, request, outgoing, record, self._is_last)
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
            self._answered_at = time.monotonic()

    async def _identify(self, request: web.BaseRequest) -> Identity:
        if self._certificate:
            return self._certificate.identify(self._backend.client_ca.roots(), datetime.now(UTC))
        token = bearer_token(request.headers)
        self._is_identifying = True
        try:
            return await self._backend.tokens.identify(token, self._peer.host)
        finally:
            self._is_identifying = False
            if self.transport and not (self._reading_paused or self._buffer_paused):  # By aiohttp.
                self.transport.resume_reading()

    def _is_last(self) -> bool:
        return self._connections.is_draining

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer a request that does not parse. aiohttp would log and echo the bad line, token and all."""
        refusal = Refusal(
            RefusalReason.MALFORMED,
            f"the request is not valid HTTP/1.1, or has over {MAX_HEADERS} headers, "
            f"over {MAX_HEAD_BYTES // 1024} KiB of them, or a line of over {MAX_LINE_BYTES // 1024} KiB",
        )
        return _refuse(audit.Record(self._backend.metrics, request.remote or ""), refusal)

    def log_exception(self, *_args: Any, **_kwargs: Any) -> None:
        """Log the exception's type and traceback, but not its text, which may quote the request."""
        error = sys.exception()
        frames = "".join(traceback.format_tb(error.__traceback__)) if error else ""
        log.error("a request failed with %s", type(error).__name__, extra={"traceback": frames})


def _refuse(record: audit.Record, refusal: Refusal) -> web.Response:
    record.write(refusal.code, refusal)
    return refusal.response()

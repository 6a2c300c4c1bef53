"""Send a screened request to the API server, and relay the reply as it comes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError

from reloader.errors import ReloaderError
from reloader.kube.failures import WIRE_ERRORS, unreachable
from reloader.kube.transport import Transport
from reloader.proxy.refusals import Refusal, RefusalReason
from reloader.proxy.traffic import audit, tunnel
from reloader.proxy.traffic.headers import Outgoing, relayed

log = logging.getLogger(__name__)

BODY_IDLE_SECONDS = 60.0
BUFFER_BYTES = 64 * 1024

_OPTIONS = {
    # A watch, or the log of a quiet pod, may be silent for hours, so only the API server sets a limit.
    "timeout": aiohttp.ClientTimeout(connect=10),
    "auto_decompress": False,
    "read_bufsize": BUFFER_BYTES,
    "skip_auto_headers": ("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
}


async def forward(
    transport: Transport,
    request: web.BaseRequest,
    outgoing: Outgoing,
    record: audit.Record,
    is_last: Callable[[], bool],
) -> web.StreamResponse:
    """Forward a request, and relay its reply. Raises Refusal, but only before any of the reply is sent.

    `is_last` tells, when the reply comes, whether to close the connection after it.
    """
    reply = await _send(transport, request, outgoing)
    try:
        if reply.status == 101:
            return await _switch(request, outgoing, reply, record)
        record.write(reply.status)
        return await _relay(request, reply, close=outgoing.is_upgrade or is_last())
    except BaseException:
        _abort(reply)
        raise
    finally:
        reply.close()  # A reply that was read to its end has given its connection back already.


async def _send(transport: Transport, request: web.BaseRequest, outgoing: Outgoing) -> aiohttp.ClientResponse:
    options: dict[str, Any] = dict(_OPTIONS)
    headers, upload = outgoing.headers.copy(), None
    if request.remote:
        headers["X-Forwarded-For"] = request.remote  # For the API server's audit log.
    if outgoing.is_upgrade:
        options["middlewares"] = (_on_a_single_use_connection,)
    elif request.body_exists:
        if request.content_length is not None:
            headers["Content-Length"] = str(request.content_length)
        options["data"] = upload = _Upload(request)
        if request.content.is_eof() and not request.content.exception():
            options["data"] = request.content.read_nowait()  # Whole, so it can be resent after a 401.
    try:
        return await transport.request(outgoing.method, outgoing.target, headers, **options)
    except (*WIRE_ERRORS, ReloaderError) as error:
        if upload and upload.refusal:
            raise upload.refusal from None
        server = transport.credentials.server
        fault = error if isinstance(error, ReloaderError) else unreachable("forward a request", server, error)
        log.warning("%s", fault, extra={"reason": fault.reason})
        raise Refusal(
            RefusalReason.UPSTREAM_FAILED,
            "the proxy got no answer from the API server; try again, or see its log",
        ) from None


async def _relay(request: web.BaseRequest, reply: aiohttp.ClientResponse, close: bool) -> web.StreamResponse:
    body, headers = reply.content, relayed(reply.headers)
    is_whole = body.is_eof() and not body.exception() and request.method != "HEAD"
    response = (
        web.Response(status=reply.status, headers=headers, body=body.read_nowait())  # One write, not three.
        if is_whole
        else web.StreamResponse(status=reply.status, headers=headers)
    )
    if close:
        response.force_close()
    if not is_whole:
        try:
            await response.prepare(request)
            while piece := await body.readany():
                await response.write(piece)
        except (*WIRE_ERRORS, HttpProcessingError):
            # One side has gone. Abort, since a clean end would make a partial reply look complete.
            _abort(reply)
            if request.transport:
                request.transport.close()
            response.force_close()
    return response


async def _switch(
    request: web.BaseRequest, outgoing: Outgoing, reply: aiohttp.ClientResponse, record: audit.Record
) -> web.StreamResponse:
    upstream = reply.connection.protocol if reply.connection else None
    protocol = reply.headers.get("Upgrade", "")
    was_asked_for = outgoing.is_upgrade and protocol.lower() == outgoing.headers["Upgrade"].lower()
    if upstream is None or not was_asked_for:
        raise Refusal(
            RefusalReason.UPSTREAM_FAILED, "the API server switched to a protocol that was not asked for"
        )
    record.write(101)
    response = web.StreamResponse(status=101, headers=relayed(reply.headers))
    response.headers.extend(Connection="Upgrade", Upgrade=protocol)
    response.force_close()
    await response.prepare(request)
    await tunnel.join(request.protocol, upstream)
    return response


def _abort(reply: aiohttp.ClientResponse) -> None:
    """Cut the upstream connection. A graceful TLS shutdown would wait for a server that is still sending."""
    upstream = reply.connection.transport if reply.connection else None
    if upstream and not upstream.is_closing():
        upstream.abort()


class _Upload:
    """The caller's body, piece by piece, as fast as the API server takes it."""

    def __init__(self, request: web.BaseRequest) -> None:
        #: Set if it is the caller who broke the request.
        self.refusal: Refusal | None = None
        self._request = request

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._pieces()

    async def _pieces(self) -> AsyncIterator[bytes]:
        request = self._request
        if request.transport and request.headers.get("Expect", "").lower() == "100-continue":
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while True:
            try:
                async with asyncio.timeout(BODY_IDLE_SECONDS):
                    piece = await request.content.readany()
            except (web.RequestPayloadError, HttpProcessingError, OSError):
                self.refusal = Refusal(
                    RefusalReason.MALFORMED, f"the body is malformed, or paused for {BODY_IDLE_SECONDS:g} s"
                )
                raise self.refusal from None
            if not piece:
                return
            yield piece


class _SingleUseResponse(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        if connection.protocol is not None:
            connection.protocol.force_close()
        return await super().start(connection)


async def _on_a_single_use_connection(
    request: aiohttp.ClientRequest, send: "aiohttp.ClientHandlerType"
) -> aiohttp.ClientResponse:
    """Keep a connection out of the pool, since after a refused upgrade it may lead to a kubelet or a pod.

    aiohttp pools a connection before it hands over a short reply, so closing that would be too late.
    """
    request.response_class = _SingleUseResponse
    return await send(request)

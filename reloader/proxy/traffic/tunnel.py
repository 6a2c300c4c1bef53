"""Join two connections that have left HTTP behind."""

import asyncio
from collections.abc import Callable

from aiohttp.client_proto import ResponseHandler
from aiohttp.web import RequestHandler


async def join(caller: RequestHandler, upstream: ResponseHandler) -> None:
    """Pass bytes both ways, unread, until either side closes."""
    near, far = caller.transport, upstream.transport
    if near is None:
        return
    ended = asyncio.Event()
    # aiohttp has buffered the bytes that followed the upgrade, and releases them only to a parser.
    upstream.set_parser(_Leftovers(near.write), None)
    if far is not None and not far.is_closing():
        caller.set_parser(_Leftovers(far.write))  # type: ignore[arg-type]
        near.set_protocol(_End(caller, far, ended))
        far.set_protocol(_End(upstream, near, ended))
        near.resume_reading()  # aiohttp may have paused it, and then we would not see the caller leave.
        await ended.wait()


class _Leftovers:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._write(data)
        return False, b""

    def feed_eof(self) -> None:
        pass


class _End(asyncio.Protocol):
    """Reads one connection into the other. When ours cannot take more, the other is not read."""

    def __init__(self, former: asyncio.Protocol, other: asyncio.Transport, ended: asyncio.Event) -> None:
        self._former = former
        self._other = other
        self._ended = ended

    def data_received(self, data: bytes) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        if not self._other.is_closing():
            self._other.pause_reading()

    def resume_writing(self) -> None:
        if not self._other.is_closing():
            self._other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._other.is_closing():
            self._other.close()  # It first sends what it still holds.
        self._ended.set()
        self._former.connection_lost(exc)

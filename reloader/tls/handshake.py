"""Ask a TLS server which chain it serves."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from reloader.tls.contexts import sent_chain

TIMEOUT_SECONDS = 5.0
_GOODBYE_SECONDS = 0.5
#: OpenSSL stops at a chain of 100 KiB. This stops a server that sends anything else without end.
_MOST_BYTES = 512 * 1024
TOO_MUCH = "it sent too much"


class Stream(Protocol):
    async def read(self) -> bytes:
        """Return the next bytes, which are empty at the end."""

    async def write(self, data: bytes) -> None: ...


@dataclass(frozen=True)
class Handshake:
    #: The DER of what the server showed, leaf first.
    chain: tuple[bytes, ...]
    #: Why the handshake failed. It may do so after the chain was shown.
    failure: str | None = None
    #: Whether our side finished it, by when the server has proved that it has the leaf's key.
    is_finished: bool = False


@dataclass(frozen=True)
class _Socket:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read(self) -> bytes:
        return await self.reader.read(65536)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)


@asynccontextmanager
async def connect(host: str, port: int) -> AsyncIterator[Stream]:
    reader, writer = await asyncio.open_connection(host, port)
    try:
        yield _Socket(reader, writer)
    finally:
        writer.close()


async def shake_hands(stream: Stream, server_name: str | None, *, offers_http2: bool = False) -> Handshake:
    """Make a handshake as the API server would, but verify nothing. The caller sets the deadline."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = _like_go(offers_http2).wrap_bio(incoming, outgoing, server_hostname=server_name)
    received = 0

    async def complete(step: Callable[[], object]) -> None:
        nonlocal received
        while True:
            try:
                step()
                return
            except ssl.SSLWantReadError:
                if outgoing.pending:
                    await stream.write(outgoing.read())
                if received > _MOST_BYTES:
                    raise OSError(TOO_MUCH) from None
                if data := await stream.read():
                    received += len(data)
                    incoming.write(data)
                else:
                    incoming.write_eof()

    try:
        await complete(tls.do_handshake)
    except OSError as error:
        return Handshake(tuple(sent_chain(tls)), _words(error))
    chain = tuple(sent_chain(tls))
    # In TLS 1.3 a server refuses a client only after that client has finished, so say goodbye and listen.
    with suppress(ssl.SSLError):
        tls.unwrap()
    try:
        async with asyncio.timeout(_GOODBYE_SECONDS):
            await complete(tls.read)
    except OSError as error:
        if "alert" in _words(error).lower():
            return Handshake(chain, _words(error), is_finished=True)
    return Handshake(chain, is_finished=True)


@cache
def _like_go(offers_http2: bool) -> ssl.SSLContext:
    """Offer TLS 1.2 and up with ECDHE. Go takes some ciphers and key sizes that Python does not."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1:@SECLEVEL=1")
    context.set_alpn_protocols(["h2", "http/1.1"] if offers_http2 else ["http/1.1"])
    return context


def _words(error: OSError) -> str:
    return getattr(error, "reason", None) or error.strerror or str(error)

"""Ask a TLS server which chain it serves."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from reloader.errors import Reason, ReloaderError
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed
from reloader.tls.contexts import sent_chain

TIMEOUT_SECONDS = 5.0
_GOODBYE_SECONDS = 0.5
#: OpenSSL stops at a chain of 100 KiB. This stops a server that sends anything else without end.
_MOST_BYTES = 512 * 1024
TOO_MUCH = "it sent too much"


class Stream(Protocol):
    async def read(self) -> bytes:
        """Empty at the end."""

    async def write(self, data: bytes) -> None: ...


@dataclass(frozen=True)
class Handshake:
    #: The DER of what the server showed, leaf first.
    chain: tuple[bytes, ...]
    #: Why the handshake failed. It may do so after the chain was shown.
    failure: str | None = None
    #: Whether our side finished it, by when the server has proved that it has the leaf's key.
    is_finished: bool = False


def served_chain(host: str, port: int, server_name: str | None = None) -> tuple[Parsed, ...]:
    """Blocks. Nothing is sent after the handshake and nothing is trusted, so nothing is verified."""
    context = _unverified()
    try:
        connection = socket.create_connection((host, port), TIMEOUT_SECONDS)
    except OSError as error:
        raise ReloaderError(
            Reason.NOT_LISTENING,
            f"nothing answers on {host}:{port} ({error.strerror or error})",
            "start the server, or correct RELOADER_PROBE_ADDRESS",
        ) from error
    cause, chain = "no certificate", []
    try:
        with (
            connection,
            context.wrap_socket(
                connection, server_hostname=server_name, do_handshake_on_connect=False
            ) as tls,
        ):
            try:
                tls.do_handshake()
            finally:
                # A TLS 1.2 server that wants a client certificate refuses us, but after showing its own.
                chain = sent_chain(tls)
    except OSError as error:
        cause = _words(error)
    if not chain:
        raise ReloaderError(
            Reason.HANDSHAKE_FAILED,
            f"the handshake with {host}:{port} failed ({cause})",
            "check that this port serves TLS",
        )
    return pem.read_cas(pem.write_certificates(chain), "the served chain")


async def shake_hands(stream: Stream, server_name: str, *, offers_http2: bool = False) -> Handshake:
    """The same over any stream, offering what the API server would. The caller sets the deadline."""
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


def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@cache
def _like_go(offers_http2: bool) -> ssl.SSLContext:
    """TLS 1.2 or later with ECDHE. Go takes some ciphers and key sizes that Python's defaults do not."""
    context = _unverified()
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1:@SECLEVEL=1")
    context.set_alpn_protocols(["h2", "http/1.1"] if offers_http2 else ["http/1.1"])
    return context


def _words(error: OSError) -> str:
    return getattr(error, "reason", None) or error.strerror or str(error)

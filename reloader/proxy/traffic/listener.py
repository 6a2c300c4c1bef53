"""The TLS listener, which starts and stops, and changes its certificate and client CAs as it runs."""

import asyncio
import logging
import ssl

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.pki.pair import Pair
from reloader.proxy.auth.client_certs import Roots
from reloader.proxy.traffic.connection import Backend, Callers
from reloader.runtime.settings import Address
from reloader.tls.swapping import SwappingContext

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10.0
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which `ssl` has no name.


class Listener:
    def __init__(self, address: Address, backend: Backend) -> None:
        #: Where it listens, while it does.
        self.address: Address | None = None
        self.pair: Pair | None = None
        self._wanted = address
        self._backend = backend
        self._roots: Roots = ()
        self._context = SwappingContext(_configure, before_handshake=self._follow_client_ca)
        self._running: tuple[asyncio.Server, Callers] | None = None

    def serve(self, pair: Pair) -> None:
        """Show `pair` from the next handshake on."""
        if pair != self.pair:
            self._context.swap(pair, self._roots)
            self.pair = pair
            self._backend.metrics.expiration.set(pair.info.not_after.timestamp())
            log.info("serving %s for %s", pair.info, ", ".join(pair.info.names))

    async def start(self) -> None:
        if self._running:
            return
        callers = Callers(self._backend)
        try:
            server = await asyncio.get_running_loop().create_server(
                callers,
                self._wanted.host or None,
                self._wanted.port,
                ssl=self._context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
            )
        except OSError as error:
            raise ReloaderError(
                Reason.PORT_BUSY,
                f"cannot listen on {self._wanted}: {error.strerror}",
                "free the port, or change RELOADER_LISTEN_ADDRESS",
            ) from error
        self._running = server, callers
        self.address = Address(self._wanted.host, server.sockets[0].getsockname()[1])
        self._backend.metrics.listening.set(1)
        log.info("the proxy is listening on %s", self.address)

    def stop(self) -> None:
        """Close the port and every connection, and forget the pair."""
        self.pair = None
        self._backend.metrics.expiration.set(0)
        if self._running:
            for each in self._running:
                each.close()
            self._running = self.address = None
            self._backend.metrics.listening.set(0)
            log.info("the proxy has stopped listening")

    def _follow_client_ca(self) -> None:
        roots = self._backend.client_ca.roots()
        if self.pair and roots is not self._roots:
            try:
                self._context.swap(self.pair, roots)
                self._roots = roots
            except CertificateError as error:  # Each request is still checked against the new roots.
                log.error("RELOADER_CLIENT_CA_FILE: %s", error, extra={"reason": error.reason})


def _configure(context: ssl.SSLContext) -> None:
    context.set_alpn_protocols(["http/1.1"])
    if context.verify_mode == ssl.CERT_REQUIRED:
        context.verify_mode = ssl.CERT_OPTIONAL  # A token does as well.
    # Dates are checked at each request, where the caller can be told what is wrong.
    context.verify_flags |= _NO_CHECK_TIME
    # A ticket does not hold the caller's intermediates, which that check needs.
    context.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 0

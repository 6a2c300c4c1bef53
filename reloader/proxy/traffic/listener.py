"""The TLS listener, which starts and stops, and changes its certificate and client CAs as it runs."""

import asyncio
import logging
import ssl
from contextlib import suppress

from reloader.errors import CertificateError
from reloader.pki.pair import Pair
from reloader.proxy.auth.client_certs import Roots
from reloader.proxy.traffic.capacity import MAX_UNAUTHENTICATED
from reloader.proxy.traffic.connection import Backend, Connections
from reloader.runtime.port import Port
from reloader.runtime.settings import Address
from reloader.tls.swapping import SwappingContext

log = logging.getLogger(__name__)

# Services and load balancers go on sending connections for a moment after a pod is told to stop.
STILL_ACCEPTING_SECONDS = 5.0
DRAIN_SECONDS = 25.0  # In all. A pod is killed after 30 by default.
# Just after a reply, the next request may be on its way, and closing would lose it.
RESTED_SECONDS = 2.0
_DRAIN_POLL_SECONDS = 0.1
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which `ssl` has no name.


class Listener:
    def __init__(self, address: Address, backend: Backend, max_connections: int) -> None:
        #: Where it listens, while it does.
        self.address: Address | None = None
        self.pair: Pair | None = None
        self._wanted = address
        self._backend = backend
        self._max_connections = max_connections
        self._connections = Connections(backend)
        self._roots: Roots = ()
        self._context = SwappingContext(_configure, before_handshake=self._follow_client_ca)
        self._port: Port | None = None

    @property
    def is_draining(self) -> bool:
        return self._connections.is_draining

    def serve(self, pair: Pair) -> None:
        """Show `pair` from the next handshake on."""
        if pair != self.pair:
            self._context.swap(pair, self._roots)
            self.pair = pair
            self._backend.metrics.expiration.set(pair.leaf.not_after.timestamp())
            log.info("serving %s for %s", pair.info, ", ".join(pair.info.names))

    async def start(self) -> None:
        if self._port or self.is_draining:
            return
        port = Port(
            self._connections.connection,
            max_peers=self._max_connections,
            max_strangers=MAX_UNAUTHENTICATED,
            tls=self._context,
            on_drop=self._backend.metrics.dropped.inc,
        )
        await port.open(self._wanted, "free the port, or change RELOADER_LISTEN_ADDRESS")
        self._port, self.address = port, port.address
        self._backend.metrics.listening.set(1)
        log.info("the proxy is listening on %s, for %d connections", self.address, self._max_connections)

    async def drain(self) -> None:
        """Send callers elsewhere, and wait for their requests. `stop` ends the rest, such as watches."""
        self._connections.is_draining = True
        if not (port := self._port):
            return
        log.info("draining %d connections, for up to %g s", len(port.peers), DRAIN_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                await asyncio.sleep(STILL_ACCEPTING_SECONDS)
                port.stop_accepting()
                while port.peers:
                    self._connections.close_idle(RESTED_SECONDS)
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        log.info("drained; ending the %d connections that are left", len(port.peers))

    def stop(self) -> None:
        """Close the port and every connection, and forget the pair."""
        self.pair = None
        self._backend.metrics.expiration.set(0)
        if self._port:
            self._port.close()  # That cancels each request, which frees its upstream connection.
            self._port = self.address = None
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

"""A listening port that holds a bounded number of connections.

asyncio's own server accepts until the descriptors run out, and shows no connection before its TLS handshake
has ended. So it can neither count nor drop the connections that are cheapest to open. A stranger is a peer
that has not authenticated.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from reloader.errors import Reason, ReloaderError
from reloader.runtime.settings import Address

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10.0
_BACKLOG = 1024
# Each turn of the event loop accepts only a few, so that a newcomer is read before others can push it out.
_ACCEPTS_AT_ONCE = 8
_ACCEPT_RETRY_SECONDS = 0.5
_WARNING_SECONDS = 60.0


class Peer(socket.socket):
    """An accepted socket. It holds its place until it is closed, whichever protocol has it by then."""

    def __init__(self, accepted: socket.socket, host: str, port: "Port") -> None:
        super().__init__(accepted.family, accepted.type, accepted.proto, accepted.detach())
        self.host = host
        self.transport: asyncio.Transport | None = None
        self._port = port

    def keep(self) -> None:
        """Mark the peer as authenticated, so that it is never dropped to make room."""
        self._port.strangers.pop(self, None)

    def drop(self) -> None:
        self._leave()
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)  # This also ends a handshake, which has no transport yet.
        if self.transport and not self.transport.is_closing():
            self.transport.abort()

    def close(self) -> None:
        self._leave()
        self.transport = None  # It refers to us, and a cycle would keep its buffers until a collection.
        super().close()

    def _leave(self) -> None:
        self._port.peers.discard(self)
        self._port.strangers.pop(self, None)


class Port:
    """At either limit, a newcomer replaces a stranger. If there is none, the newcomer is closed."""

    def __init__(
        self,
        protocol: Callable[[Peer], asyncio.Protocol],
        *,
        max_peers: int,
        max_strangers: int,
        tls: ssl.SSLContext | None = None,
        on_drop: Callable[[], object] = lambda: None,
    ) -> None:
        self.address: Address | None = None
        self.peers: set[Peer] = set()
        #: The oldest stranger comes first.
        self.strangers: dict[Peer, None] = {}
        self._protocol = protocol
        self._max_peers, self._max_strangers = max_peers, max_strangers
        self._tls = tls
        self._on_drop = on_drop
        self._loop = asyncio.get_running_loop()
        self._listening: list[socket.socket] = []
        self._handshakes: set[asyncio.Task[None]] = set()
        self._quiet_until = 0.0

    async def open(self, address: Address, remedy: str) -> None:
        """Start to listen, or raise a ReloaderError that has this `remedy`."""
        try:
            # asyncio only binds: it knows which address families this machine has.
            async with await self._loop.create_server(
                asyncio.Protocol, address.host or None, address.port, start_serving=False
            ) as bound:
                self._listening = [each.dup() for each in bound.sockets]
            for each in self._listening:
                each.listen(_BACKLOG)
                self._watch(each)
        except OSError as error:
            self.close()
            cause = f"cannot listen on {address}: {error.strerror}"
            raise ReloaderError(Reason.PORT_BUSY, cause, remedy) from error
        self.address = Address(address.host, self._listening[0].getsockname()[1])

    def stop_accepting(self) -> None:
        while self._listening:
            with self._listening.pop() as each:
                self._loop.remove_reader(each)

    def close(self) -> None:
        self.stop_accepting()
        for peer in list(self.peers):
            peer.drop()

    def _watch(self, listening: socket.socket) -> None:
        if listening in self._listening:
            self._loop.add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                accepted, (host, *_) = listening.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                self._warn(f"cannot accept a connection ({error.strerror}); check `ulimit -n` and memory")
                self._loop.remove_reader(listening)
                self._loop.call_later(_ACCEPT_RETRY_SECONDS, self._watch, listening)
                return
            if not self._make_room():
                accepted.close()
                continue
            peer = Peer(accepted, host, self)
            self.peers.add(peer)
            self.strangers[peer] = None
            task = self._loop.create_task(self._connect(peer))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    def _make_room(self) -> bool:
        if len(self.peers) < self._max_peers and len(self.strangers) < self._max_strangers:
            return True
        self._on_drop()
        if not self.strangers:
            self._warn(f"has its limit of {self._max_peers} connections, and refuses more; add replicas")
            return False
        # Drop the oldest from the host that has most, so that one host's flood pushes out only its own.
        ((host, count),) = Counter(each.host for each in self.strangers).most_common(1)
        next(each for each in self.strangers if each.host == host).drop()
        self._warn(f"is full, and drops unauthenticated connections; {count} are from {host}")
        return True

    async def _connect(self, peer: Peer) -> None:
        try:
            peer.transport, _ = await self._loop.connect_accepted_socket(
                lambda: self._protocol(peer),
                peer,
                ssl=self._tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if self._tls else None,
            )
        except OSError as error:  # The handshake failed, and asyncio closes the socket.
            error.__traceback__ = None  # A cycle, which would keep the TLS buffers until a collection.
        if peer not in self.peers:  # It was dropped during a handshake that still succeeded.
            peer.drop()

    def _warn(self, text: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARNING_SECONDS
            log.warning("%s %s", self.address, text)

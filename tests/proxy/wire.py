"""A listener between a caller and a socket on which the test plays the API server."""

import asyncio
import os
import socket
import ssl
from contextlib import suppress

from prometheus_client import CollectorRegistry

from reloader.kube.client import client_on
from reloader.kube.credentials import Credentials
from reloader.kube.transport import Transport
from reloader.pki.pair import read_pair
from reloader.proxy.auth.client_certs import ClientCa
from reloader.proxy.auth.tokens import Tokens
from reloader.proxy.metrics import Metrics
from reloader.proxy.traffic import connection
from reloader.proxy.traffic.listener import Listener
from reloader.runtime.settings import Address
from tests.harness import certs
from tests.harness.relay import InThread
from tests.harness.waiting import PATIENCE
from tests.proxy.rig import Caller, client_cert

MIB = 2**20
TLS_RECORD = 2**14
IDLE_TURNS = 200


class Wire(InThread):
    """A listener in this process, between a caller and a socket that the test accepts from."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self._ca = folder, stack, certs.new_ca()
        self.registry = CollectorRegistry()
        self.upstream = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.upstream.settimeout(PATIENCE)
        super().__init__()

    async def _start(self):
        server = f"https://127.0.0.1:{self.upstream.getsockname()[1]}"
        credentials = Credentials(server, ca=(self._ca.parsed,), authorization="Bearer the-proxys")

        async def load():
            return credentials

        self._transport, metrics = Transport(load, credentials), Metrics(self.registry)
        client_ca = ClientCa(self._ca.write(self._folder, "ca")[0])
        backend = connection.Backend(
            self._transport, Tokens(await client_on(self._transport), metrics), client_ca, metrics
        )
        self._listener = Listener(Address("127.0.0.1", 0), backend, max_connections=8)
        self._listener.serve(read_pair(self._ca.issue("impersonation-proxy").files))
        await self._listener.start()

    async def _stop(self):
        self._listener.stop()
        await self._transport.close()

    def turn(self):
        """Wait until the listener's event loop has looked at its sockets again."""
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result(PATIENCE)

    def stop_listening(self):
        self._loop.call_soon_threadsafe(self._listener.stop)

    def call(self, *, anonymous=False, token=None):
        context = certs.trusting(self._ca)
        if not anonymous:
            context.load_cert_chain(*client_cert(self._ca, "ada", "importers").write(self._folder, "ada"))
        return self._stack.enter_context(Caller(self._listener.address.port, context, token))

    def call_with(self, data):
        """Send `data` in one piece with the end of the handshake, and return the reply's first bytes."""
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = certs.trusting(self._ca).wrap_bio(incoming, outgoing, server_hostname="impersonation-proxy")
        with socket.create_connection(("127.0.0.1", self._listener.address.port), PATIENCE) as raw:

            def complete(step):
                while True:
                    with suppress(ssl.SSLWantReadError):
                        return step()
                    raw.sendall(outgoing.read())
                    incoming.write(take(raw, 1))

            complete(tls.do_handshake)
            tls.write(data)
            return complete(tls.read)

    def accept(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._ca.issue().write(self._folder, "server"))
        raw, _ = self.upstream.accept()
        raw.settimeout(PATIENCE)
        return self._stack.enter_context(context.wrap_socket(raw, server_side=True))

    def tunnel(self, protocol, greeting=b""):
        caller = self.call().send("GET /exec", "Connection: Upgrade", f"Upgrade: {protocol}")
        server = self.accept()
        assert {"Connection: Upgrade", f"Upgrade: {protocol}"} <= set(head(server))
        server.sendall(switch(protocol) + greeting)
        assert {"HTTP/1.1 101 Switching Protocols", f"Upgrade: {protocol}"} <= set(head(caller.socket))
        return caller.socket, server


def switch(protocol):
    return f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n".encode()


def take(peer, size):
    data = bytearray()
    while len(data) < size:
        piece = peer.recv(min(size - len(data), MIB))
        assert piece, f"closed after {len(data)} of {size} bytes"
        data += piece
    return bytes(data)


def head(peer):
    data = b""
    while not data.endswith(b"\r\n\r\n"):
        data += take(peer, 1)
    return data.decode().split("\r\n")[:-2]


def is_closed(peer):
    with suppress(ConnectionError, ssl.SSLError):
        return peer.recv(1) == b""
    return True


def send_until_blocked(wire, sender, data):
    """Send `data` over and over, until the proxy takes no more. Returns how many bytes went.

    The proxy is told apart from a slow one by its own event loop: that has turned, and read nothing.
    """
    sent, idle_turns = 0, 0
    sender.setblocking(False)
    while idle_turns < IDLE_TURNS:
        assert sent < 128 * MIB, "it reads without end"
        start = sent % len(data)
        try:
            sent += sender.send(data[start : start + TLS_RECORD])
            idle_turns = 0
        except ssl.SSLWantWriteError:
            wire.turn()
            idle_turns += 1
    sender.settimeout(PATIENCE)
    return sent


def assert_back_pressure(wire, sender, receiver):
    """With nobody reading, the sender must block. Then nothing is missing."""
    block = os.urandom(TLS_RECORD)
    sent = send_until_blocked(wire, sender, block)
    assert take(receiver, sent) == block * (sent // len(block))

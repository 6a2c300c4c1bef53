"""Open connections with client-go's TCP keep-alive, and be able to cut them all."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.connector import Connection

KEEP_ALIVE_SECONDS = 30


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0)  # No limit, since each watch keeps its connection.
        #: By descriptor, so that a closed socket gives way to the next one with its number.
        self._sockets: dict[int, socket.socket] = {}
        self._attempts: set[asyncio.Timeout] = set()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """Gives a new connection, or one from the pool."""
        try:
            async with asyncio.timeout(None) as attempt:
                self._attempts.add(attempt)
                try:
                    connection = await super().connect(*args, **kwargs)
                except ssl.SSLCertVerificationError:  # A `ClientContext` may now verify as Go does.
                    connection = await super().connect(*args, **kwargs)
                finally:
                    self._attempts.discard(attempt)
        except TimeoutError:
            if attempt.expired():
                raise aiohttp.ClientConnectionError("the connection was closed as it opened") from None
            raise
        if connection.transport and (opened := connection.transport.get_extra_info("socket")):
            self._track(opened)
        return connection

    async def cut(self) -> None:
        """Closing alone would wait for a peer that may be gone."""
        # These end first. On closing, aiohttp cancels its name lookups, and a request that still waited for
        # one would take that for its own cancellation.
        while self._attempts:
            self._attempts.pop().reschedule(0)
        for opened in self._sockets.values():
            if opened.fileno() >= 0:
                with suppress(OSError):
                    opened.shutdown(socket.SHUT_RDWR)
        await self.close()

    def _track(self, opened: socket.socket) -> None:
        if self._sockets.get(opened.fileno()) is opened:
            return
        self._sockets[opened.fileno()] = opened
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
            if hasattr(socket, option):
                opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), KEEP_ALIVE_SECONDS)

"""Open connections with client-go's TCP keep-alive, directly or through a SOCKS5 proxy."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from reloader.system import require_aiohttp

KEEP_ALIVE_SECONDS = 30


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0)  # No limit, since each watch keeps its connection.
        #: The key is the descriptor, so that a closed socket gives way to the next one with its number.
        self._sockets: dict[int, socket.socket] = {}
        self._attempts: set[asyncio.Timeout] = set()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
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
        """Shut down every socket at once. A graceful close would wait for a peer that may be gone."""
        # Attempts to connect end first. On closing, aiohttp cancels its name lookups, and a request that
        # still waited for one would take that for its own cancellation.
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


class SocksConnector(Connector):
    """aiohttp has no setting for a SOCKS proxy, so this overrides two of its private methods."""

    def __init__(self, proxy: URL) -> None:
        require_aiohttp("a SOCKS proxy", least="3.11", below="3.15")
        super().__init__()
        self._proxy = proxy

    async def _resolve_host(self, host: str, port: int, *_args: Any, **_kwargs: Any) -> Any:
        """Leave the name for the proxy to resolve, as Go does."""
        return [{"hostname": host, "host": host, "port": port, "family": 0, "proto": 0, "flags": 0}]

    async def _wrap_create_connection(self, *args: Any, **kwargs: Any) -> Any:
        tls = {name: kwargs[name] for name in ("ssl", "server_hostname") if kwargs.get("ssl")}
        async with asyncio.timeout(kwargs["timeout"].sock_connect):
            opened = await _through_socks(self._proxy, kwargs["req"].url)
            return await asyncio.get_running_loop().create_connection(args[0], sock=opened, **tls)


async def _through_socks(proxy: URL, target: URL) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    socks = Proxy(
        ProxyType.SOCKS5, proxy.host or "", proxy.port or 1080, proxy.user, proxy.password, rdns=True
    )
    try:
        return await socks.connect(target.host or "", target.port or 443, timeout=30)
    except ProxyError as error:
        raise ConnectionError(f"the SOCKS proxy refused ({error})") from error

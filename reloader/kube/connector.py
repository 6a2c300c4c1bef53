"""Open connections with client-go's times, directly or through SOCKS5, and be able to cut them all."""

import asyncio
import socket
import weakref
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

KEEP_ALIVE_SECONDS = 30
HANDSHAKE_SECONDS = 10.0


class Connector(aiohttp.TCPConnector):
    """aiohttp has no setting for the handshake's timeout or for SOCKS, hence the two private hooks."""

    def __init__(self, socks: URL | None = None) -> None:
        # No limit, since each watch keeps its connection.
        super().__init__(limit=0, socket_factory=lambda address: self._track(socket.socket(*address[:3])))
        self._socks = socks
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    async def cut(self) -> None:
        """Closing alone would wait for a peer that may be gone."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        await self.close()

    def _track(self, opened: socket.socket) -> socket.socket:
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
            if hasattr(socket, option):
                opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), KEEP_ALIVE_SECONDS)
        self._sockets.add(opened)
        return opened

    async def _resolve_host(self, host: str, port: int, *args: Any, **kwargs: Any) -> Any:
        if self._socks:  # The proxy resolves the name, as it does for Go.
            return [{"hostname": host, "host": host, "port": port, "family": 0, "proto": 0, "flags": 0}]
        task = asyncio.current_task()
        cancellations = task and task.cancelling()
        try:
            return await super()._resolve_host(host, port, *args, **kwargs)
        except asyncio.CancelledError:
            # On closing, aiohttp cancels its lookups. That must not look like a cancellation of the caller.
            if self.closed and task and task.cancelling() == cancellations:
                raise aiohttp.ClientConnectionError(
                    "the connection was closed during a name lookup"
                ) from None
            raise

    async def _wrap_create_connection(self, *args: Any, **kwargs: Any) -> Any:
        tls = {name: kwargs[name] for name in ("ssl", "server_hostname") if kwargs.get("ssl")}
        limit: dict[str, Any] = {"ssl_handshake_timeout": HANDSHAKE_SECONDS} if tls else {}
        if self._socks is None:
            return await super()._wrap_create_connection(*args, **kwargs, **limit)
        opened = self._track(await _through_socks(self._socks, kwargs["req"].url))
        return await asyncio.get_running_loop().create_connection(args[0], sock=opened, **tls, **limit)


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

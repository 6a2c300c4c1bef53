"""Reach the API server through a SOCKS5 proxy. aiohttp has no setting for that, hence two private hooks."""

import asyncio
import socket
from typing import Any

from yarl import URL

from reloader.kube.connector import Connector
from reloader.system import require_aiohttp


class SocksConnector(Connector):
    def __init__(self, proxy: URL) -> None:
        """Raises ConfigError."""
        require_aiohttp("a SOCKS proxy", least="3.11", below="3.15")
        super().__init__()
        self._proxy = proxy

    async def _resolve_host(self, host: str, port: int, *_args: Any, **_kwargs: Any) -> Any:
        """The proxy resolves the name, as it does for Go."""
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

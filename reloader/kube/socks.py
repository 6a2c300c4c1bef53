"""Connect through a SOCKS5 proxy. Imported only when one is configured."""

from typing import Any

import aiohttp
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError, ProxyType
from yarl import URL


class _Connector(ProxyConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        try:
            return await super().connect(*args, **kwargs)
        except (ProxyError, ProxyConnectionError, ProxyTimeoutError, EOFError) as error:
            raise ConnectionError(f"the SOCKS proxy failed ({error})") from error


def connector_through(proxy: URL, **options: Any) -> aiohttp.BaseConnector:
    """The proxy resolves names, as it does for Go."""
    return _Connector(
        proxy_type=ProxyType.SOCKS5,
        host=proxy.host or "",
        port=proxy.port or 1080,
        username=proxy.user,
        password=proxy.password,
        rdns=True,
        **options,
    )

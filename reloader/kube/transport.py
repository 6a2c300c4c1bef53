"""Connections to one API server, under credentials that may change.

This takes the place of the aiohttp session inside kubernetes-asyncio, which reads its CA and client
certificate once, never reads a token again after a 401, and obeys netrc.
"""

import asyncio
import logging
import os
import ssl
import weakref
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from reloader.errors import Fault, ReloaderError
from reloader.kube.connector import Connector, SocksConnector
from reloader.kube.credentials import Credentials, Loader
from reloader.kube.proxies import proxy_for
from reloader.tls.client import ClientContext
from reloader.tls.contexts import loaded

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 2.0


class Transport:
    """The transport adds credentials to each request, and reconnects when the TLS credentials change."""

    def __init__(self, load: Loader, credentials: Credentials) -> None:
        self.credentials = credentials
        self._load = load
        self._reloading = asyncio.Lock()
        self._fault: Fault | None = None
        self._pool = _Pool(credentials)

    async def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> aiohttp.ClientResponse:
        """Send a request for `url`, an encoded path and query. `options` are aiohttp's.

        After a 401 the credentials are read again, and the request is repeated once if they changed.
        """
        used = await self._current()
        response = await self._pool.send(used, method, url, headers or {}, options)
        if response.status != 401:
            return response
        await self.reload(used)
        fresh = self.credentials
        unchanged = fresh.authorization == used.authorization and fresh.connect_like(used)
        if unchanged or not isinstance(options.get("data"), str | bytes | None):
            return response
        response.close()
        return await self._pool.send(fresh, method, url, headers or {}, options)

    async def websocket(self, url: str, protocol: str) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket. Raises WSServerHandshakeError if the server does not upgrade."""
        credentials = await self._current()
        return await self._pool.websocket(credentials, url, protocol)

    async def _current(self) -> Credentials:
        if self.credentials.plugin or self.credentials.are_stale(datetime.now(UTC)):
            await self.reload(self.credentials)
        return self.credentials

    async def follow(self) -> None:
        """Notice changed files while no request is being made, as during a long watch."""
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            if not self.credentials.plugin and self.credentials.sources_changed():
                await self.reload()

    async def reload(self, unless_newer_than: Credentials | None = None) -> None:
        """Read the credentials again. If that fails, as with a half-written file, the old ones stay."""
        async with self._reloading:
            old = self.credentials
            if unless_newer_than is not None and unless_newer_than is not old:
                return
            try:
                new = await self._load()
                if new.plugin:
                    new = await new.plugin(new)
                pool = self._pool if new.connect_like(old) else _Pool(new)
            except ReloaderError as error:
                if old.plugin:  # The plugin has never run, so there is nothing to fall back on.
                    raise
                if error.fault != self._fault:
                    log.warning("%s; keeping the earlier credentials", error)
                self._fault = error.fault
                return
            self.credentials, self._fault = new, None
            if pool is not self._pool:
                log.info("the TLS credentials for %s changed; reconnecting", new.server)
                await self._replace(pool)

    async def close_all(self) -> None:
        """Drop every connection now. Whoever is reading one gets an error; later requests reconnect."""
        await self._replace(_Pool(self.credentials))

    async def close(self) -> None:
        await self._pool.close()

    async def _replace(self, pool: "_Pool") -> None:
        old, self._pool = self._pool, pool
        await old.close()


class _Pool:
    """The connections made with one CA, client certificate and proxy."""

    def __init__(self, credentials: Credentials) -> None:
        self._responses: weakref.WeakSet[aiohttp.ClientResponse] = weakref.WeakSet()
        proxy = proxy_for(credentials.server, credentials.proxy, os.environ)
        is_socks = proxy is not None and proxy.scheme.startswith("socks")
        self._proxy = None if is_socks else proxy
        self._tls = _context(credentials)
        self._connector = SocksConnector(proxy) if proxy and is_socks else Connector()
        self._session = aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())

    async def send(
        self,
        credentials: Credentials,
        method: str,
        url: str,
        headers: Mapping[str, str],
        options: dict[str, Any],
    ) -> aiohttp.ClientResponse:
        addressed = self._addressed(credentials, url, headers)
        response = await self._session.request(method, **addressed, allow_redirects=False, **options)
        self._responses.add(response)
        return response

    async def websocket(
        self, credentials: Credentials, url: str, protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        # `ws_connect` has no `allow_redirects`. The socket outlives its session, which owns no connection.
        tracing = aiohttp.TraceConfig()
        tracing.on_request_redirect.append(_refuse_redirect)
        async with aiohttp.ClientSession(
            connector=self._connector, connector_owner=False, trace_configs=[tracing]
        ) as session:
            options = self._addressed(credentials, url, {})
            socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                **options, protocols=[protocol]
            )
        return socket

    def _addressed(self, credentials: Credentials, url: str, headers: Mapping[str, str]) -> dict[str, Any]:
        if not url.startswith("/"):
            raise ValueError("a request takes a path, so that credentials go to the API server only")
        sent = CIMultiDict(headers)
        sent.extend(credentials.impersonation)
        if credentials.authorization:
            sent["Authorization"] = credentials.authorization
        return {
            "url": URL(credentials.server + url, encoded=True),
            "headers": sent,
            "ssl": self._tls,
            "server_hostname": credentials.server_name,
            "proxy": self._proxy,
            "proxy_headers": credentials.proxy_headers if self._proxy else None,
        }

    async def close(self) -> None:
        for response in list(self._responses):  # Their readers would otherwise hang.
            if not response.closed:
                response.close()
        await self._connector.cut()


def _context(credentials: Credentials) -> ssl.SSLContext:
    if not credentials.is_insecure:
        return ClientContext(credentials.ca, credentials.pair)
    context = loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), credentials.pair, ())
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _refuse_redirect(
    _session: aiohttp.ClientSession, _context: object, redirect: aiohttp.TraceRequestRedirectParams
) -> None:
    response = redirect.response
    response.close()
    raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)

"""A loopback relay in front of the real API server, for faults that only a wire can produce."""

import asyncio
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import aiohttp
from aiohttp import web

from tests.harness.certs import trusting


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    client: str | None
    at: float

    @property
    def is_watch(self):
        return "watch" in self.query


def status(code, message="injected"):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}


def answer(code, headers=None):
    return web.json_response(status(code), status=code, headers=headers)


class _Silence(web.Response):
    async def prepare(self, request):
        await asyncio.Event().wait()


def ignore_events(seen):
    """An `intercept` under which no Event is ever answered, as when a webhook over them is down."""
    return _Silence() if seen.path.endswith("/events") else None


def error_event(code):
    return web.Response(text=json.dumps({"type": "ERROR", "object": status(code)}) + "\n")


class InThread:
    """A server with an event loop of its own, so that plain tests can use it."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _cancel_rest(self):
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._call(self._cancel_rest())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Relay(InThread):
    """Forwards every request, unless `intercept(seen)` returns a response to give in its place."""

    def __init__(self, cluster, context=None):
        self.seen = []
        self.intercept = lambda seen: None
        #: Replies are passed on in pieces of at most this many bytes.
        self.piece = 2**16
        #: While this is true, new requests are never answered.
        self.holding = False
        #: Added to the `Date` of each reply.
        self.clock_ahead = timedelta(0)
        self._cluster, self._context = cluster, context
        self._muted, self._open = set(), {}
        super().__init__()

    def watches(self):
        return [seen for seen in self.seen if seen.is_watch]

    def lists(self):
        return [seen for seen in self.seen if seen.method == "GET" and not seen.is_watch]

    def streaming(self):
        return len(self._open.keys() - self._muted)

    def selectors(self):
        """The field selector of each open stream."""
        return [seen.query.get("fieldSelector", "") for seen in list(self._open.values())]

    def stall(self, resource=""):
        """The open streams, or those of one resource, go silent and stay open."""
        self._muted |= {each for each, seen in list(self._open.items()) if seen.path.endswith(resource)}

    def cut(self):
        """The open streams break."""
        for transport in list(self._open):
            self._loop.call_soon_threadsafe(transport.abort)

    async def _start(self):
        if self._context is None:
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._context.load_cert_chain(
                self._cluster.folder / "server.crt", self._cluster.folder / "server.key"
            )
        connector = aiohttp.TCPConnector(ssl=trusting(self._cluster.ca))
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._context).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        transport = request.transport
        peer = transport.get_extra_info("peercert")
        client = dict(pair[0] for pair in peer["subject"])["commonName"] if peer else None
        seen = Seen(
            request.method, request.path, dict(request.query), dict(request.headers), client, time.monotonic()
        )
        self.seen.append(seen)
        if self.holding:
            await asyncio.Event().wait()
        if (injected := self.intercept(seen)) is not None:
            return injected
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type", "User-Agent")
            if name in request.headers
        }
        url, body = self._cluster.url + request.raw_path, await request.read()
        async with self._session.request(request.method, url, headers=headers, data=body) as upstream:
            date = format_datetime(datetime.now(UTC) + self.clock_ahead, usegmt=True)
            reply = web.StreamResponse(
                status=upstream.status, headers={"Content-Type": upstream.content_type, "Date": date}
            )
            if seen.is_watch:
                self._open[transport] = seen
            try:
                with suppress(ConnectionError):
                    await reply.prepare(request)
                    async for chunk in upstream.content.iter_chunked(self.piece):
                        if transport not in self._muted:
                            await reply.write(chunk)
                if transport in self._muted:
                    await asyncio.Event().wait()
            finally:
                self._open.pop(transport, None)
        return reply

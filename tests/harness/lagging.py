"""A second API server that lags: it shares etcd, through a relay that can hold back what etcd says."""

import asyncio
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

from tests.harness.controlplane import ApiServer
from tests.harness.relay import InThread


class SlowRelay(InThread):
    """Passes TCP on to a port on loopback, late."""

    def __init__(self, port, request_delay=0, delay=0):
        self._port, self._request_delay = port, request_delay
        #: Seconds for which everything that the server says is held back.
        self.delay = delay
        super().__init__()

    @contextmanager
    def lagging(self):
        """Within the block the clients hear nothing."""
        self._loop.call_soon_threadsafe(self._flowing.clear)
        self._call(asyncio.sleep(0))
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    async def _start(self):
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=4096)
        self.port = self._server.sockets[0].getsockname()[1]

    async def _stop(self):
        self._server.close()

    async def _connect(self, reader, writer):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(2 * self._request_delay)  # TCP's own handshake.
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            requests, replies = asyncio.Queue(), asyncio.Queue()
            await asyncio.gather(
                self._receive(reader, requests, lambda: self._request_delay),
                self._deliver(requests, to_server),
                self._receive(from_server, replies, lambda: self.delay),
                self._deliver(replies, writer, self._flowing),
            )

    async def _receive(self, reader, queue, delay):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                queue.put_nowait((self._loop.time() + delay(), data))
        queue.put_nowait(None)

    async def _deliver(self, queue, writer, flowing=None):
        with closing(writer):
            while piece := await queue.get():
                await asyncio.sleep(piece[0] - self._loop.time())
                if flowing:
                    await flowing.wait()
                writer.write(piece[1])


@contextmanager
def second_api_server(cluster):
    """Yields its Cluster, and the relay that makes it lag."""
    port = urlsplit((cluster.folder / "etcd.url").read_text()).port
    # These plugins read etcd during a request, which a lagging API server could then not answer.
    flags = "--disable-admission-plugins=ResourceQuota,NamespaceLifecycle"
    with (
        SlowRelay(port) as relay,
        ApiServer(cluster.folder, flags, etcd=f"http://127.0.0.1:{relay.port}") as server,
    ):
        yield server.wait_ready(), relay

"""A second API server that lags: it shares etcd, through a relay that can hold back what etcd says."""

import asyncio
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

from tests.harness.controlplane import ApiServer
from tests.harness.relay import InThread


class EtcdRelay(InThread):
    def __init__(self, port):
        self._port = port
        #: Seconds for which everything that etcd says is held back.
        self.delay = 0
        super().__init__()

    @contextmanager
    def lagging(self):
        """Within the block the API server hears of no change, and goes by what it knew."""
        self._loop.call_soon_threadsafe(self._flowing.clear)
        self._call(asyncio.sleep(0))
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    async def _start(self):
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def _stop(self):
        self._server.close()

    async def _connect(self, reader, writer):
        from_etcd, to_etcd = await asyncio.open_connection("127.0.0.1", self._port)
        with suppress(asyncio.CancelledError):
            on_the_way = asyncio.Queue()
            await asyncio.gather(
                self._pass_on(reader, to_etcd),
                self._receive(from_etcd, on_the_way),
                self._deliver(on_the_way, writer),
            )

    async def _pass_on(self, reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def _receive(self, reader, queue):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                queue.put_nowait((self._loop.time() + self.delay, data))
        queue.put_nowait(None)

    async def _deliver(self, queue, writer):
        with closing(writer):
            while piece := await queue.get():
                await asyncio.sleep(piece[0] - self._loop.time())
                await self._flowing.wait()
                writer.write(piece[1])


@contextmanager
def second_api_server(cluster):
    """Yields its Cluster, and the relay that makes it lag."""
    port = urlsplit((cluster.folder / "etcd.url").read_text()).port
    # These plugins read etcd during a request, which a lagging API server could then not answer.
    flags = "--disable-admission-plugins=ResourceQuota,NamespaceLifecycle"
    with EtcdRelay(port) as relay, ApiServer(cluster.folder, flags, etcd=relay.url) as server:
        yield server.wait_ready(), relay

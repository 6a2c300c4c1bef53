"""A forward proxy on loopback. It speaks CONNECT and SOCKS5, and leads to one port whatever is asked for."""

import asyncio
from contextlib import suppress

from tests.harness.relay import InThread


class Tunnel(InThread):
    def __init__(self, target_port):
        #: The CONNECT requests, or the hosts asked for by SOCKS.
        self.asked = []
        self._target_port = target_port
        super().__init__()

    async def _start(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def _stop(self):
        self._server.close()

    async def _handle(self, reader, writer):
        with suppress(asyncio.CancelledError, OSError):
            if (first := await reader.readexactly(1)) == b"\x05":
                await reader.readexactly((await reader.readexactly(1))[0])
                writer.write(b"\x05\x00")
                length = (await reader.readexactly(5))[4]
                self.asked.append((await reader.readexactly(length + 2))[:-2].decode())
                writer.write(b"\x05\x00\x00\x01" + bytes(6))
            else:
                self.asked.append((first + await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))


async def _pipe(reader, writer):
    try:
        while chunk := await reader.read(2**16):
            writer.write(chunk)
    finally:
        writer.close()

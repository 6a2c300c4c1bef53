"""A host program, which asserts that it is left as it was. test_guest.py runs it, for a clean process."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
import threading
from importlib import import_module
from pathlib import Path

import aiohttp
import prometheus_client
import uvloop

from tests.harness.waiting import until

#: The leaf is renewed every 3 s, so a watcher that follows shows it by itself.
SHORT = {"hostnames": ["127.0.0.1"], "lifetime": 5}
THEIRS = [
    (each, [name for name, value in vars(each).items() if callable(value)])
    for each in (aiohttp, aiohttp.TCPConnector, asyncio, socket, ssl, ssl.SSLContext)
]


def process_state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "signals": [signal.getsignal(each) for each in signal.valid_signals()],
        "logging": [
            (each.name, each.level, each.handlers)
            for each in loggers
            if getattr(each, "name", "").startswith(("root", "reloader")) and (each.level or each.handlers)
        ],
        "threads": threading.enumerate(),
        "descriptors": sorted(os.listdir("/proc/self/fd")),  # noqa: PTH208
        "metrics": sorted(each.name for each in prometheus_client.REGISTRY.collect()),
        "collector": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "packages": [[each.__dict__[name] for name in names] for each, names in THEIRS],
        "hooks": (sys.excepthook, threading.excepthook, dict(os.environ)),
    }


def listeners():
    tables = "".join(Path(f"/proc/net/{name}").read_text() for name in ("tcp", "tcp6"))
    listening = {f"socket:[{row[9]}]" for row in map(str.split, tables.splitlines()) if row[3] == "0A"}
    return listening & {each.resolve().name for each in Path("/proc/self/fd").iterdir()}


def note_writes(event, arguments):
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        written.append(arguments[0])


async def serve_once():
    async with ManagedCertificate("policy-tls", **SHORT) as certificate:
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not listeners()
        # Ready-made sockets, since after a name lookup on uvloop a forked child crashes at its exit.
        listener = socket.create_server(("127.0.0.1", 0))
        server = await asyncio.start_server(
            lambda _, out: out.close(), sock=listener, ssl=certificate.context
        )
        client = ssl.create_default_context(cadata=certificate.ca_bundle.decode())
        connection = socket.create_connection(listener.getsockname())
        _, writer = await asyncio.open_connection(sock=connection, ssl=client, server_hostname="127.0.0.1")
        for each in (writer, server):
            each.close()
            await each.wait_closed()


def follows(certificate):
    before = certificate.current
    until(lambda: certificate.current != before and certificate.alive, "a renewal")


def outlive_the_main_thread(certificate):
    threading.main_thread().join()
    follows(certificate)
    print("followed to the end")


uvloop.run(asyncio.sleep(0))  # libuv keeps a pipe of its own from its first run on.
before, written = process_state(), []
sys.modules["kopf"] = None  # As if it were not installed.
from reloader.embedded.kopf import ManagedCertificate  # noqa: E402

sys.addaudithook(note_writes)
asyncio.run(serve_once())
asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
asyncio.run(serve_once())
asyncio.set_event_loop_policy(None)
until(lambda: process_state() == before, lambda: f"{before} again, in place of {process_state()}")
assert {path for path in written if "__pycache__" not in str(path)} <= {os.devnull}, written
assert import_module("kubernetes_asyncio.client").CoreV1Api

with ManagedCertificate("policy-tls", **SHORT) as certificate:
    if (child := os.fork()) == 0:
        gc.collect()  # Closing what it inherited would cut the parent's connections.
        follows(certificate)
        sys.exit()
    assert (status := os.waitpid(child, 0)[1]) == 0, status
    assert certificate.alive
    assert certificate.status["source"]["error"] is None

threading.Thread(target=outlive_the_main_thread, args=[certificate.start()]).start()

"""Stopwatches that run as processes of their own. Each prints the monotonic clock at every event."""

import ctypes
import http.client
import os
import ssl
import sys
import time

IN_MOVED_TO = 0x80


def bare_watch(port: str, ca_file: str, path: str) -> None:
    """The floor: a blocking read of the stream, with no parsing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca_file)
    connection = http.client.HTTPSConnection("127.0.0.1", int(port), context=context)
    connection.request("GET", path, headers={"Authorization": f"Bearer {os.environ['TOKEN']}"})
    stream = connection.getresponse()
    print("ready", flush=True)
    while stream.readline():
        print(time.monotonic(), flush=True)


def flips(folder: str) -> None:
    """Each time `..data` is renamed into place."""
    libc = ctypes.CDLL(None)
    inotify = libc.inotify_init()
    libc.inotify_add_watch(inotify, folder.encode(), IN_MOVED_TO)
    print("ready", flush=True)
    while events := os.read(inotify, 4096):
        if b"..data\0" in events:
            print(time.monotonic(), flush=True)


if __name__ == "__main__":
    {"watch": bare_watch, "flips": flips}[sys.argv[1]](*sys.argv[2:])

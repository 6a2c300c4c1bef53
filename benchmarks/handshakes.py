"""Handshakes a second through CertWatcher, against a fixed context."""

import ssl
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.figures import Figure
from reloader import CertWatcher
from reloader.certdir import CertDir
from reloader.pki.pair import read_pair
from tests.harness.certs import new_ca, trusting
from tests.harness.cluster import Cluster

HANDSHAKES = 4_000


def handshake(server_context: ssl.SSLContext, client_context: ssl.SSLContext) -> float:
    """Seconds for a full handshake over memory. Sockets would add the same to both, and hide our share."""
    up, down, started = ssl.MemoryBIO(), ssl.MemoryBIO(), time.perf_counter()
    client = client_context.wrap_bio(down, up, server_hostname="127.0.0.1")
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server, client):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    server.do_handshake()
    return time.perf_counter() - started


def measure(_cluster: Cluster, folder: Path) -> Iterator[Figure]:
    ca, directory = new_ca(), CertDir(folder / "handshakes")
    directory.publish(read_pair(ca.issue().files))
    fixed, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trusting(ca)
    fixed.load_cert_chain(directory.path / "tls.crt", directory.path / "tls.key")
    with CertWatcher(directory.path) as watcher:
        pairs = [(handshake(watcher.context, client), handshake(fixed, client)) for _ in range(HANDSHAKES)]
    ours, floor = (1 / statistics.median(times) for times in zip(*pairs, strict=True))
    yield Figure("Handshakes through CertWatcher", ours, "/s", floor, at_least=0.97)

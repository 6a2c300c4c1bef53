"""The members that every watcher has."""

import asyncio
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple, Self

from reloader.pki.info import CertInfo
from reloader.tls.serving import Serving

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

#: A watcher also polls, so that `on_reload` and the counters work on a server that gets no connections.
POLL_SECONDS = 1.0


class Pem(NamedTuple):
    #: The leaf, then its issuers.
    chain: bytes
    #: The key, in PKCS#8 and not encrypted.
    key: bytes

    def __repr__(self) -> str:
        return "Pem(chain=..., key=...)"  # No log or traceback may show the key.


class Watcher(ABC):
    """The base of every watcher. A subclass brings the pairs to `serving`."""

    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    @property
    def context(self) -> ssl.SSLContext:
        """The context to give the server, once. Settings made on it last through every reload."""
        return self._serving.context

    @property
    def current(self) -> CertInfo:
        """The leaf that the next handshake will serve."""
        return self._serving.next_pair().info

    def pem(self) -> Pem:
        """Return the chain in service and its matching key, for a server that takes no SSLContext."""
        pair = self._serving.next_pair()
        return Pem(pair.cert_pem, pair.key_pem)

    def start(self) -> Self:
        """Wait for a usable pair, as `with` does, for a server that asks a function for its context."""
        with closing(self._starting()) as pauses:
            for pause in pauses:
                time.sleep(pause)
        return self

    @abstractmethod
    def close(self) -> None:
        """Stop the background work. The context goes on working."""

    def register_metrics(self, registry: "CollectorRegistry | None" = None) -> None:
        """Export controller-runtime's two `certwatcher_read_certificate_*` counters."""
        from reloader.tls.metrics import ReadCounters, export

        export(ReadCounters(self._serving), registry)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        with closing(self._starting()) as pauses:
            for pause in pauses:
                await asyncio.sleep(pause)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.close()

    @abstractmethod
    def _starting(self) -> Generator[float, None, None]:
        """Start, and yield the seconds to pause until a pair is served. Raises CertificateError."""

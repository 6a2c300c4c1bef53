"""What every watcher is: a server's SSLContext, its client CA, and the last good value of each."""

import asyncio
import logging
import os
import ssl
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.files import Contents, Followed, Stamps, read_file
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import CertInfo
from reloader.pki.pair import Pair
from reloader.pki.pem import read_cas
from reloader.system import IS_POSIX
from reloader.tls.swapping import Configure, SwappingContext

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

# Users' logging configs know it by this name.
log = logging.getLogger("reloader.tls.watcher")

#: An idle server shakes no hands, and `on_reload` and the counters should still move.
POLL_SECONDS = 1.0


class Watcher(ABC):
    """A subclass supplies the pair, and what runs in the background. `origin` names the pair's source."""

    def __init__(
        self,
        origin: str,
        client_ca: str | os.PathLike[str] | None,
        configure: Configure | None,
        on_reload: Callable[[CertInfo], object] | None,
        pair_files: Followed[Pair] | None = None,
    ) -> None:
        self._origin = origin
        self._client_ca_file = (
            None if client_ca is None else _follow_client_ca(str(Path(client_ca).absolute()))
        )
        self._on_reload = on_reload
        self._files = [each for each in (pair_files, self._client_ca_file) if each]
        self._context = SwappingContext(configure, self._reload_if_changed)

        self._stamps: list[Stamps] | None = None
        self._pair: Pair | None = None
        self._client_ca: Sequence[Parsed] = ()
        self._served: tuple[Pair, Sequence[Parsed]] | None = None
        self._fault: Fault | None = None
        self._reads = self._errors = 0

        if IS_POSIX:
            os.register_at_fork(after_in_child=partial(_after_fork, weakref.ref(self)))

    @property
    def context(self) -> ssl.SSLContext:
        """The context to give the server, once. Settings made on it last through every reload."""
        return self._context

    @property
    def current(self) -> CertInfo:
        """The leaf that the next handshake will serve."""
        self._reload_if_changed()
        if self._served is None:
            raise self._unusable()
        return self._served[0].info

    def start(self) -> Self:
        """Wait for a usable pair, as `with` does. For servers that ask a function for their context."""
        with closing(self._starting()) as pauses:
            for pause in pauses:
                time.sleep(pause)
        return self

    @abstractmethod
    def close(self) -> None:
        """Stop the background work. The context goes on working."""

    def register_metrics(self, registry: "CollectorRegistry | None" = None) -> None:
        """Export controller-runtime's two `certwatcher_read_certificate_*` counters."""
        from reloader.tls.counters import register

        register(self, lambda: (self._reads, self._errors), registry)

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

    @abstractmethod
    def _read_pair(self) -> Fault | None:
        """Bring `_pair` up to date, or return why it stays."""

    def _forked(self) -> None:
        """A forked worker has none of its parent's threads, and one of them may have held the lock."""
        self._context.lock = threading.RLock()

    def _unusable(self) -> CertificateError:
        fault = self._fault or Fault(Reason.MISSING, "nothing has been read")
        return CertificateError.of(fault.about(f"no usable pair in {self._origin}"))

    def _reload_if_changed(self) -> None:
        if self._stamps is None or any(map(Stamps.changed, self._stamps)):
            self._reload()

    def _reload(self) -> None:
        with self._context.lock:
            before = self._served
            # Each part keeps its own last good value: a bad client CA does not hold back a new pair.
            faults = [self._read_pair(), self._read_client_ca(), self._swap()]
            self._record(next(filter(None, faults), None))
            # Stored only after the swap, so that a handshake on another thread waits for it.
            self._stamps = [each.stamps for each in self._files]
            after = self._served
        if before and after and after is not before:
            self._announce(after[0].info)

    def _read_client_ca(self) -> Fault | None:
        found = self._client_ca_file.read() if self._client_ca_file else ()
        if isinstance(found, ReloaderError):
            return found.fault
        self._client_ca = found
        return None

    def _swap(self) -> Fault | None:
        if self._pair is None or (self._client_ca_file and not self._client_ca):
            return None
        material = (self._pair, self._client_ca)
        if material != self._served:
            try:
                self._context.swap(*material)
            except CertificateError as error:
                return error.fault
            except Exception as error:
                if self._served is None:
                    raise
                return Fault(Reason.BAD_CONFIG, f"cannot build a context: {error!r}")
            self._served = material
        return None

    def _record(self, fault: Fault | None) -> None:
        self._reads += 1
        if fault:
            self._errors += 1
            if self._served and fault != self._fault:
                log.warning("%s: %s; still serving %s", self._origin, fault, self._served[0].info)
        self._fault = fault

    def _announce(self, info: CertInfo) -> None:
        log.info("now serving %s", info)
        if self._on_reload:
            try:
                self._on_reload(info)
            except Exception:
                log.exception("on_reload failed; the new pair is served all the same")


def _follow_client_ca(path: str) -> Followed[Sequence[Parsed]]:
    def read() -> Contents:
        try:
            return {path: read_file(path)}
        except OSError as error:
            raise CertificateError(
                Reason.MISSING, f"the client CA {path} cannot be read: {error.strerror}", "mount it there"
            ) from error

    return Followed([path], read, lambda contents: read_cas(contents[path], path))


def _after_fork(reference: "weakref.ref[Watcher]") -> None:
    if watcher := reference():
        watcher._forked()

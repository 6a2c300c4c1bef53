"""CertWatcher: keep a server's SSLContext in step with a cert directory."""

import asyncio
import logging
import os
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reloader.certdir import CertDir
from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.files import Contents, Followed, Stamps, read_file
from reloader.pki.checks import check_servable
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY, Pair, PartNames
from reloader.pki.pem import read_cas
from reloader.tls.swapping import SwappingContext

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
_WAIT_STEP_SECONDS = 0.05


class CertWatcher:
    """Serves `tls.crt` and `tls.key` from `cert_dir`, and follows them as they change.

    The files are looked at before every handshake, so the first one after a change has the new pair.
    A bad or missing pair is logged, and the last good one stays in service.

    Args:
        cert_dir: The sidecar's directory, a Secret volume, or any directory with the two files.
        client_ca: A file of CAs. Clients must then show a certificate from one. It is followed too.
        configure: Called with each context that is built, to set ALPN or ciphers.
        on_reload: Called with the new `CertInfo` after each change, from any thread. Keep it short.
        wait: Seconds to wait at the start for a usable pair, before raising `CertificateError`.
        cert_name: The certificate's file in `cert_dir`.
        key_name: The key's.
    """

    def __init__(
        self,
        cert_dir: str | os.PathLike[str],
        client_ca: str | os.PathLike[str] | None = None,
        configure: Callable[[ssl.SSLContext], object] | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: float = 60,
        *,
        cert_name: str = CERT,
        key_name: str = KEY,
    ) -> None:
        self._directory = CertDir(Path(cert_dir).absolute(), names=PartNames.checked(cert_name, key_name))
        self._pair_files = self._directory.follow()
        self._client_ca_file = (
            None if client_ca is None else _follow_client_ca(str(Path(client_ca).absolute()))
        )
        self._on_reload = on_reload
        self._wait = wait
        self._context = SwappingContext(configure, self._reload_if_changed)

        self._stamps: list[Stamps] = []
        self._pair: Pair | None = None
        self._client_ca: Sequence[Parsed] = ()
        self._served: tuple[Pair, Sequence[Parsed]] | None = None
        self._fault: ReloaderError | None = None
        self._reads = self._errors = 0

        self._stop: threading.Event | None = None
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
        for pause in self._attempts():
            time.sleep(pause)
        self._start_polling()
        return self

    def close(self) -> None:
        """Stop the background check. The context goes on working."""
        if self._stop:
            self._stop.set()
            self._stop = None

    def register_metrics(self, registry: "CollectorRegistry | None" = None) -> None:
        """Export controller-runtime's two `certwatcher_read_certificate_*` counters."""
        from reloader.tls.counters import register

        register(self, lambda: (self._reads, self._errors), registry)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        for pause in self._attempts():
            await asyncio.sleep(pause)
        self._start_polling()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.close()

    def _attempts(self) -> Iterator[float]:
        """Try to load until something is served, yielding the pauses in between."""
        deadline = time.monotonic() + self._wait
        self._reload()
        while self._served is None:
            if time.monotonic() >= deadline:
                raise self._unusable()
            yield _WAIT_STEP_SECONDS
            self._reload()

    def _unusable(self) -> CertificateError:
        fault = self._fault or CertificateError(Reason.MISSING, "nothing has been read")
        cause = f"no usable pair in {self._directory.path}: {fault.cause}"
        return CertificateError(fault.reason, cause, fault.remedy)

    def _start_polling(self) -> None:
        """An idle server shakes no hands, and `on_reload` and the counters should still move."""
        self.close()
        stop = self._stop = threading.Event()

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                self._reload()

        threading.Thread(target=poll, name="CertWatcher", daemon=True).start()

    def _reload_if_changed(self) -> None:
        if not self._stamps or any(map(Stamps.changed, self._stamps)):
            self._reload()

    def _reload(self) -> None:
        with self._context.lock:
            before = self._served
            # Each part keeps its own last good value: a bad client CA does not hold back a new pair.
            faults = [self._read_pair(), self._read_client_ca(), self._swap()]
            self._record(next(filter(None, faults), None))
            # Stored only after the swap, so that a handshake on another thread waits for it.
            self._stamps = [each.stamps for each in (self._pair_files, self._client_ca_file) if each]
            after = self._served
        if before and after and after is not before:
            self._announce(after[0].info)

    def _read_pair(self) -> ReloaderError | None:
        found = self._pair_files.read()
        if isinstance(found, ReloaderError):
            return found
        if found != self._pair:
            try:
                check_servable(found, datetime.now(UTC), name=self._directory.names.cert)
            except CertificateError as error:
                return error
            self._pair = found
        return None

    def _read_client_ca(self) -> ReloaderError | None:
        found = self._client_ca_file.read() if self._client_ca_file else ()
        if isinstance(found, ReloaderError):
            return found
        self._client_ca = found
        return None

    def _swap(self) -> ReloaderError | None:
        if self._pair is None or (self._client_ca_file and not self._client_ca):
            return None
        material = (self._pair, self._client_ca)
        if material != self._served:
            try:
                self._context.swap(*material)
            except CertificateError as error:
                return error
            except Exception as error:
                if self._served is None:
                    raise
                return CertificateError(Reason.BAD_CONFIG, f"cannot build a context: {error!r}")
            self._served = material
        return None

    def _record(self, fault: ReloaderError | None) -> None:
        self._reads += 1
        if fault:
            self._errors += 1
            if self._served and str(fault) != str(self._fault):
                log.warning("%s: %s; still serving %s", self._directory.path, fault, self._served[0].info)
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


def _after_fork(reference: "weakref.ref[CertWatcher]") -> None:
    """A forked worker has none of its parent's threads, and one of them may have held the lock."""
    if watcher := reference():
        watcher._context.lock = threading.RLock()
        if watcher._stop:
            watcher._stop = None
            watcher._start_polling()

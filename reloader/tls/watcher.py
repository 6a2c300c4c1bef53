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
from reloader.errors import CertificateError, Reason
from reloader.files import FileStamp, read_file, stamp
from reloader.pki.checks import check_servable
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY, Pair, read_pair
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
    """

    def __init__(
        self,
        cert_dir: str | os.PathLike[str],
        client_ca: str | os.PathLike[str] | None = None,
        configure: Callable[[ssl.SSLContext], object] | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: float = 60,
    ) -> None:
        self._directory = CertDir(Path(cert_dir).absolute())
        self._client_ca_path = None if client_ca is None else str(Path(client_ca).absolute())
        self._paths = [str(self._directory.path / name) for name in (CERT, KEY)]
        self._paths += [self._client_ca_path] if self._client_ca_path else []
        self._on_reload = on_reload
        self._wait = wait
        self._context = SwappingContext(configure, self._reload_if_changed)

        self._stamps: list[FileStamp] = []
        self._pair: Pair | None = None
        self._pair_files: dict[str, bytes] = {}
        self._client_ca: Sequence[Parsed] = ()
        self._client_ca_file: bytes | None = None
        self._served: tuple[Pair, Sequence[Parsed]] | None = None
        self._fault: CertificateError | None = None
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
        if [stamp(path) for path in self._paths] != self._stamps:
            self._reload()

    def _reload(self) -> None:
        with self._context.lock:
            # Taken before the read and stored after the swap, so that no handshake misses a change.
            stamps = [stamp(path) for path in self._paths]
            before = self._served
            faults = []
            # Each part keeps its own last good value: a bad client CA does not hold back a new pair.
            for step in (self._read_pair, self._read_client_ca, self._swap):
                try:
                    step()
                except CertificateError as error:
                    faults.append(error)
            self._record(faults[0] if faults else None)
            self._stamps = stamps
            after = self._served
        if before and after and after is not before:
            self._announce(after[0].info)

    def _read_pair(self) -> None:
        files = self._directory.read_files()
        files = {name: files[name] for name in (CERT, KEY) if name in files}
        if self._pair is None or files != self._pair_files:
            pair = read_pair(files)
            check_servable(pair, datetime.now(UTC))
            self._pair, self._pair_files = pair, files

    def _read_client_ca(self) -> None:
        if path := self._client_ca_path:
            try:
                content = read_file(path)
            except OSError as error:
                raise CertificateError(
                    Reason.MISSING,
                    f"the client CA {path} cannot be read: {error.strerror}",
                    "mount it there",
                ) from error
            if content != self._client_ca_file:
                self._client_ca, self._client_ca_file = read_cas(content, path), content

    def _swap(self) -> None:
        if self._pair is None or (self._client_ca_path and not self._client_ca):
            return
        material = (self._pair, self._client_ca)
        if material != self._served:
            try:
                self._context.swap(*material)
            except Exception as error:
                if self._served is None or isinstance(error, CertificateError):
                    raise
                raise CertificateError(Reason.BAD_CONFIG, f"cannot build a context: {error!r}") from error
            self._served = material

    def _record(self, fault: CertificateError | None) -> None:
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


def _after_fork(reference: "weakref.ref[CertWatcher]") -> None:
    """A forked worker has none of its parent's threads, and one of them may have held the lock."""
    if watcher := reference():
        watcher._context.lock = threading.RLock()
        if watcher._stop:
            watcher._stop = None
            watcher._start_polling()

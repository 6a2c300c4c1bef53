"""CertWatcher: keep a server's SSLContext in step with a cert directory."""

import os
import ssl
import threading
import time
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from pathlib import Path

from reloader.certdir import CertDir
from reloader.errors import Fault, ReloaderError
from reloader.pki.checks import serving_fault
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY, PartNames
from reloader.tls.base import POLL_SECONDS, Watcher

_WAIT_STEP_SECONDS = 0.05


class CertWatcher(Watcher):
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
        self._wait = wait
        self._stop: threading.Event | None = None
        super().__init__(str(self._directory.path), client_ca, configure, on_reload, self._pair_files)

    def close(self) -> None:
        """Stop the background check. The context goes on working."""
        if self._stop:
            self._stop.set()
            self._stop = None

    def _starting(self) -> Generator[float, None, None]:
        deadline = time.monotonic() + self._wait
        self._reload()
        while self._served is None:
            if time.monotonic() >= deadline:
                raise self._unusable()
            yield _WAIT_STEP_SECONDS
            self._reload()
        self._start_polling()

    def _forked(self) -> None:
        super()._forked()
        if self._stop:
            self._stop = None
            self._start_polling()

    def _start_polling(self) -> None:
        self.close()
        stop = self._stop = threading.Event()

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                self._reload()

        threading.Thread(target=poll, name="CertWatcher", daemon=True).start()

    def _read_pair(self) -> Fault | None:
        found = self._pair_files.read()
        if isinstance(found, ReloaderError):
            return found.fault
        if found != self._pair:
            if fault := serving_fault(found, datetime.now(UTC), name=self._directory.names.cert):
                return fault
            self._pair = found
        return None

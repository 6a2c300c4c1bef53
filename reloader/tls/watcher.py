"""CertWatcher: keep a server's SSLContext in step with a cert directory."""

import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from pathlib import Path

from reloader.certdir import CertDir
from reloader.errors import Fault, ReloaderError
from reloader.files import Stamps
from reloader.pki.checks import serving_fault
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY, Pair
from reloader.tls import keywords
from reloader.tls.base import POLL_SECONDS, Watcher
from reloader.tls.forks import at_fork
from reloader.tls.keywords import Duration
from reloader.tls.serving import Serving

log = logging.getLogger(__name__)

_WAIT_STEP_SECONDS = 0.05
#: A sidecar that starts beside the server needs a moment, which is nothing to warn of.
_QUIET_SECONDS = 3.0


class CertWatcher(Watcher):
    """Serves `tls.crt` and `tls.key` from `cert_dir`, and follows them as they change.

    The files are looked at before every handshake, so the first one after a change has the new pair.
    A bad or missing pair is logged, and the last good one stays in service.

    Args:
        cert_dir: The sidecar's directory, a Secret volume, or any directory with the two files.
        client_ca: A file of CAs. Clients must then show a certificate from one. It is followed too.
        configure: Called with each context that is built, to set ALPN or ciphers.
        on_reload: Called with the new `CertInfo` after each change, from any thread. Keep it short.
        wait: How long to wait at the start for a usable pair, before raising `CertificateError`.
        cert_name: The certificate's file in `cert_dir`.
        key_name: The key's. It may be the same file.
    """

    def __init__(
        self,
        cert_dir: str | os.PathLike[str],
        client_ca: str | os.PathLike[str] | None = None,
        configure: Callable[[ssl.SSLContext], object] | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: Duration = 60,
        *,
        cert_name: str = CERT,
        key_name: str = KEY,
    ) -> None:
        self._directory = CertDir(Path(cert_dir).absolute(), names=keywords.part_names(cert_name, key_name))
        self._wait = keywords.seconds("wait", wait)
        self._files = self._directory.follow()
        #: The files as they were at the latest reload.
        self._stamps: Stamps | None = None
        self._last_good: Pair | None = None
        self._stop: threading.Event | None = None
        origin = str(self._directory.path)
        super().__init__(Serving(origin, client_ca, configure, on_reload, self._reload_if_changed))
        at_fork(after_in_child=self._resume_polling)

    def close(self) -> None:
        """Stop the background check. The context goes on working."""
        if self._stop:
            self._stop.set()
            self._stop = None

    def _starting(self) -> Generator[float, None, None]:
        began, said = time.monotonic(), None
        self._reload()
        while self._serving.pair is None:
            waited = time.monotonic() - began
            if waited >= self._wait:
                raise self._serving.unusable()
            if waited >= min(_QUIET_SECONDS, self._wait / 4) and self._serving.fault != said:
                said = self._serving.fault
                log.warning("waiting up to %g s for a pair in %s: %s", self._wait, self._serving.origin, said)
            yield _WAIT_STEP_SECONDS
            self._reload()
        self._start_polling()

    def _start_polling(self) -> None:
        self.close()
        stop = self._stop = threading.Event()

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                self._reload()

        threading.Thread(target=poll, name="CertWatcher", daemon=True).start()

    def _resume_polling(self) -> None:
        if self._stop:
            self._stop = None  # The parent's thread is gone, and may have held this event's lock.
            self._start_polling()

    def _reload_if_changed(self) -> None:
        if self._stamps is None or self._stamps.changed() or self._serving.client_ca_has_changed():
            self._reload()

    def _reload(self) -> None:
        with self._serving.changing():
            fault = self._read_pair()
            self._serving.offer(self._last_good, fault)
            # These are stored only after the swap, so that a handshake on another thread waits for it.
            self._stamps = self._files.stamps

    def _read_pair(self) -> Fault | None:
        """Bring `_last_good` up to date, or return why it stays."""
        found = self._files.read()
        if isinstance(found, ReloaderError):
            return found.fault
        if found != self._last_good:
            if fault := serving_fault(found, datetime.now(UTC), name=self._directory.names.cert):
                return fault
            self._last_good = found
        return None

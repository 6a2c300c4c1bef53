"""One log line, and one count, for each request."""

import logging
import time

from reloader.proxy.metrics import Metrics
from reloader.proxy.refusals import Refusal
from reloader.proxy.traffic.headers import METHODS

log = logging.getLogger(__name__)

#: The status of a request whose caller left before the answer, as nginx writes it.
CALLER_LEFT = 499
_LONGEST_PATH = 1024


class Record:
    """A request's audit record. It is written once the status is known, so an open shell is on record."""

    def __init__(self, metrics: Metrics, peer: str, method: str = "", target: str = "") -> None:
        self.user = ""
        self._metrics = metrics
        self._peer = peer
        self._method = method
        self._target = target
        self._started = time.monotonic()
        self._is_written = False

    def write(self, status: int, refusal: Refusal | None = None) -> None:
        """Log and count the request, unless that has been done."""
        if self._is_written:
            return
        self._is_written = True
        # A query holds the arguments of an exec, and an absolute URL may hold a password.
        path = self._target.partition("?")[0][:_LONGEST_PATH] if self._target.startswith("/") else ""
        fields = {"user": self.user, "verb": self._method, "path": path, "status": status, "peer": self._peer}
        why = ""
        if refusal:
            fields["reason"], why = refusal.reason, f" ({refusal})"
            self._metrics.refusals.labels(refusal.reason).inc()
        log.info("audit: %r %s %s %d%s", self.user, self._method, path, status, why, extra=fields)
        self._metrics.requests.labels(self._method if self._method in METHODS else "other", status).inc()
        self._metrics.latency.observe(time.monotonic() - self._started)

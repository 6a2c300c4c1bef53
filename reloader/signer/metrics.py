"""The signer's own metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from reloader.signer.reasons import Objection

_OBJECTIONS = list(Objection)
_BREACHES = _OBJECTIONS[: _OBJECTIONS.index(Objection.APPROVAL_OFF)]


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        self.approved = counter("reloader_csr_approved_total", "Requests approved.")
        self.issued = counter("reloader_csr_issued_total", "Certificates issued.")
        self.failed = counter("reloader_csr_failed_total", "Requests marked Failed, by reason.", "reason")
        self.retries = counter("reloader_csr_retries_total", "Tries that met an error, by reason.", "reason")
        self.pending = gauge("reloader_csr_pending", "Requests left pending, by reason.", "reason")
        self.queued = gauge("reloader_csr_queued", "Requests that wait for a worker or for another try.")
        self.ca_expiration = gauge("reloader_ca_expiration_timestamp_seconds", "When the CA in use expires.")
        self.ca_rejected = gauge("reloader_ca_rejected", "1 while the CA files cannot be used.")
        # These start at zero, so that `increase()` sees the first one.
        for reason in _BREACHES:
            self.failed.labels(reason)
        for reason in _OBJECTIONS:
            self.pending.labels(reason)

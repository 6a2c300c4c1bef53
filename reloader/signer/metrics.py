"""The signer's own metrics."""

from prometheus_client import CollectorRegistry

from reloader.runtime.metrics import Factory
from reloader.signer.reasons import UNAPPROVED, Objection


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        self.approved = new.counter("reloader_csr_approved_total", "Requests approved.")
        self.issued = new.counter("reloader_csr_issued_total", "Certificates issued.")
        self.failed = new.counter("reloader_csr_failed_total", "Requests marked Failed, by reason.", "reason")
        self.retries = new.counter(
            "reloader_csr_retries_total", "Tries that met an error, by reason.", "reason"
        )
        self.pending = new.gauge("reloader_csr_pending", "Requests left pending, by reason.", "reason")
        self.queued = new.gauge("reloader_csr_queued", "Requests that wait for a worker or for another try.")
        self.ca_expiration = new.gauge(
            "reloader_ca_expiration_timestamp_seconds", "When the CA in use, or one above it, first expires."
        )
        self.ca_not_before = new.gauge(
            "reloader_ca_not_before_timestamp_seconds", "When that CA became valid."
        )
        self.ca_rejected = new.gauge("reloader_ca_rejected", "1 while the CA files cannot be used.")
        # These start at zero, so that `increase()` sees the first one.
        for reason in Objection:
            self.pending.labels(reason)
            if reason not in UNAPPROVED:
                self.failed.labels(reason)

"""The sidecar's own metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from reloader.errors import Reason

# These start at zero, so that `increase()` sees the first rejection.
_REASONS = list(Reason)
_REJECTIONS = _REASONS[_REASONS.index(Reason.MISSING) : _REASONS.index(Reason.WRONG_NAMES) + 1]


class Metrics:
    def __init__(self, registry: CollectorRegistry, names: tuple[str, ...]) -> None:
        def gauge(name: str, meaning: str, label: str = "name") -> Gauge:
            return Gauge(name, meaning, [label], registry=registry)

        def counter(name: str, meaning: str, label: str = "name") -> Counter:
            return Counter(name, meaning, [label], registry=registry)

        self.expiration = gauge(
            "reloader_certificate_expiration_timestamp_seconds", "When the published leaf expires."
        )
        self.not_before = gauge(
            "reloader_certificate_not_before_timestamp_seconds", "When the published leaf became valid."
        )
        self.chain_expiration = gauge(
            "reloader_chain_expiration_timestamp_seconds", "When the chain in service ends, its CA included."
        )
        self.chain_not_before = gauge(
            "reloader_chain_not_before_timestamp_seconds", "When the certificate that ends it became valid."
        )
        self._trusted = gauge(
            "reloader_trusted", "0 if a caBundle refuses the leaf in service, or has gone blank."
        )
        self.gate_blind = gauge(
            "reloader_gate_blind", "1 while the object judges nothing, or is out of reach.", "object"
        )
        self.held = gauge("reloader_held", "1 while the trust gate holds the newest leaf back.")
        self.rejected = gauge("reloader_rejected", "1 while the newest Secret is unusable, or none matches.")
        self.publishes = counter("reloader_publishes_total", "Pairs written to the directory.")
        self.publish_errors = counter("reloader_publish_errors_total", "Writes that the disk refused.")
        self.rejections = counter("reloader_rejections_total", "Secrets refused, by reason.", "reason")
        self.notifications = counter("reloader_notifications_total", "Notifications, by result.", "result")
        for name in names:
            for metric in (self.held, self.rejected, self.publishes, self.publish_errors):
                metric.labels(name)
        for reason in _REJECTIONS:
            self.rejections.labels(reason)

    def set_trusted(self, name: str, trusted: bool | None) -> None:
        """With nothing to judge by, there is no sample."""
        self._trusted.labels(name).set(bool(trusted))
        if trusted is None:
            self._trusted.remove(name)

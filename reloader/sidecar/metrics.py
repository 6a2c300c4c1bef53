"""The sidecar's own metrics."""

from prometheus_client import CollectorRegistry

from reloader.errors import PAIR_REASONS
from reloader.runtime.metrics import Factory


class Metrics:
    def __init__(self, registry: CollectorRegistry, names: tuple[str, ...]) -> None:
        new = Factory(registry)
        self.ready = new.gauge("reloader_ready", "1 while a pair that can be served is published.", "name")
        self.expiration = new.gauge(
            "reloader_certificate_expiration_timestamp_seconds", "When the published leaf expires.", "name"
        )
        self.not_before = new.gauge(
            "reloader_certificate_not_before_timestamp_seconds",
            "When the published leaf became valid.",
            "name",
        )
        self.chain_expiration = new.gauge(
            "reloader_chain_expiration_timestamp_seconds",
            "When the chain in service expires, its CA included.",
            "name",
        )
        self.chain_not_before = new.gauge(
            "reloader_chain_not_before_timestamp_seconds",
            "When the first certificate to expire in the chain in service became valid.",
            "name",
        )
        self._trusted = new.gauge(
            "reloader_trusted", "0 if a caBundle refuses the leaf in service, or has gone blank.", "name"
        )
        self.gate_blind = new.gauge(
            "reloader_gate_blind", "1 while the gate has no caBundle to go by.", "object"
        )
        self.held = new.gauge("reloader_held", "1 while the trust gate holds the newest leaf back.", "name")
        self.rejected = new.gauge(
            "reloader_rejected", "1 while the newest Secret is unusable, or none matches.", "name"
        )
        self.publishes = new.counter("reloader_publishes_total", "Pairs written to the directory.", "name")
        self.publish_errors = new.counter(
            "reloader_publish_errors_total", "Writes that the disk refused.", "name"
        )
        self.rejections = new.counter("reloader_rejections_total", "Secrets refused, by reason.", "reason")
        self.notifications = new.counter(
            "reloader_notifications_total", "Notifications of the server, by result.", "result"
        )
        for name in names:
            for metric in (self.held, self.rejected, self.publishes, self.publish_errors):
                metric.labels(name)
        for reason in PAIR_REASONS:  # They start at zero, so that `increase()` sees the first rejection.
            self.rejections.labels(reason)

    def set_trusted(self, name: str, trusted: bool | None) -> None:
        """Set `reloader_trusted`, or remove its sample if there is no caBundle to go by."""
        if trusted is None:
            self._trusted.remove(name)
        else:
            self._trusted.labels(name).set(trusted)

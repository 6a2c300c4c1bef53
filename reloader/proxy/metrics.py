"""The proxy's own metrics. No label holds text that a caller chose."""

from prometheus_client import CollectorRegistry

from reloader.proxy.refusals import RefusalReason
from reloader.runtime.metrics import Factory, SyncMetrics


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        self.syncs = SyncMetrics(registry)
        self.listening = new.gauge("reloader_proxy_listening", "1 while the proxy takes requests.")
        self.config_invalid = new.gauge("reloader_proxy_config_invalid", "1 while the ConfigMap is invalid.")
        self.failing = new.gauge(
            "reloader_proxy_sync_failing", "1 while the listener, certificate or Service has a fault."
        )
        self.expiration = new.gauge(
            "reloader_proxy_certificate_expiration_timestamp_seconds",
            "When the served leaf expires; 0 with none.",
        )
        self.connections = new.gauge("reloader_proxy_connections", "Open connections from callers.")
        self.dropped = new.counter(
            "reloader_proxy_connections_dropped_total", "Connections closed because a limit was reached."
        )
        self.in_flight = new.gauge(
            "reloader_proxy_requests_in_flight", "Requests being served, watches and tunnels included."
        )
        self.requests = new.counter(
            "reloader_proxy_requests_total", "Requests, by HTTP method and status.", "verb", "code"
        )
        self.refusals = new.counter(
            "reloader_proxy_refusals_total", "Requests that the proxy answered itself.", "reason"
        )
        self.reviews = new.counter(
            "reloader_proxy_token_reviews_total", "TokenReviews sent, by result.", "result"
        )
        self.latency = new.histogram(
            "reloader_proxy_response_seconds", "Time until a reply's status is known."
        )
        for reason in RefusalReason:  # From zero, so that `increase()` sees the first.
            self.refusals.labels(reason)

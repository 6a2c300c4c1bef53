"""The proxy's own metrics. No label holds text that a caller chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from reloader.proxy.refusals import Cause
from reloader.runtime.metrics import SyncMetrics


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"reloader_proxy_{name}", meaning, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"reloader_proxy_{name}", meaning, labels, registry=registry)

        self.syncs = SyncMetrics(registry)
        self.listening = gauge("listening", "1 while the proxy takes requests.")
        self.config_invalid = gauge("config_invalid", "1 while the ConfigMap is invalid.")
        self.failing = gauge("sync_failing", "1 while the listener, certificate or Service has a fault.")
        self.expiration = gauge(
            "certificate_expiration_timestamp_seconds", "When the served leaf expires; 0 with none."
        )
        self.connections = gauge("connections", "Open connections from callers.")
        self.in_flight = gauge("requests_in_flight", "Requests being served, watches and tunnels included.")
        self.requests = counter("requests_total", "Requests, by HTTP method and status.", "verb", "code")
        self.refusals = counter("refusals_total", "Requests that the proxy answered itself.", "reason")
        self.reviews = counter("token_reviews_total", "TokenReviews sent, by result.", "result")
        self.latency = Histogram(
            "reloader_proxy_response_seconds", "Time until a reply's status is known.", registry=registry
        )
        for cause in Cause:  # From zero, so that `increase()` sees the first.
            self.refusals.labels(cause)

"""The registry of a role process, and the metrics that every role exports about its source."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from reloader.errors import ReloaderError
from reloader.kube.view import Observer


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


class SyncMetrics(Observer):
    """Give this to the views that a role follows."""

    def __init__(self, registry: CollectorRegistry) -> None:
        syncs = Counter("reloader_syncs_total", "Full lists, by result.", ["result"], registry=registry)
        self._successes, self._errors = syncs.labels("success"), syncs.labels("error")
        self._last = Gauge(
            "reloader_last_sync_timestamp_seconds", "When a full list last succeeded.", registry=registry
        )
        self._restarts = Counter(
            "reloader_watch_restarts_total", "Watches that failed, by reason.", ["reason"], registry=registry
        )

    def listed(self, error: ReloaderError | None) -> None:
        if error:
            self._errors.inc()
        else:
            self._successes.inc()
            self._last.set_to_current_time()

    def watch_failed(self, error: ReloaderError) -> None:
        self._restarts.labels(error.reason).inc()

"""The registry of a role process, and the metrics that every role exports about its source."""

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from reloader.errors import ReloaderError
from reloader.kube.view import Observer
from reloader.runtime.series import Family
from reloader.system import own_version


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    export_version(registry)
    return registry


def export_version(registry: CollectorRegistry) -> None:
    gauge = Factory(registry).gauge("reloader_build_info", "Always 1. Its label is the version.", "version")
    gauge.labels(own_version()).set(1)


class Factory:
    """Makes metrics in one registry. Names are spelled in full, so that a search finds them."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    def gauge(self, name: str, meaning: str, *labels: str) -> Family:
        return self._registered(Family(GaugeMetricFamily, name, meaning, labels))

    def counter(self, name: str, meaning: str, *labels: str) -> Family:
        return self._registered(Family(CounterMetricFamily, name, meaning, labels))

    def histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(name, meaning, registry=self._registry)

    def _registered(self, family: Family) -> Family:
        self._registry.register(family)
        return family


class SyncMetrics(Observer):
    """Give this to the views that a role follows."""

    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        syncs = new.counter("reloader_syncs_total", "Full lists, by result.", "result")
        self._successes, self._errors = syncs.labels("success"), syncs.labels("error")
        self._last = new.gauge("reloader_last_sync_timestamp_seconds", "When a full list last succeeded.")
        self._restarts = new.counter(
            "reloader_watch_restarts_total", "Watches that failed, by reason.", "reason"
        )

    def listed(self, error: ReloaderError | None) -> None:
        if error:
            self._errors.inc()
        else:
            self._successes.inc()
            self._last.set_to_current_time()

    def watch_failed(self, error: ReloaderError) -> None:
        self._restarts.labels(error.reason).inc()

"""Make a role's registry and metrics.

The gauges and counters are our own, since prometheus_client's write to files whenever
`PROMETHEUS_MULTIPROC_DIR` is set, whatever their registry. In a host's process ours would then be exported
unasked, and outlive the worker that set them.
"""

import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from reloader.errors import ReloaderError
from reloader.kube.view import Observer
from reloader.system import own_version


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    gauge = Factory(registry).gauge("reloader_build_info", "Always 1. Its label is the version.", "version")
    gauge.labels(own_version()).set(1)
    return registry


class Series:
    """The value for one set of labels. One thread writes it, and any may read it."""

    __slots__ = ("_function", "_value")

    def __init__(self) -> None:
        self._value = 0.0
        self._function: Callable[[], float] | None = None

    @property
    def value(self) -> float:
        return float(self._function()) if self._function else self._value

    def set(self, value: float) -> None:
        self._value = float(value)

    def set_function(self, function: Callable[[], float]) -> None:
        self._function = function

    def inc(self, amount: float = 1) -> None:
        self._value += amount

    def dec(self, amount: float = 1) -> None:
        self._value -= amount


class Family(Series, Collector):
    """A metric, with prometheus_client's methods. With no labels, it is its own one series."""

    def __init__(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        meaning: str,
        label_names: Sequence[str],
    ) -> None:
        super().__init__()
        self._kind, self._name, self._meaning, self._labelnames = kind, name, meaning, label_names
        self._series: dict[tuple[str, ...], Series] = {} if label_names else {(): self}

    def labels(self, *values: object) -> Series:
        key = tuple(map(str, values))
        if key not in self._series:
            if len(key) != len(self._labelnames):
                raise ValueError(f"{self._name} has the labels {self._labelnames}")
            self._series[key] = Series()
        return self._series[key]

    def remove(self, *values: object) -> None:
        self._series.pop(tuple(map(str, values)), None)

    def clear(self) -> None:
        self._series = {}

    def describe(self) -> Iterator[Metric]:
        yield self._kind(self._name, self._meaning)

    def collect(self) -> Iterator[Metric]:
        family = self._kind(self._name, self._meaning, labels=self._labelnames)
        for values, series in self._series.copy().items():
            family.add_metric(values, series.value)
        yield family


class Factory:
    """A factory makes metrics in one registry. Names are spelled in full, so that a search finds them."""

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
    """These metrics count the lists and the failed watches of the views that they observe."""

    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        syncs = new.counter("reloader_syncs_total", "Full lists from the API server, by result.", "result")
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
            self._last.set(time.time())

    def watch_failed(self, error: ReloaderError) -> None:
        self._restarts.labels(error.reason).inc()

"""Gauges and counters that live in memory alone.

prometheus_client's own write to files whenever `PROMETHEUS_MULTIPROC_DIR` is set, whatever their registry.
In a host's process ours would then be exported unasked, and outlive the worker that set them.
"""

import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector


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

    def set_to_current_time(self) -> None:
        self.set(time.time())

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

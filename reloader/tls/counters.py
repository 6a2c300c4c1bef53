"""controller-runtime's certwatcher counters, so that its dashboards work for a Python server."""

import weakref
from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

#: Returns a watcher's reads and errors so far.
Counts = Callable[[], tuple[int, int]]


class _Totals(Collector):
    """The counters have no labels, so the watchers of one registry add up, as they do in Go."""

    def __init__(self) -> None:
        self.watchers: dict[object, Counts] = {}

    def collect(self) -> Iterator[CounterMetricFamily]:
        counts = [read() for read in list(self.watchers.values())]
        yield CounterMetricFamily(
            "certwatcher_read_certificate_total", "Reads of the pair.", sum(reads for reads, _ in counts)
        )
        yield CounterMetricFamily(
            "certwatcher_read_certificate_errors_total",
            "Reads that found no usable pair.",
            sum(errors for _, errors in counts),
        )


_totals: weakref.WeakKeyDictionary[CollectorRegistry, _Totals] = weakref.WeakKeyDictionary()


def register(watcher: object, counts: Counts, registry: CollectorRegistry | None) -> None:
    registry = REGISTRY if registry is None else registry
    if registry not in _totals:
        totals = _Totals()
        registry.register(totals)
        _totals[registry] = totals
    _totals[registry].watchers[watcher] = counts

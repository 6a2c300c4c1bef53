"""Export the metrics of any number of watchers through one of the host's registries."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import REGISTRY, CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from reloader.tls.serving import Serving


@dataclass(frozen=True)
class ReadCounters(Collector):
    """These are controller-runtime's certwatcher counters, so that its dashboards work here too."""

    serving: Serving

    def collect(self) -> Iterator[Metric]:
        reads, errors = self.serving.reads, self.serving.errors
        yield CounterMetricFamily("certwatcher_read_certificate_total", "Reads of the pair.", reads)
        yield CounterMetricFamily(
            "certwatcher_read_certificate_errors_total", "Reads that found no usable pair.", errors
        )


class Merged(Collector):
    """Adds up its sources' counters and takes their highest gauge, since no series may come twice."""

    def __init__(self) -> None:
        self.sources: frozenset[Collector] = frozenset()

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for found in (family for source in self.sources for family in source.collect()):
            family = families.setdefault(found.name, Metric(found.name, found.documentation, found.type))
            family.samples += found.samples
        for family in families.values():
            combine = sum if family.type == "counter" else max
            series: dict[object, list[Sample]] = {}
            for each in family.samples:
                series.setdefault((each.name, frozenset(each.labels.items())), []).append(each)
            family.samples = [
                same[0]._replace(value=combine(each.value for each in same)) for same in series.values()
            ]
            yield family


_merged: weakref.WeakKeyDictionary[CollectorRegistry, Merged] = weakref.WeakKeyDictionary()


def export(source: Collector, registry: CollectorRegistry | None) -> None:
    registry = REGISTRY if registry is None else registry
    if registry not in _merged:
        registry.register(_merged.setdefault(registry, Merged()))
    _merged[registry].sources |= {source}

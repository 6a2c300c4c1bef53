"""Each role keeps its metrics in a registry of its own. The host's gets their sum, on request."""

import weakref
from collections.abc import Iterator

from prometheus_client import REGISTRY, CollectorRegistry, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from reloader.embedded import multiprocess
from reloader.runtime.metrics import Factory


class Metrics:
    """One watcher's. Only its own outlast a crash: the roles' start again, as a restarted process's do."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._own = registry
        self.crashes = Factory(self._own).counter(
            "reloader_embedded_crashes_total", "Times that the background work had to start again."
        )
        self._is_exported = False
        self._roles: dict[str, CollectorRegistry] = {}

    def new_registry(self, role: str) -> CollectorRegistry:
        registry = CollectorRegistry()
        self._roles = self._roles | {role: registry}  # A copy, since the host may be collecting.
        return registry

    def drop_roles(self) -> None:
        """A series that nothing updates any more would set off the expiry alert."""
        self._roles = {}
        self.share_with_other_workers()

    def collect(self) -> Iterator[Metric]:
        for registry in (self._own, *self._roles.values()):
            yield from registry.collect()

    def export(self, registry: CollectorRegistry | None) -> None:
        registry = REGISTRY if registry is None else registry
        if registry not in _merged:
            merged = _Merged()
            registry.register(merged)
            _merged[registry] = merged
        _merged[registry].sources = _merged[registry].sources | {self}
        if multiprocess.is_on():
            _shared.sources |= {self}
            self._is_exported = True

    def share_with_other_workers(self) -> None:
        """Under `PROMETHEUS_MULTIPROC_DIR` a scrape reads files, and no registry. Call this now and then."""
        if self._is_exported:
            multiprocess.write(_shared.collect)


class _Merged(Collector):
    """Prometheus refuses a series that comes twice. So counters add up, and of gauges the highest stands."""

    def __init__(self) -> None:
        self.sources: frozenset[Metrics] = frozenset()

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


_merged: weakref.WeakKeyDictionary[CollectorRegistry, _Merged] = weakref.WeakKeyDictionary()
#: All that are exported, since a process has one set of files whatever its registries.
_shared = _Merged()

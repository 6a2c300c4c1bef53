"""A watcher's metrics. Each role has a registry of its own, which is exported only on request."""

import atexit
import math
import os
import threading
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric
from prometheus_client.multiprocess import mark_process_dead
from prometheus_client.registry import Collector

from reloader.runtime.metrics import Factory
from reloader.tls.forks import at_fork
from reloader.tls.metrics import Merged, export

#: A sample's name, and its labels.
_Key = tuple[str, tuple[tuple[str, str], ...]]


class Metrics(Collector):
    """Only the count of crashes outlasts a crash. The roles' metrics start again, as in a new process."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._own = registry
        self.crashes = Factory(self._own).counter(
            "reloader_embedded_crashes_total", "Times that the background work had to start again."
        )
        self._roles: dict[str, CollectorRegistry] = {}

    def new_registry(self, role: str) -> CollectorRegistry:
        registry = CollectorRegistry()
        self._roles = self._roles | {role: registry}  # This is a copy, since the host may be collecting.
        return registry

    def drop_roles(self) -> None:
        """Drop the roles' series, since a date that nothing updates would set off the expiry alert."""
        self._roles = {}
        self.share_with_other_workers()

    def collect(self) -> Iterator[Metric]:
        for registry in (self._own, *self._roles.values()):
            yield from registry.collect()

    def export(self, registry: CollectorRegistry | None) -> None:
        export(self, registry)
        if _is_multiprocess():
            _files.metrics.sources |= {self}

    def share_with_other_workers(self) -> None:
        """Call this now and then, since under `PROMETHEUS_MULTIPROC_DIR` a scrape reads only files."""
        if self in _files.metrics.sources:
            _files.write()


def _is_multiprocess() -> bool:
    return bool(os.environ.get("PROMETHEUS_MULTIPROC_DIR"))


class _MultiprocessFiles:
    """Copies metrics to the files of prometheus_client's multiprocess mode. A process has one set of those.

    Counters stay when the process ends, so that their sum never falls. Gauges go with it.
    """

    def __init__(self) -> None:
        self.metrics = Merged()
        self._is_exiting = False
        self._counters: dict[_Key, tuple[Counter, float]] = {}
        self._gauges: dict[_Key, Gauge] = {}
        self._new_lock()
        at_fork(after_in_child=self._new_lock)
        atexit.register(self._forget_gauges)

    def write(self) -> None:
        with self._lock:
            if not self._is_exiting:
                self._copy(self.metrics.collect())

    def _copy(self, families: Iterable[Metric]) -> None:
        gone = set(self._gauges)
        for family in families:
            for sample in family.samples:
                key = sample.name, tuple(sample.labels.items())
                if family.type == "counter":
                    self._count(key, family.documentation, sample.value)
                else:
                    self._gauge(key, family.documentation).set(sample.value)
                    gone.discard(key)
        for key in gone:  # A series cannot be taken out of its file. NaN matches no alert.
            self._gauges[key].set(math.nan)

    def _forget_gauges(self) -> None:
        with self._lock:
            self._is_exiting = True  # Our thread is still running, and must not write the file again.
            if self._gauges and _is_multiprocess():
                mark_process_dead(os.getpid())  # type: ignore[no-untyped-call]

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def _count(self, key: _Key, meaning: str, total: float) -> None:
        name, labels = key[0], dict(key[1])
        if key not in self._counters:
            family = Counter(name, meaning, labels, registry=None)
            self._counters[key] = family.labels(**labels) if labels else family, 0
        counter, counted = self._counters[key]
        has_started_again = total < counted
        counter.inc(total if has_started_again else total - counted)
        self._counters[key] = counter, total

    def _gauge(self, key: _Key, meaning: str) -> Gauge:
        name, labels = key[0], dict(key[1])
        if key not in self._gauges:
            family = Gauge(name, meaning, labels, registry=None, multiprocess_mode="liveall")
            self._gauges[key] = family.labels(**labels) if labels else family
        return self._gauges[key]


_files = _MultiprocessFiles()

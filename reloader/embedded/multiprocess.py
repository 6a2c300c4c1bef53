"""Copy exported metrics to the files of prometheus_client's multiprocess mode, for as long as we live."""

import atexit
import math
import os
import threading
from collections.abc import Callable, Iterable

from prometheus_client import Counter, Gauge, Metric
from prometheus_client.multiprocess import mark_process_dead

from reloader.system import IS_POSIX

#: A sample's name, and its labels.
_Key = tuple[str, tuple[tuple[str, str], ...]]


def is_on() -> bool:
    return bool(os.environ.get("PROMETHEUS_MULTIPROC_DIR"))


def write(collect: Callable[[], Iterable[Metric]]) -> None:
    _files.write(collect)


class _Files:
    """One process's. Counters stay when it ends, so that their sum never falls. Gauges go with it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_exiting = False
        self._counters: dict[_Key, tuple[Counter, float]] = {}
        self._gauges: dict[_Key, Gauge] = {}

    def write(self, collect: Callable[[], Iterable[Metric]]) -> None:
        with self._lock:
            if not self._is_exiting:
                self._copy(collect())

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

    def forget_gauges(self) -> None:
        with self._lock:
            self._is_exiting = True  # Our thread is still running, and must not write the file again.
            if self._gauges and is_on():
                mark_process_dead(os.getpid())  # type: ignore[no-untyped-call]

    def forked(self) -> None:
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


_files = _Files()
atexit.register(_files.forget_gauges)
if IS_POSIX:
    os.register_at_fork(after_in_child=_files.forked)

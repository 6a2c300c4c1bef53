"""Keeps the second API server behind the first, but by less than the settle time, as the promise needs."""

import time
from collections import deque

from tests.harness.cluster import Cluster
from tests.harness.lagging import SlowRelay

#: Seconds for which each word from etcd is held back. A large caBundle takes several round trips to etcd,
#: so a burst of writes adds this up to seconds.
DELAY = 0.25


class Lag:
    """Measures it on the object at `path`, and lifts the delay for as long as it is over `limit` seconds."""

    def __init__(self, prompt: Cluster, lagging: Cluster, etcd: SlowRelay, path: str, limit: float) -> None:
        self._prompt, self._lagging, self._etcd, self._path, self._limit = prompt, lagging, etcd, path, limit
        #: The versions that only the prompt API server has, each with when we saw it there.
        self._unheard: deque[tuple[int, float]] = deque()

    def steer(self) -> float:
        """Call it several times a second. Returns the lag in seconds."""
        self._unheard.append((self._cached_version(self._prompt), time.monotonic()))
        heard = self._cached_version(self._lagging)
        while self._unheard and self._unheard[0][0] <= heard:
            self._unheard.popleft()
        seconds = time.monotonic() - self._unheard[0][1] if self._unheard else 0
        self._etcd.delay = DELAY if seconds < self._limit else 0
        return seconds

    def _cached_version(self, server: Cluster) -> int:
        return int(server.get(f"{self._path}?resourceVersion=0")["metadata"]["resourceVersion"])

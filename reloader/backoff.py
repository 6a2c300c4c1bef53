"""How long to wait after a failure."""

import random
from datetime import timedelta

FIRST = 0.25
CAP = 20.0
LONGEST_RETRY_AFTER = 300.0


class Backoff:
    """Doubles up to the sync period or 20 s, whichever is less. Jitter keeps replicas apart."""

    def __init__(self, period: timedelta) -> None:
        self._cap = min(period.total_seconds(), CAP)
        self.reset()

    def reset(self) -> None:
        self._ceiling = min(FIRST, self._cap)

    def next(self, retry_after: float = 0) -> float:
        """Seconds to wait. A server's Retry-After outranks the cap, up to five minutes."""
        delay = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._cap)
        return max(delay, min(retry_after, LONGEST_RETRY_AFTER) * random.uniform(1, 1.2))

"""How long to wait after a failure."""

import random
from datetime import timedelta

FIRST = 0.25
CAP = 20.0
#: Retries cost a server that is down nothing, and we need its news as soon as it is back.
OUTAGE_CAP = 2.0
LONGEST_RETRY_AFTER = 300.0


class Backoff:
    """A delay that doubles up to the sync period or 20 s, whichever is less. Jitter keeps replicas apart."""

    def __init__(self, period: timedelta) -> None:
        self._cap = min(period.total_seconds(), CAP)
        self.reset()

    def reset(self) -> None:
        self._ceiling = min(FIRST, self._cap)
        self.failures = 0

    def next(self, retry_after: float = 0, *, in_outage: bool = False) -> float:
        """Return the seconds to wait. A server's Retry-After overrides the cap, up to five minutes."""
        self.failures += 1
        # An outage holds the ceiling down too, since a server that is starting may refuse a first request.
        cap = min(self._cap, OUTAGE_CAP) if in_outage else self._cap
        ceiling = min(self._ceiling, cap)
        delay, self._ceiling = random.uniform(ceiling / 2, ceiling), min(ceiling * 2, cap)
        return max(delay, min(retry_after, LONGEST_RETRY_AFTER) * random.uniform(1, 1.2))

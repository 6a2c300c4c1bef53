"""How to share an object with another writer, without the two undoing each other at full speed."""

from collections.abc import Hashable
from datetime import datetime, timedelta

REPAIR_BURST = 5
REPAIR_INTERVAL = timedelta(seconds=10)
URGENT_REPAIR_INTERVAL = timedelta(seconds=1)
FIRST_CONFIG_BACKOFF = timedelta(minutes=5)
LONGEST_CONFIG_BACKOFF = timedelta(hours=6)


class RepairLimit:
    """A token bucket for writes that restore what was there before. Other writes are not limited."""

    def __init__(self) -> None:
        self._reached: Hashable = None
        self._full_at: datetime | None = None
        self._repaired_at: datetime | None = None

    def is_repair(self, goal: Hashable) -> bool:
        return goal is not None and goal == self._reached

    def fight_ends(self, now: datetime) -> datetime:
        """When the bucket has a token again."""
        if self._full_at is None:
            return now
        # The upper bound is for a clock that was set back.
        return min(self._full_at - (REPAIR_BURST - 1) * REPAIR_INTERVAL, now + REPAIR_INTERVAL)

    def allowed_at(self, goal: Hashable, now: datetime, *, is_urgent: bool = False) -> datetime:
        if not self.is_repair(goal) or self._repaired_at is None:
            return now
        if is_urgent:
            return min(self.fight_ends(now), self._repaired_at + URGENT_REPAIR_INTERVAL)
        return self.fight_ends(now)

    def wrote(self, goal: Hashable, now: datetime) -> None:
        if self.is_repair(goal):
            full_at = max(self._full_at or now, now) + REPAIR_INTERVAL
            # Urgent repairs outrun the bucket, and must not leave it in debt.
            self._full_at, self._repaired_at = min(full_at, now + REPAIR_BURST * REPAIR_INTERVAL), now
        self.reached(goal)

    def reached(self, goal: Hashable) -> None:
        if goal is not None and goal != self._reached:
            self._reached, self._full_at, self._repaired_at = goal, None, None


class ConfigBackoff:
    """Keeps two replicas with different configs, as in a rollout, from rewriting an object in turns.

    A config that has never been applied to the object is new, and applies at once. One that was applied and
    then overwritten is probably the old one, so its replica backs off, twice as long each time.
    """

    def __init__(self) -> None:
        self.until: datetime | None = None
        self._was_in_force = False
        self._length = FIRST_CONFIG_BACKOFF

    def holds(self, now: datetime) -> bool:
        return self._was_in_force and (self.until is None or now < self.until)

    def in_force(self) -> None:
        self._was_in_force, self.until = True, None

    def replaced(self, now: datetime) -> None:
        if self.until is None:
            self.until = now + self._length
            self._length = min(2 * self._length, LONGEST_CONFIG_BACKOFF)

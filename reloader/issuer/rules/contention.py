"""How to share an object with another writer, without the two undoing each other at full speed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from reloader.errors import Fault, Reason
from reloader.issuer.rules.step import IssuerReason, Step, earliest
from reloader.pki.info import rfc3339

REPAIR_BURST = 5
REPAIR_INTERVAL = timedelta(seconds=10)
URGENT_REPAIR_INTERVAL = timedelta(seconds=1)
#: A write that is undone this often pauses, if all works without it. A quiet time ends the count.
UNDONE_BEFORE_A_PAUSE = 3
QUIET = timedelta(minutes=10)
FIRST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(hours=1)
FIRST_CONFIG_BACKOFF = timedelta(minutes=5)
LONGEST_CONFIG_BACKOFF = timedelta(hours=6)


@dataclass(frozen=True)
class Repairs:
    """The writes that restored one goal. A token bucket limits them; other writes are not limited."""

    goal: Hashable = None
    #: The object's version when it last held that goal.
    version: str = ""
    latest: datetime | None = None
    bucket_full_at: datetime | None = None
    in_a_row: int = 0
    paused_until: datetime | None = None
    next_pause: timedelta = FIRST_PAUSE

    def is_undone(self, goal: Hashable, version: str) -> bool:
        return goal is not None and goal == self.goal and version != self.version

    def fight_ends(self, now: datetime) -> datetime:
        """When the bucket has a token again."""
        if self.bucket_full_at is None:
            return now
        has_token_at = self.bucket_full_at - (REPAIR_BURST - 1) * REPAIR_INTERVAL
        return min(has_token_at, now + REPAIR_INTERVAL)  # The bound is for a clock that was set back.

    def allowed_at(self, now: datetime, *, is_urgent: bool) -> datetime:
        if is_urgent and self.latest:
            return min(self.fight_ends(now), self.latest + URGENT_REPAIR_INTERVAL)
        return self.fight_ends(now)

    def pause_ends(self, now: datetime) -> datetime | None:
        """For a write that has just been undone once more. None if it need not pause."""
        if self.paused_until:
            return min(self.paused_until, now + LONGEST_PAUSE) if now < self.paused_until else None
        if self._is_fighting(now) and self.in_a_row + 1 >= UNDONE_BEFORE_A_PAUSE:
            return now + self.next_pause
        return None

    def paused(self, now: datetime) -> Self:
        if self.paused_until:
            return self
        doubled = min(2 * self.next_pause, LONGEST_PAUSE)
        return replace(self, paused_until=now + self.next_pause, next_pause=doubled)

    def reached(self, goal: Hashable, version: str) -> "Repairs":
        if goal is None:
            return self
        return (
            replace(self, version=version, paused_until=None) if goal == self.goal else Repairs(goal, version)
        )

    def repaired(self, now: datetime) -> Self:
        fight = self if self._is_fighting(now) else replace(self, in_a_row=0, next_pause=FIRST_PAUSE)
        # Urgent repairs outrun the bucket, and must not leave it in debt.
        full_at = max(self.bucket_full_at or now, now) + REPAIR_INTERVAL
        full_at = min(full_at, now + REPAIR_BURST * REPAIR_INTERVAL)
        return replace(fight, latest=now, bucket_full_at=full_at, in_a_row=fight.in_a_row + 1)

    def _is_fighting(self, now: datetime) -> bool:
        return self.paused_until is not None or (self.latest is not None and now - self.latest < QUIET)


@dataclass(frozen=True)
class ConfigBackoff:
    """Keeps two replicas with different configs, as in a rollout, from rewriting an object in turns.

    A config that has never been applied to the object is new, and applies at once. One that was applied and
    then overwritten is probably the old one, so its replica backs off, twice as long each time.
    """

    was_in_force: bool = False
    until: datetime | None = None
    length: timedelta = FIRST_CONFIG_BACKOFF

    def ends(self, now: datetime) -> datetime | None:
        """Until when to leave an object that has another config. None is not at all."""
        until = self.until or now + self.length
        return until if self.was_in_force and now < until else None

    def in_force(self) -> Self:
        return replace(self, was_in_force=True, until=None)

    def replaced(self, now: datetime) -> Self:
        if self.until:
            return self
        return replace(self, until=now + self.length, length=min(2 * self.length, LONGEST_CONFIG_BACKOFF))


@dataclass(frozen=True)
class Contest:
    """What this process has seen of the other writers of one object."""

    repairs: Repairs = Repairs()
    backoff: ConfigBackoff = ConfigBackoff()
    #: Who last undid a write of ours, if that is known.
    writer: str = ""

    def after(self, step: Step, version: str, now: datetime) -> Self:
        """Once the step is taken, and has left the object at this version."""
        repairs, backoff = self.repairs, self.backoff
        if step.write and step.write.undone_by:
            repairs = repairs.repaired(now)
        if step.reason is IssuerReason.PAUSED:
            repairs = repairs.paused(now)
        if step.write or step.reason is Reason.UP_TO_DATE:
            repairs = repairs.reached(step.goal, version)
        if step.reason is IssuerReason.CONTESTED:
            backoff = backoff.replaced(now)
        elif step.has_our_config:
            backoff = backoff.in_force()
        return replace(self, repairs=repairs, backoff=backoff)


def restrained(
    step: Step, contest: Contest, version: str, now: datetime, works_until: Callable[[], datetime | None]
) -> Step:
    """The step, slowed if it only restores what another writer has undone, and with any fight as a fault.

    `works_until` tells how long admissions would pass without the write, if they would.
    """
    repairs, named = contest.repairs, f" ({contest.writer})" if contest.writer else ""
    fight = Fault(Reason.CONFLICT, f"another writer{named} keeps changing it", "stop it there")
    if step.write and repairs.is_undone(step.goal, version):
        if (until := repairs.pause_ends(now)) and (safe_until := works_until()):
            cause = f"{fight.cause}; its version works, and is left until {rfc3339(until)}"
            pause = Fault(Reason.CONFLICT, cause, "stop that writer, or hand the object back to it")
            return Step(IssuerReason.PAUSED, str(pause), look_again=min(until, safe_until), fault=pause)
        allowed_at = repairs.allowed_at(now, is_urgent=step.write.is_urgent)
        if now < allowed_at:
            return Step(Reason.CONFLICT, str(fight), look_again=allowed_at, fault=fight)
        step = replace(step, write=replace(step.write, undone_by=f"another writer{named}"))
    if now < (fight_ends := repairs.fight_ends(now)) and step.goal in (None, repairs.goal):
        return replace(step, fault=step.fault or fight, look_again=earliest(step.look_again, fight_ends))
    return step

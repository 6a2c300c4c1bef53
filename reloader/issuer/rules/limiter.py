"""Limit the writes to an object that another writer keeps undoing, or that a mutating policy rewrites.

A *repair* is a write that only restores what we wrote before. After a burst, repairs are spaced out. If
admissions pass without them they pause, for longer each time. Either is reported as a fault.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from reloader.errors import Fault, Reason
from reloader.issuer.rules.step import Blocked, Rest, Step, Wait, Write
from reloader.pki.info import rfc3339

#: After this many repairs in a row, each waits for an interval.
REPAIR_BURST = 5
REPAIR_INTERVAL, URGENT_REPAIR_INTERVAL = timedelta(seconds=10), timedelta(seconds=1)
#: A write that is undone this often pauses, if all works without it. A quiet time resets the count.
UNDONE_BEFORE_A_PAUSE = 3
QUIET = timedelta(minutes=10)
FIRST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class Held(Blocked):
    """The limiter holds a write back."""

    is_pause: bool = False

    @classmethod
    def until(cls, end: datetime, step: Step, fault: Fault, *, is_pause: bool = False) -> Self:
        """Hold the step until `end`. It is still planned again for whatever else it waited for."""
        held = cls.by(fault, end).looking_again(step.look_again)
        return replace(held, peer=step.peer, wants_search=step.wants_search, is_pause=is_pause)


@dataclass(frozen=True)
class Altered:
    """A write that the API server stored with other values than we sent."""

    message: str
    at: datetime
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Repairs:
    """The history of this process's repairs of one object. It begins again when our `aim` for it changes."""

    aim: Hashable = None
    #: The object's version when it last needed no write.
    version: str | None = None
    altered: Altered | None = None
    latest: datetime | None = None
    in_a_row: int = 0
    paused_until: datetime | None = None
    next_pause: timedelta = FIRST_PAUSE
    #: The writer who last undid a write of ours, if that is known.
    writer: str = ""

    def after(self, step: Step, aim: Hashable, version: str, now: datetime, altered: tuple[str, ...]) -> Self:
        """Return the history once the step has been taken, and has left the object at this version."""
        if isinstance(step, Held):
            if not step.is_pause or self.paused_until:
                return self
            doubled = min(2 * self.next_pause, LONGEST_PAUSE)
            return replace(self, paused_until=now + self.next_pause, next_pause=doubled)
        if isinstance(step, Blocked) or (isinstance(step, Wait) and not step.is_timed):
            return replace(self, altered=None)  # It may yet need a repair.
        known = self if aim == self.aim else type(self)(aim)
        if isinstance(step, Write) and step.undone_by:
            known = known if known._is_fighting(now) else replace(known, in_a_row=0, next_pause=FIRST_PAUSE)
            known = replace(known, latest=now, in_a_row=known.in_a_row + 1)
        change = Altered(step.message, now, altered) if altered else None
        return replace(known, version=version, altered=change, paused_until=None)

    def keep_recurring(self, since: datetime) -> bool:
        return self.in_a_row >= UNDONE_BEFORE_A_PAUSE and self.latest is not None and self.latest >= since

    def limit(
        self,
        step: Step,
        aim: Hashable,
        version: str,
        now: datetime,
        works_until: Callable[[], datetime | None],
    ) -> Step:
        """Return the step, or hold it back if it is one repair too many.

        `works_until` tells until when admissions would pass without the write, if they would.
        """
        if aim != self.aim or not isinstance(step, Write | Rest):
            return step
        who = f"another writer ({self.writer})" if self.writer else "another writer"
        fight = Fault(Reason.CONFLICT, f"{who} keeps changing it", "stop it there")
        # The `min` is for a clock that was set back.
        last = min(self.latest, now) if self.latest and self.in_a_row >= REPAIR_BURST else None
        if isinstance(step, Rest):
            is_fighting = last and now < last + REPAIR_INTERVAL
            return Held.until(last + REPAIR_INTERVAL, step, fight) if last and is_fighting else step
        if version == self.version:
            return self._was_altered(step, now) or step
        if step.is_progress:
            return step
        if (until := self._pause_ends(now)) and (safe_until := works_until()):
            cause = f"{fight.cause}; its version works, and is left until {rfc3339(until)}"
            pause = Fault(Reason.CONFLICT, cause, "stop that writer, or hand the object back to it")
            return Held.until(min(until, safe_until), step, pause, is_pause=True)
        if last and now < (allowed := last + (URGENT_REPAIR_INTERVAL if step.is_urgent else REPAIR_INTERVAL)):
            return Held.until(allowed, step, fight)
        return replace(step, undone_by=who)

    def _was_altered(self, step: Write, now: datetime) -> Held | None:
        """If the reply to a write needs the same write again, that is tried only once a minute."""
        altered = self.altered
        if not (altered and altered.message == step.message and altered.at <= now < altered.at + FIRST_PAUSE):
            return None
        cause = f"the API server stores its {', '.join(altered.fields[:3])} otherwise than it is written"
        fault = Fault(Reason.CONFLICT, cause, "exempt it from the mutating webhook or policy that does this")
        return Held.until(altered.at + FIRST_PAUSE, step, fault)

    def _pause_ends(self, now: datetime) -> datetime | None:
        """Return until when a write that has just been undone again pauses, or None if it does not."""
        if self.paused_until:
            return min(self.paused_until, now + LONGEST_PAUSE) if now < self.paused_until else None
        is_due = self._is_fighting(now) and self.in_a_row + 1 >= UNDONE_BEFORE_A_PAUSE
        return now + self.next_pause if is_due else None

    def _is_fighting(self, now: datetime) -> bool:
        return self.paused_until is not None or (self.latest is not None and now - self.latest < QUIET)


def altered_fields(before: object, sent: object, stored: object, path: str = "") -> Iterator[str]:
    """Yield the paths of the values that a write changed, and that the API server stored otherwise."""
    if sent in (before, stored):
        return
    if isinstance(sent, dict):
        old, new = (each if isinstance(each, dict) else {} for each in (before, stored))
        for key in sent | old:
            yield from altered_fields(old.get(key), sent.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(sent, list) and isinstance(before, list) and isinstance(stored, list):
        for index, values in enumerate(zip(before, sent, stored, strict=False)):
            yield from altered_fields(*values, f"{path}[{index}]")
    elif sent or stored:
        yield path

"""When to shake hands with the replicas next. It is pure, so the simulation runs it as it is."""

from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.memory import Memory
from reloader.issuer.rules.replicas import SHORTEST_PAUSE, Round
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import IssuerReason, Step, earliest


def next_round(memory: Memory, signer: Step, wanted: datetime | None, period: timedelta) -> datetime | None:
    """A round is due when a step wants one, after a new leaf until all follow it, and each sync period."""
    snapshot = memory.snapshot
    if wanted is None and (snapshot.origin is Origin.ONCE or signer.reason is IssuerReason.HANDED_BACK):
        return None
    last, now, entries = snapshot.round, snapshot.now, snapshot.entries_to_dial
    if not entries:
        return None
    if last is None or now < last.began - period:  # That means that the clock was set back.
        return now
    due = earliest(wanted, last.began + period, *_polls(memory, last)) if last.has_dialled(entries) else now
    assert due is not None
    return max(due, last.began + SHORTEST_PAUSE)


def _polls(memory: Memory, last: Round) -> list[datetime]:
    changed_at, follow_within = memory.leaf_changed_at or last.began, memory.definition.follow_within
    if changed_at > last.began:
        return [changed_at]
    behind = [replica.behind_since for replica in last.replicas if replica.behind_since]
    polls = [last.next_poll(since) for since in behind]
    polls += [since + follow_within for since in behind if last.began < since + follow_within]
    if last.began < (settled := changed_at + memory.definition.settle) and memory.leaf_changed_at:
        polls.append(settled)
    may_pass = last.gap and last.gap.reason is not Reason.FORBIDDEN
    if may_pass and last.began < changed_at + follow_within:
        polls.append(last.next_poll(changed_at))
    return polls

"""When to shake hands with the replicas next. Pure, so that the simulation runs it as it is."""

from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.memory import Memory
from reloader.issuer.rules.replicas import SHORTEST_PAUSE, Round
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import IssuerReason, Step, earliest


def next_round(memory: Memory, signer: Step, period: timedelta, now: datetime) -> datetime | None:
    """When the signer waits for one; after a new leaf, until all have followed; and each sync period."""
    snapshot = memory.snapshot
    if not snapshot.entries_to_dial or signer.reason is IssuerReason.HANDED_BACK:
        return None
    if snapshot.origin is Origin.ONCE and signer.round_at is None:
        return None
    last = snapshot.round
    if last is None or now < last.began - period:  # The second is a clock that was set back.
        return now
    due = earliest(signer.round_at, last.began + period, *_polls(memory, last))
    assert due is not None
    return max(due, last.began + SHORTEST_PAUSE)


def _polls(memory: Memory, last: Round) -> list[datetime]:
    changed_at, follow_within = memory.servers_changed_at or last.began, memory.definition.follow_within
    if changed_at > last.began:
        return [changed_at]
    behind = [replica.behind_since for replica in last.replicas if replica.behind_since]
    polls = [last.next_poll(since) for since in behind]
    polls += [since + follow_within for since in behind if last.began < since + follow_within]
    may_pass = last.gap and last.gap.reason is not Reason.FORBIDDEN
    if may_pass and last.began < changed_at + follow_within:
        polls.append(last.next_poll(changed_at))
    return polls

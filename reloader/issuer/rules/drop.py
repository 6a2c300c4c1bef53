"""The second rule: a CA leaves a store only when it has expired, is distrusted, or is seen to be unused.

`Snapshot.is_live` tells the first two, and `why_kept` the third. A failed read, a failed handshake or an
absent object never drops a CA.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.rules.replicas import CURE
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, Rest, Wait, blocked, waiting
from reloader.pki.certificate import Certificate
from reloader.pki.info import rfc3339

#: So that a takeover can be rolled back, a foreign CA stays this long, or a signer lifetime if that is less.
ROLLBACK = timedelta(days=30)
#: A round of handshakes that is older than this does not justify a drop.
FRESH = timedelta(seconds=30)


def why_kept(snapshot: Snapshot, cas: Collection[Certificate], stay: str) -> Wait | Blocked | None:
    """Return None once the CAs are seen to be unused. `stay` begins the message, as in "our CAs stay"."""
    return (
        _an_object_is_unknown(snapshot, stay)
        or _a_target_needs_one(snapshot, cas, stay)
        or _a_switch_is_recent(snapshot, stay)
        or _a_replica_may_need_one(snapshot, cas, stay)
    )


def why_foreign_cas_are_kept(
    snapshot: Snapshot, cas: Collection[Certificate], until: datetime
) -> Rest | None:
    """Foreign CAs stay `until` then in any case. Nothing depends on their drop, so the wait is a rest."""
    stay = "the earlier CAs stay"
    if snapshot.now - snapshot.lead < until:
        message = f"{stay} until {rfc3339(until)} at least"
        return Rest(Reason.UP_TO_DATE, message, look_again=until + snapshot.lead)
    if (kept := why_kept(snapshot, cas, stay)) is None:
        return None
    rest = Rest(Reason.UP_TO_DATE, kept.message, look_again=kept.look_again, peer=kept.peer)
    is_due = kept.round_at is not None and kept.round_at <= snapshot.now
    return replace(rest, round_at=kept.round_at if is_due else None, wants_search=kept.wants_search)


def rollback_time(snapshot: Snapshot) -> timedelta:
    return min(ROLLBACK, snapshot.definition.profile.lifetime)


def _an_object_is_unknown(snapshot: Snapshot, stay: str) -> Wait | Blocked | None:
    for bundle in snapshot.bundles_and_callers:
        if bundle.unreadable:
            return blocked(f"{stay}, since {bundle} cannot be read: {bundle.unreadable}")
        if not (bundle.item or bundle.slots) and bundle.address in snapshot.bundles:
            return blocked(f"{stay}, since {bundle} does not exist", "create it, or take it out of `inject`")
    for target in snapshot.last_targets_first:
        if target.unreadable or target.item is None:
            state = "cannot be read" if target.unreadable else "does not exist"
            return Wait(Reason.WAITING, f"{stay} while {target.address} {state}", peer=target.address)
    return None


def _a_target_needs_one(snapshot: Snapshot, cas: Collection[Certificate], stay: str) -> Wait | None:
    for target in filter(None, map(snapshot.target_that_needs, cas)):
        return Wait(
            Reason.WAITING, f"{stay} while the leaf in {target.address} needs one", peer=target.address
        )
    return None


def _a_switch_is_recent(snapshot: Snapshot, stay: str) -> Wait | Blocked | None:
    """The last switch must be a settle time ago, and the callers must have been searched for since then."""
    settled = snapshot.last_switch + snapshot.definition.settle
    if snapshot.now < settled:
        return waiting(f"{stay} until {rfc3339(settled)} at least", settled, Reason.SETTLING)
    if not snapshot.definition.observe or snapshot.search.is_since(settled - snapshot.drift):
        return None
    if snapshot.search.failure:
        return blocked(f"{stay}, since the callers are not known: {snapshot.search.failure}")
    return Wait(Reason.WAITING, f"{stay} until the search for callers has ended", wants_search=True)


def _a_replica_may_need_one(
    snapshot: Snapshot, cas: Collection[Certificate], stay: str
) -> Wait | Blocked | None:
    """A fresh, complete round of handshakes must show that none does. With nothing to dial, time decides."""
    now, seen, switched = snapshot.now, snapshot.round, snapshot.last_switch
    settled, followed = switched + snapshot.definition.settle, switched + snapshot.definition.follow_within
    if not snapshot.entries_to_dial:
        message = f"{stay} until {rfc3339(followed)}, since there is no replica to look at"
        return waiting(message, followed) if now < followed else None

    dial_now = Wait(Reason.WAITING, f"{stay} until the replicas have been seen", round_at=now)
    if seen is None or seen.began < settled or not seen.has_dialled(snapshot.entries_to_dial):
        return dial_now
    next_poll = seen.next_poll(switched)
    if replica := seen.replica_that_needs(cas, now - snapshot.lead):
        stuck = blocked(f"{stay}, since {replica.name} serves a leaf that needs one", CURE)
    elif seen.gap:
        remedy = "mend that, or set `observe: false` to go by the Secrets alone"
        stuck = blocked(f"{stay}, since not every replica is seen ({seen.gap})", remedy)
    elif seen.began < followed and any(replica.behind_since for replica in seen.replicas):
        # A replica that is behind may yet pass through a leaf that needs one.
        return Wait(Reason.WAITING, f"{stay} until the replicas have followed", round_at=next_poll)
    else:
        return dial_now if seen.began < now - FRESH else None
    is_final = seen.began >= followed or (seen.gap and seen.gap.reason is Reason.FORBIDDEN)
    return stuck if is_final else Wait(Reason.WAITING, stuck.fault.cause, round_at=next_poll)

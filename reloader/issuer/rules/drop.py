"""The second rule. A CA leaves a store only when it has expired, is distrusted, or is seen to be unused.

`Snapshot.is_live` tells the first two, and `why_kept` the third. A failed look or an absent object never
drops a CA.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.rules.replicas import CURE
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, Rest, Wait, blocked, waiting
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339

#: For the sake of a rollback, another's CA first stays this long, or a signer lifetime if that is less.
ROLLBACK = timedelta(days=30)
#: A round of handshakes that is older than this does not justify a drop.
FRESH = timedelta(seconds=30)


def why_kept(snapshot: Snapshot, cas: Collection[Parsed], stay: str) -> Wait | Blocked | None:
    """None once these CAs are seen to be unused. `stay` begins the message, as in "our CAs stay"."""
    definition, now, seen = snapshot.definition, snapshot.now, snapshot.round
    if unknown := _unknown_object(snapshot, stay):
        return unknown
    for present in filter(None, map(snapshot.target_that_needs, cas)):
        return Wait(
            Reason.WAITING, f"{stay} while the leaf in {present.address} needs one", peer=present.address
        )

    switched = snapshot.last_switch
    settled, followed = switched + definition.settle, switched + definition.follow_within
    if now < settled:
        return waiting(f"{stay} until {rfc3339(settled)} at least", settled, Reason.SETTLING)
    if definition.observe and not snapshot.search.is_since(settled - snapshot.drift):
        if snapshot.search.failure:
            return blocked(f"{stay}, since the callers are not known: {snapshot.search.failure}")
        return Wait(Reason.WAITING, f"{stay} until the search for callers has ended", wants_search=True)
    if not snapshot.entries_to_dial:
        message = f"{stay} until {rfc3339(followed)}, since there is no replica to look at"
        return waiting(message, followed) if now < followed else None

    look = Wait(Reason.WAITING, f"{stay} until the replicas have been seen", round_at=now)
    if seen is None or seen.began < settled or not seen.has_dialled(snapshot.entries_to_dial):
        return look
    if replica := seen.replica_that_needs(cas, now - snapshot.lead):
        stuck = blocked(f"{stay}, since {replica.name} serves a leaf that needs one", CURE)
    elif seen.gap:
        remedy = "mend that, or set `observe: false` to go by the Secrets alone"
        stuck = blocked(f"{stay}, since not every replica is seen ({seen.gap})", remedy)
    elif seen.began < followed and any(replica.behind_since for replica in seen.replicas):
        # It may yet pass through a leaf that needs one.
        return Wait(
            Reason.WAITING, f"{stay} until the replicas have followed", round_at=seen.next_poll(switched)
        )
    else:
        return look if seen.began < now - FRESH else None
    is_final = seen.began >= followed or (seen.gap and seen.gap.reason is Reason.FORBIDDEN)
    return stuck if is_final else Wait(Reason.WAITING, stuck.fault.cause, round_at=seen.next_poll(switched))


def why_theirs_are_kept(snapshot: Snapshot, cas: Collection[Parsed], until: datetime) -> Rest | None:
    """Others' CAs, which stay `until` then in any case. Nothing waits for their drop, so this is a rest."""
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


def _unknown_object(snapshot: Snapshot, stay: str) -> Wait | Blocked | None:
    for bundle in (*snapshot.bundles.values(), *snapshot.callers.values()):
        if bundle.unreadable:
            return blocked(f"{stay}, since {bundle} cannot be read: {bundle.unreadable}")
        if not (bundle.item or bundle.slots) and bundle.address in snapshot.bundles:
            return blocked(f"{stay}, since {bundle} does not exist", "create it, or take it out of `inject`")
    for present in snapshot.last_targets_first:
        if present.unreadable or present.item is None:
            state = "cannot be read" if present.unreadable else "does not exist"
            return Wait(Reason.WAITING, f"{stay} while {present.address} {state}", peer=present.address)
    return None

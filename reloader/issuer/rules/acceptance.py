"""Whether the caBundles, as they stand, accept the leaves in the targets."""

from collections.abc import Iterable
from datetime import datetime

from reloader.issuer.rules.objects import Slot, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored.ca_state import fingerprint
from reloader.pki.info import covers
from reloader.pki.pair import Pair
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR_SHARE


def works_until(snapshot: Snapshot, targets: Iterable[TargetObject], now: datetime) -> datetime | None:
    """Until when these leaves could be left as they are. None unless that is seen to be safe now."""
    if any(bundle.unreadable for bundle in snapshot.bundles.values()):
        return None
    ends = []
    for present in targets:
        for slot in slots_that_verify(snapshot, present):
            end = _accepted_until(snapshot, present, slot, now)
            if end is None or end <= now:
                return None
            ends.append(end)
    return min(ends, default=None)


def slots_that_verify(snapshot: Snapshot, present: TargetObject) -> list[Slot]:
    """The entries that call it. With nothing injected, a program injects the bundle itself."""
    slots = [slot for bundle in snapshot.bundles.values() for slot in bundle.slots]
    if any(slot.host for slot in slots):
        return [slot for slot in slots if slot.host and present.target.serves(slot.host)]
    return slots if present.target.hostnames else []


def _accepted_until(snapshot: Snapshot, present: TargetObject, slot: Slot, now: datetime) -> datetime | None:
    """A leaf counts as accepted until its last 15%."""
    pair = present.pair
    if not isinstance(pair, Pair) or (slot.host and not covers(pair.leaf, slot.host)):
        return None
    trusted = [ca for ca in slot.cas if fingerprint(ca) not in snapshot.distrusted]
    paths = find_paths(pair.parsed, trusted).valid_at(now)
    if not paths:
        return None
    near_its_end = pair.info.not_after - (pair.info.not_after - pair.info.not_before) * NEAR_SHARE
    return min(near_its_end, max(path.not_after for path in paths))

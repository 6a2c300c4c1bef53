"""The trust stores: each place from which a verifier takes CAs.

They are the injected caBundles, the bundle, the targets' `ca` keys, and the callers that are not in `inject`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Address
from reloader.issuer.rules import foreign_cas, schedule
from reloader.issuer.rules.objects import BundleObject, Slot
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.target_object import TargetObject
from reloader.issuer.stored.ca_state import CaState
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import allows, covers
from reloader.pki.issue import SERVER_AUTH
from reloader.pki.pair import Pair
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR_SHARE


@dataclass(frozen=True)
class Store:
    """How one store stands with the CA that is to come."""

    address: Address
    name: str
    #: None if that is not known.
    holds: bool | None
    #: When it gained the CA, on our own timer, if this process saw that.
    gained_at: datetime | None = None
    #: Why it cannot be read or written.
    fault: Fault | None = None


def store_of(bundle: BundleObject, ca: Parsed, *, holds: bool) -> Store:
    known = None if bundle.unreadable else holds
    return Store(bundle.address, str(bundle), known, bundle.gained_at.get(ca), bundle.fault)


@dataclass(frozen=True)
class Trust:
    """Who trusts one target's present leaf."""

    snapshot: Snapshot
    state: CaState
    present: TargetObject

    @cached_property
    def is_our_leaf(self) -> bool:
        return any(map(self.present.contents.is_signed_by, self.state.own))

    @cached_property
    def is_distrusted(self) -> bool:
        snapshot, contents = self.snapshot, self.present.contents
        known = (*contents.chain, *contents.cas, *snapshot.bundled_cas) if snapshot.distrusted else ()
        return any(snapshot.is_distrusted(ca) and contents.leads_to(ca) for ca in known)

    @property
    def is_in_date(self) -> bool:
        leaf, snapshot = self.present.leaf, self.snapshot
        return bool(
            leaf and leaf.not_before <= snapshot.now + schedule.CLOCK_SKEW and not snapshot.has_expired(leaf)
        )

    @cached_property
    def works(self) -> bool:
        """Whether a caller accepts the leaf or, with no caller, any store does. An unreadable one may."""
        snapshot = self.snapshot
        if not self.is_in_date or self.is_distrusted:
            return False
        if self.accepting or any(found.unreadable for found in self._objects):
            return True
        if any(self.present.target.serves(slot.host) for _, slot in snapshot.calls):
            return False
        return bool(self.anchors)

    @cached_property
    def accepting(self) -> list[tuple[BundleObject, Slot]]:
        """The entries that call the leaf, and accept it."""
        leaf = self.present.leaf
        if leaf is None or not allows(leaf, SERVER_AUTH):
            return []
        calls = ((found, slot) for found, slot in self.snapshot.calls if covers(leaf, slot.host))
        # A blank caBundle may be about to be filled by the leaf's own manager.
        return [
            (found, slot)
            for found, slot in calls
            if self._trusted_by(found, slot) or not (slot.cas or self.is_our_leaf)
        ]

    @cached_property
    def anchors(self) -> list[Parsed]:
        """The CAs by which any store trusts the leaf."""
        held = [ca for found in self._objects for slot in found.slots for ca in self._trusted_by(found, slot)]
        return list(dict.fromkeys([*self.among(self.present.cas), *held]))

    def among(self, cas: Iterable[Parsed]) -> list[Parsed]:
        """Those of the CAs that trust the leaf."""
        return [ca for ca in cas if self.snapshot.needs(self.present, ca) and self.snapshot.is_live(ca)]

    def bundles(self, ca: Parsed) -> Iterator[Store]:
        """The bundles that trust the leaf, or may."""
        for bundle in self.snapshot.bundles.values():
            slots = [slot for slot in bundle.slots if self._relies(bundle, slot)]
            if slots or bundle.unreadable:
                # The leaf may be all that shows its CA to be needed, so it stays until that CA is on record.
                is_recorded = not (self._is_recording and self.among(self._unrecorded(bundle)))
                yield store_of(bundle, ca, holds=is_recorded and all(ca in slot.cas for slot in slots))
            elif bundle.item is None and self._may_be_a_typo(bundle):
                fault = Fault(Reason.NOT_FOUND, "it does not exist", "correct `inject`, or create it")
                yield Store(bundle.address, str(bundle), None, fault=fault)

    def callers(self, ca: Parsed) -> Iterator[Store]:
        """The callers that accept the leaf, or may, and that we do not write. A root will do for them."""
        roots = set(self.state.path_up(ca))
        for caller in self.snapshot.callers.values():
            slots = [slot for found, slot in self.accepting if found is caller]
            if slots or caller.unreadable:
                yield store_of(caller, ca, holds=all(roots.intersection(slot.cas) for slot in slots))

    def peers_without(self, ca: Parsed) -> Iterator[TargetObject]:
        """The other targets whose `ca` keys trust the leaf, and lack this CA."""
        keys = self.snapshot.ca_keys
        for anchor in self.anchors:
            for name in keys.holding(anchor) - keys.holding(ca):
                if name != self.present.target.secret:
                    yield self.snapshot.targets[Address.of(name)]

    @property
    def _objects(self) -> list[BundleObject]:
        return [*self.snapshot.bundles.values(), *self.snapshot.callers.values()]

    @property
    def _is_recording(self) -> bool:
        return not (self.state.is_external or self.snapshot.definition.hand_back)

    def _relies(self, bundle: BundleObject, slot: Slot) -> bool:
        if slot.is_uncovered:
            return (bundle, slot) in self.accepting
        return bool(self._trusted_by(bundle, slot))

    def _trusted_by(self, found: BundleObject, slot: Slot) -> list[Parsed]:
        """The CAs by which the slot trusts the leaf, or will once we have written it."""
        coming: tuple[Parsed, ...] = ()
        if found.address in self.snapshot.bundles:
            coming = self.state.own
            if not (slot.is_uncovered or self.is_our_leaf):
                coming += self.state.inherited.get(str(found), ()) + self._unrecorded(found)
        return self.among((*slot.cas, *coming))

    def _unrecorded(self, bundle: BundleObject) -> tuple[Parsed, ...]:
        return () if self.is_our_leaf else foreign_cas.unrecorded(self.snapshot, self.state, bundle)

    def _may_be_a_typo(self, bundle: BundleObject) -> bool:
        """In a takeover, with no list of callers to show which object was meant."""
        is_awaited = bundle.place in self.snapshot.definition.awaited
        is_blind = self.snapshot.search.forbidden is not None
        return is_blind and not (bundle.slots or is_awaited or self.present.is_marked)


def all_work_until(snapshot: Snapshot) -> datetime | None:
    """Until when every target and replica would work if nothing were written. None unless that is seen."""
    bundles, seen = snapshot.bundles.values(), snapshot.round
    if any(bundle.unreadable for bundle in bundles) or any(map(snapshot.is_distrusted, snapshot.bundled_cas)):
        return None
    ends = [
        _accepted_until(snapshot, present, slot)
        for present in snapshot.targets.values()
        for slot in slots_that_verify(snapshot, present)
    ]
    if snapshot.entries_to_dial:
        # Until a settle time after a switch, a replica may still move to another CA's leaf.
        is_recent = seen and seen.began >= snapshot.last_switch + snapshot.definition.settle
        if seen is None or not is_recent or (seen.gap and seen.gap.reason is not Reason.FORBIDDEN):
            return None
        ends += [replica.accepted_until(snapshot.calls, snapshot.now) for replica in seen.replicas]
    return min(filter(None, ends)) if ends and all(end and snapshot.now < end for end in ends) else None


def slots_that_verify(snapshot: Snapshot, present: TargetObject) -> list[Slot]:
    """The entries that call it. With none at all, a program injects the bundle itself."""
    if snapshot.calls:
        return [slot for _, slot in snapshot.calls if present.target.serves(slot.host)]
    return [slot for bundle in snapshot.bundles.values() for slot in bundle.slots if present.target.hostnames]


def _accepted_until(snapshot: Snapshot, present: TargetObject, slot: Slot) -> datetime | None:
    """A leaf counts as accepted until its last 15%."""
    pair = present.pair
    if not isinstance(pair, Pair) or (slot.host and not covers(pair.leaf, slot.host)):
        return None
    ends = [path.not_after for path in find_paths(pair.parsed, slot.cas).valid_at(snapshot.now)]
    leaf = pair.parsed[0]
    return min(leaf.not_after - schedule.validity(leaf) * NEAR_SHARE, max(ends)) if ends else None

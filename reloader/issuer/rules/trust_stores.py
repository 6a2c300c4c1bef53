"""Which trust stores trust a target's present leaf.

A trust store is any place from which a verifier takes CAs: an injected caBundle, the `bundle`, a target's
`ca` key, or a caller that is not in `inject`. An *anchor* is a CA by which a store trusts the leaf.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.rules import foreign_cas, schedule
from reloader.issuer.rules.cluster_objects import BundleObject, Slot, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored.ca_state import Cas, CaState
from reloader.pki.certificate import SERVER_AUTH, Certificate
from reloader.pki.pair import Pair
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR_SHARE


@dataclass(frozen=True)
class TrustStore:
    """A store that trusts the present leaf, and so must hold the new CA before a switch."""

    address: ObjectKey
    name: str
    #: Whether it holds the new CA. None means that this is not known.
    holds: bool | None
    #: When it gained that CA, on our own timer, if this process saw that.
    gained_at: datetime | None = None
    #: Why it cannot be read or written.
    fault: Fault | None = None

    @classmethod
    def of(cls, bundle: BundleObject, ca: Certificate, *, holds: bool) -> Self:
        known = None if bundle.unreadable else holds
        return cls(bundle.address, str(bundle), known, bundle.gained_at.get(ca), bundle.fault)


@dataclass(frozen=True)
class LeafTrust:
    snapshot: Snapshot
    state: CaState
    target: TargetObject

    @cached_property
    def our_ca(self) -> Certificate | None:
        """This is the signer's CA that signed the leaf, or None for a foreign leaf."""
        return self.target.signer_among(self.state.own)

    @cached_property
    def is_distrusted(self) -> bool:
        snapshot, contents = self.snapshot, self.target.contents
        known = (*contents.chain, *contents.cas, *snapshot.bundled_cas) if snapshot.distrusted else ()
        return any(snapshot.is_distrusted(ca) and contents.chains_to(ca) for ca in known)

    @property
    def is_in_date(self) -> bool:
        leaf, latest_start = self.target.leaf, self.snapshot.now + schedule.CLOCK_SKEW
        return bool(leaf and leaf.not_before <= latest_start and not self.snapshot.has_expired(leaf))

    @cached_property
    def works(self) -> bool:
        """A leaf works if a caller accepts it or, with no caller, any store does. An unreadable one may."""
        if not self.is_in_date or self.is_distrusted:
            return False
        if self.accepting or any(bundle.unreadable for bundle in self.snapshot.bundles_and_callers):
            return True
        return not self.snapshot.calls_to(self.target) and bool(self.anchors)

    @cached_property
    def accepting(self) -> list[tuple[BundleObject, Slot]]:
        """These entries call a host that the leaf covers, and accept the leaf."""
        leaf = self.target.leaf
        if leaf is None or not leaf.allows(SERVER_AUTH):
            return []
        calls = ((bundle, slot) for bundle, slot in self.snapshot.calls if leaf.covers(slot.host))
        # A blank caBundle may be about to be filled by a foreign leaf's own manager.
        return [
            (bundle, slot)
            for bundle, slot in calls
            if self._trusts(bundle, slot) or not (slot.cas or self.our_ca)
        ]

    @cached_property
    def anchors(self) -> list[Certificate]:
        bundles = self.snapshot.bundles_and_callers
        held = [ca for bundle in bundles for slot in bundle.slots for ca in self._cas_of(bundle, slot)]
        return self.anchors_among(dict.fromkeys([*self.target.cas, *held]))

    def anchors_among(self, cas: Iterable[Certificate]) -> list[Certificate]:
        return [ca for ca in cas if self.snapshot.needs(self.target, ca) and self.snapshot.is_live(ca)]

    def bundles(self, new_ca: Certificate) -> Iterator[TrustStore]:
        """Yield the bundles that trust the leaf, or that may."""
        is_recording = not (self.state.is_external or self.snapshot.definition.hand_back)
        for bundle in self.snapshot.bundles.values():
            slots = [slot for slot in bundle.slots if self._must_gain_the_ca(bundle, slot)]
            if slots or bundle.unreadable:
                # The leaf may be the only sign that its CA is needed, so it stays until that CA is recorded.
                is_recorded = not (is_recording and self.anchors_among(self._unrecorded(bundle)))
                holds = is_recorded and all(new_ca in slot.cas for slot in slots)
                yield TrustStore.of(bundle, new_ca, holds=holds)
            elif self._may_be_a_typo(bundle):
                fault = Fault(Reason.NOT_FOUND, "it does not exist", "correct `inject`, or create it")
                yield TrustStore(bundle.address, str(bundle), None, fault=fault)

    def callers(self, new_ca: Certificate) -> Iterator[TrustStore]:
        """Yield the callers outside `inject` that accept the leaf, or may. The CA's root will do for them."""
        roots = set(self.state.path_to_root(new_ca))
        for caller in self.snapshot.callers.values():
            slots = [slot for bundle, slot in self.accepting if bundle is caller]
            if slots or caller.unreadable:
                yield TrustStore.of(caller, new_ca, holds=all(roots.intersection(slot.cas) for slot in slots))

    def peers_without(self, new_ca: Certificate) -> Iterator[TargetObject]:
        """Yield the other targets whose `ca` keys trust the leaf, and lack the new CA."""
        index = self.snapshot.ca_keys
        for anchor in self.anchors:
            for name in index.holding(anchor) - index.holding(new_ca):
                if name != self.target.spec.secret:
                    yield self.snapshot.targets[ObjectKey.of(name)]

    def _must_gain_the_ca(self, bundle: BundleObject, slot: Slot) -> bool:
        """An entry that no target covers counts only if it calls the present leaf."""
        return (bundle, slot) in self.accepting if slot.is_uncovered else self._trusts(bundle, slot)

    def _trusts(self, bundle: BundleObject, slot: Slot) -> bool:
        return not set(self._cas_of(bundle, slot)).isdisjoint(self.anchors)

    def _cas_of(self, bundle: BundleObject, slot: Slot) -> Cas:
        """Return the CAs that the slot holds, and those that it will hold once we have written it."""
        if bundle.address not in self.snapshot.bundles:
            return slot.cas
        if slot.is_uncovered or self.our_ca:
            return slot.cas + self.state.own
        return (
            slot.cas + self.state.own + self.state.inherited.get(str(bundle), ()) + self._unrecorded(bundle)
        )

    def _unrecorded(self, bundle: BundleObject) -> Cas:
        return () if self.our_ca else foreign_cas.unrecorded(self.snapshot, self.state, bundle)

    def _may_be_a_typo(self, bundle: BundleObject) -> bool:
        """An absent `inject` object holds back a takeover if we may not search for the one that was meant."""
        is_absent = not (bundle.item or bundle.slots or bundle.screened)
        return is_absent and self.snapshot.search.forbidden is not None and not self.target.has_our_labels


def slots_that_verify(snapshot: Snapshot, target: TargetObject) -> list[Slot]:
    """Return the entries that call the target. If no entry is known, some program injects the `bundle`."""
    if snapshot.calls or not target.spec.hostnames:
        return snapshot.calls_to(target)
    return [slot for bundle in snapshot.bundles.values() for slot in bundle.slots]


def all_work_until(snapshot: Snapshot) -> datetime | None:
    """Return until when every target and replica would work with no write, or None if that is not known."""
    bundles, seen = snapshot.bundles.values(), snapshot.round
    if any(bundle.unreadable for bundle in bundles) or any(map(snapshot.is_distrusted, snapshot.bundled_cas)):
        return None
    ends = [
        _accepted_until(snapshot, target, slot)
        for target in snapshot.targets.values()
        for slot in slots_that_verify(snapshot, target)
    ]
    if snapshot.entries_to_dial:
        # Until a settle time after a switch, a replica may still move to another CA's leaf.
        is_recent = seen and seen.began >= snapshot.last_switch + snapshot.definition.settle
        if seen is None or not is_recent or (seen.gap and seen.gap.reason is not Reason.FORBIDDEN):
            return None
        ends += [replica.accepted_until(snapshot.calls, snapshot.now) for replica in seen.replicas]
    return min(filter(None, ends)) if ends and all(end and snapshot.now < end for end in ends) else None


def _accepted_until(snapshot: Snapshot, target: TargetObject, slot: Slot) -> datetime | None:
    """A leaf counts as accepted until the last 15% of its life."""
    pair = target.pair
    if not isinstance(pair, Pair) or (slot.host and not pair.leaf.covers(slot.host)):
        return None
    ends = [path.not_after for path in find_paths(pair.chain, slot.cas).valid_at(snapshot.now)]
    leaf = pair.leaf
    return min(leaf.not_after - schedule.validity(leaf) * NEAR_SHARE, max(ends)) if ends else None

"""The first rule. A leaf that works is replaced by one from another CA only when every store that trusts it
has held that CA for the settle time, and the new leaf covers every host on which the present one is called.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.rules import distrust, schedule
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.objects import BundleObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Wait, blocked, waiting
from reloader.issuer.rules.stores import Store, Trust, store_of
from reloader.issuer.rules.target_object import TargetObject
from reloader.issuer.stored import custody
from reloader.issuer.stored.switches import Switching, tag
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339

#: A store that has not gained the CA after this many settle times, and a moment, is at fault.
PATIENCE, MOMENT = 3, timedelta(seconds=5)

_KEEPS = "it keeps its leaf"


@dataclass(frozen=True)
class Go:
    """The switch may be made now."""

    reason: Reason | IssuerReason
    why: str


@dataclass(frozen=True)
class Switch:
    goals: Goals
    trust: Trust
    goal: Goal

    def verdict(self) -> Go | Wait | Blocked:
        snapshot, present, trust = self.snapshot, self.present, self.trust
        if present.leaf is None:
            return self._for_an_empty_target() or Go(Reason.EMPTY, "it has no leaf")
        if present.contents.is_signed_by(self.goal.ca):
            return Go(IssuerReason.HANDING_BACK, "its CA stays the same")
        if trust.is_distrusted:
            return self._in_a_distrust() or Go(IssuerReason.DISTRUSTED, "its CA is distrusted")
        if not trust.works:
            # In a takeover, a caller that is yet to be found may accept it.
            search = self._search() if trust.is_in_date and not present.is_marked else None
            return search or Go(
                Reason.UNTRUSTED if trust.is_in_date else Reason.EXPIRED, "its leaf does not work"
            )

        obstacle = self._lost_host() or self._lagging_store() or self._search() or self._settling()
        if obstacle is None:
            return Go(IssuerReason.NEW_SIGNER, "every store has held the new CA for the settle time")
        deadline = self._deadline(is_blocked=isinstance(obstacle, Blocked))
        if snapshot.now >= deadline:
            return Go(
                IssuerReason.FORCED, "its leaf or CA is about to expire, and the new CA has not settled"
            )
        if isinstance(obstacle, Blocked):
            cause = f"{_KEEPS} until {rfc3339(deadline)} at the latest, since {obstacle.fault.cause}"
            obstacle = replace(blocked(cause, obstacle.fault.remedy, obstacle.look_again), peer=obstacle.peer)
        return replace(obstacle, wants_search=not self._has_searched).looking_again(deadline)

    @cached_property
    def clock(self) -> Switching:
        """What the target should store. Another replica's config may add stores that ours does not name."""
        now, ca = self.snapshot.now, tag(self.goal.ca.der)
        clock = self.present.switching
        if clock is None or clock.ca != ca:
            clock = Switching(ca, now, frozenset(), now)
        stores = {tag(store.name.encode()): store for store in self._stores if store.holds is not None}
        lacking = {name for name, store in stores.items() if not store.holds}
        held_at = self.present.held_at or now
        regained = {name for name, store in stores.items() if store.gained_at and store.gained_at > held_at}
        listed = clock.stores - lacking - regained
        # The write that stores the clock also puts the CA in the target's own `ca` key.
        if all(stores[name].address == self.present.address for name in lacking) and stores.keys() - listed:
            return replace(clock, stores=listed.union(stores), held=now)
        return replace(clock, stores=listed)

    @property
    def snapshot(self) -> Snapshot:
        return self.trust.snapshot

    @property
    def present(self) -> TargetObject:
        return self.trust.present

    @cached_property
    def _stores(self) -> list[Store]:
        trust, present, ca = self.trust, self.present, self.goal.ca
        stores = [*(trust.bundles(ca) if self.goals.joins_all(ca) else ()), *trust.callers(ca)]
        if trust.among(present.cas):
            stores.append(Store(present.address, f"its {present.target.keys.ca}", ca in present.cas))
        return stores

    @property
    def _has_searched(self) -> bool:
        """Nothing calls a client."""
        return not self.present.target.hostnames or self.snapshot.search.is_since(self.snapshot.ca_changed_at)

    def _lost_host(self) -> Blocked | None:
        for caller, slot in self.trust.accepting:
            if not self.goal.covers(slot.host):
                cause = f"{caller} calls {slot.host}, which the new leaf would not cover"
                return blocked(cause, "correct `service` or `hostnames`")
        return None

    def _lagging_store(self) -> Wait | Blocked | None:
        lagging = [store for store in self._stores if not store.holds]
        peers = self.trust.peers_without(self.goal.ca)
        if peer := next((peer for peer in peers if self.goals.joins(peer, self.goal.ca)), None):
            lagging.append(Store(peer.address, str(peer.address), holds=False, fault=peer.fault))
        if not lagging:
            return None
        store = next((store for store in lagging if store.fault), lagging[0])
        on = store.address if store.address in self.snapshot.targets else None
        overdue = (
            min(self.clock.began, self.snapshot.now) + PATIENCE * self.snapshot.definition.settle + MOMENT
        )
        if store.fault:
            return replace(blocked(f"{store.name} is not ready: {store.fault}"), peer=on)
        message = f"{_KEEPS} until {store.name} has the new CA"
        if store.address not in self.snapshot.callers:
            return Wait(Reason.WAITING, message, peer=on)
        if self.snapshot.now < overdue:
            return waiting(message, overdue)
        cause = f"{store.name} calls it, and has not gained the new CA"
        return blocked(cause, "add that object to `inject`, restart the program that writes it, or delete it")

    def _search(self) -> Wait | Blocked | None:
        if self._has_searched:
            return None
        if failure := self.snapshot.search.failure:
            return blocked(f"its callers are not known: {failure}")
        return Wait(Reason.WAITING, f"{_KEEPS} until the search for its callers has ended", wants_search=True)

    def _settling(self) -> Wait | Blocked | None:
        snapshot, present, ca = self.snapshot, self.present, self.goal.ca
        held_at = present.held_at if self.clock == present.switching else snapshot.now - snapshot.drift
        times = [held_at, snapshot.ca_keys.gained_at.get(ca), *(store.gained_at for store in self._stores)]
        ready = max(max(filter(None, times)) + snapshot.drift + snapshot.definition.settle, ca.not_before)
        if snapshot.now >= ready:
            return None
        for store in self._stores:
            if (repairs := snapshot.repairs.get(store.address)) and repairs.keep_recurring(self.clock.began):
                return blocked(f"{store.name} keeps losing the new CA", "stop its other writer", ready)
        return waiting(f"{_KEEPS} until the new CA has settled, at {rfc3339(ready)}", ready, Reason.SETTLING)

    def _deadline(self, *, is_blocked: bool) -> datetime:
        """A leaf of the current CA is renewed meanwhile, so there only the CA's end counts."""
        assert self.present.leaf is not None
        ends = [max(self.trust.anchors or [self.present.leaf], key=lambda ca: ca.not_after)]
        if not self.present.contents.is_signed_by(self.trust.state.current.certificate):
            ends.append(self.present.leaf)
        return min(schedule.last_call(each, is_blocked=is_blocked) for each in ends) + self.snapshot.lead

    def _in_a_distrust(self) -> Wait | None:
        """The webhook itself may stand before this write, so the bundles get the new CA first."""
        snapshot = self.snapshot
        until = distrust.began(snapshot, self.trust.state) + distrust.SWITCH_WAIT
        for bundle in snapshot.bundles.values() if snapshot.now < until else ():
            if bundle.slots and not bundle.holds(self.goal.ca):
                return waiting(f"it keeps its distrusted leaf until {bundle} has the new CA", until)
        return None

    def _for_an_empty_target(self) -> Wait | Blocked | None:
        """Its server may have a leaf from elsewhere, wherever a bundle holds another CA.

        Waiting for any other could deadlock: a fail-closed webhook with no leaf may refuse the write to it.
        """
        snapshot, state = self.snapshot, self.trust.state

        def holds_another(bundle: BundleObject) -> bool:
            held = (*bundle.cas, *state.inherited.get(str(bundle), ()))
            return any(snapshot.is_live(ca) and ca not in state.own for ca in held)

        return unsettled(snapshot, filter(holds_another, snapshot.bundles.values()), self.goal.ca)


def unsettled(snapshot: Snapshot, bundles: Iterable[BundleObject], ca: Parsed) -> Wait | Blocked | None:
    """The same rule where there is no leaf, and so no stored clock. The CA's own age stands in for that."""
    stores = [store_of(each, ca, holds=each.holds(ca)) for each in bundles if each.slots or each.unreadable]
    for store in sorted((store for store in stores if not store.holds), key=lambda store: not store.fault):
        if store.fault:
            return blocked(f"the new CA waits for {store.name}: {store.fault}")
        return Wait(Reason.WAITING, f"the new CA is not yet in {store.name}")
    made = custody.made_at(ca)
    times = [store.gained_at + snapshot.drift for store in stores if store.gained_at]
    times += [made] if made and stores and made <= snapshot.now + schedule.CLOCK_SKEW else []
    if times and snapshot.now < (ready := max(times) + snapshot.definition.settle):
        return waiting(f"the new CA settles until {rfc3339(ready)}", ready, Reason.SETTLING)
    return None

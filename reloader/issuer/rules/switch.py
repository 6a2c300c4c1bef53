"""The first rule: when a leaf may be replaced by one from another CA.

A leaf that works is replaced only when every trust store that trusts it has held the new CA for the settle
time, and the new leaf covers every host on which the present one is called.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.rules import distrust, schedule
from reloader.issuer.rules.cluster_objects import BundleObject, TargetObject
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Wait, blocked, waiting
from reloader.issuer.rules.trust_stores import TrustStore
from reloader.issuer.stored.ca_names import generated_at
from reloader.issuer.stored.records import Switching, tag
from reloader.pki.certificate import Certificate
from reloader.pki.info import rfc3339

#: A caller that has not gained the CA after this many settle times, and a moment, is at fault.
PATIENCE, MOMENT = 3, timedelta(seconds=5)

_KEEPS = "it keeps its leaf"


@dataclass(frozen=True)
class Allowed:
    reason: Reason | IssuerReason
    why: str


class Switch:
    def __init__(self, goals: Goals, target: TargetObject, goal: Goal) -> None:
        self._goals, self._target, self._goal = goals, target, goal
        self._snapshot, self._trust = goals.snapshot, goals.trust(target)

    def verdict(self) -> Allowed | Wait | Blocked:
        target, trust = self._target, self._trust
        if target.leaf is None:
            return self._empty_target_waits() or Allowed(Reason.EMPTY, "it has no leaf")
        if target.contents.is_signed_by(self._goal.ca):
            return Allowed(IssuerReason.HANDING_BACK, "its CA stays the same")
        if trust.is_distrusted:
            return self._distrusted_leaf_waits() or Allowed(IssuerReason.DISTRUSTED, "its CA is distrusted")
        if not trust.is_in_date:
            return Allowed(Reason.EXPIRED, "its leaf does not work")
        if not trust.works:
            # In a takeover, a caller that is yet to be found may accept the leaf.
            search = None if target.has_our_labels else self._callers_unknown()
            return search or Allowed(Reason.UNTRUSTED, "its leaf does not work")

        obstacle = self._host_lost() or self._store_lacks_ca() or self._callers_unknown() or self._unsettled()
        if obstacle is None:
            return Allowed(IssuerReason.NEW_SIGNER, "every store has held the new CA for the settle time")
        deadline = self._deadline(target.leaf, is_blocked=isinstance(obstacle, Blocked))
        if self._snapshot.now >= deadline:
            why = "its leaf or CA is about to expire, and the new CA has not settled"
            return Allowed(IssuerReason.FORCED, why)
        if isinstance(obstacle, Blocked):
            cause = f"{_KEEPS} until {rfc3339(deadline)} at the latest, since {obstacle.fault.cause}"
            obstacle = replace(blocked(cause, obstacle.fault.remedy, obstacle.look_again), peer=obstacle.peer)
        return replace(obstacle, wants_search=not self._has_searched).looking_again(deadline)

    @cached_property
    def record(self) -> Switching:
        """The target stores this while it waits, so that a restart does not begin the wait again.

        The settle time begins when the last store gains the CA. A store that loses it is taken off the list.
        A store that we do not know stays on it, since another replica's config may name it.
        """
        target, now, ca = self._target, self._snapshot.now, tag(self._goal.ca.der)
        record = target.switching
        if record is None or record.ca != ca:
            record = Switching(ca, now, frozenset(), now)
        stores = {tag(store.name.encode()): store for store in self._stores if store.holds is not None}
        lacking = {name for name, store in stores.items() if not store.holds}
        held_at = target.held_at or now
        regained = {name for name, store in stores.items() if store.gained_at and store.gained_at > held_at}
        listed = record.stores - lacking - regained
        # The write that stores the record also puts the CA in the target's own `ca` key.
        if all(stores[name].address == target.address for name in lacking) and stores.keys() - listed:
            return replace(record, stores=listed.union(stores), held=now)
        return replace(record, stores=listed)

    @cached_property
    def _stores(self) -> list[TrustStore]:
        trust, target, ca = self._trust, self._target, self._goal.ca
        stores = [*(trust.bundles(ca) if self._goals.joins_bundles(ca) else ()), *trust.callers(ca)]
        if trust.anchors_among(target.cas):
            stores.append(TrustStore(target.address, f"its {target.spec.keys.ca}", ca in target.cas))
        return stores

    @property
    def _has_searched(self) -> bool:
        """A client's leaf has no callers to search for."""
        return not self._target.spec.hostnames or self._snapshot.search.is_since(self._snapshot.ca_changed_at)

    def _host_lost(self) -> Blocked | None:
        for caller, slot in self._trust.accepting:
            if not self._goal.covers(slot.host):
                cause = f"{caller} calls {slot.host}, which the new leaf would not cover"
                return blocked(cause, "correct `service` or `hostnames`")
        return None

    def _store_lacks_ca(self) -> Wait | Blocked | None:
        snapshot, ca = self._snapshot, self._goal.ca
        lacking = [store for store in self._stores if not store.holds]
        peers = (peer for peer in self._trust.peers_without(ca) if self._goals.joins_ca_key(peer, ca))
        if peer := next(peers, None):
            lacking.append(TrustStore(peer.address, str(peer.address), holds=False, fault=peer.fault))
        if not lacking:
            return None
        store = next((store for store in lacking if store.fault), lacking[0])
        its_target = store.address if store.address in snapshot.targets else None
        if store.fault:
            return replace(blocked(f"{store.name} is not ready: {store.fault}"), peer=its_target)
        message = f"{_KEEPS} until {store.name} has the new CA"
        if store.address not in snapshot.callers:
            return Wait(Reason.WAITING, message, peer=its_target)
        overdue = min(self.record.began, snapshot.now) + PATIENCE * snapshot.definition.settle + MOMENT
        if snapshot.now < overdue:
            return waiting(message, overdue)
        cause = f"{store.name} calls it, and has not gained the new CA"
        return blocked(cause, "add that object to `inject`, restart the program that writes it, or delete it")

    def _callers_unknown(self) -> Wait | Blocked | None:
        if self._has_searched:
            return None
        if failure := self._snapshot.search.failure:
            return blocked(f"its callers are not known: {failure}")
        return Wait(Reason.WAITING, f"{_KEEPS} until the search for its callers has ended", wants_search=True)

    def _unsettled(self) -> Wait | Blocked | None:
        snapshot, target, ca = self._snapshot, self._target, self._goal.ca
        held_at = target.held_at if self.record == target.switching else snapshot.now - snapshot.drift
        times = [held_at, snapshot.ca_keys.gained_at.get(ca), *(store.gained_at for store in self._stores)]
        ready = max(max(filter(None, times)) + snapshot.drift + snapshot.definition.settle, ca.not_before)
        if snapshot.now >= ready:
            return None
        for store in self._stores:
            if (repairs := snapshot.repairs.get(store.address)) and repairs.keep_recurring(self.record.began):
                return blocked(f"{store.name} keeps losing the new CA", "stop its other writer", ready)
        return waiting(f"{_KEEPS} until the new CA has settled, at {rfc3339(ready)}", ready, Reason.SETTLING)

    def _deadline(self, leaf: Certificate, *, is_blocked: bool) -> datetime:
        """The current CA renews its leaves meanwhile, so for those only the CA's own end counts."""
        ends = [max(self._trust.anchors or [leaf], key=lambda ca: ca.not_after)]
        if not self._target.contents.is_signed_by(self._goals.state.current.certificate):
            ends.append(leaf)
        return min(schedule.last_call(each, is_blocked=is_blocked) for each in ends) + self._snapshot.lead

    def _distrusted_leaf_waits(self) -> Wait | None:
        """The webhook itself may have to admit this write, so the bundles get a moment to gain the CA."""
        snapshot = self._snapshot
        until = distrust.began(snapshot, self._goals.state) + distrust.SWITCH_WAIT
        for bundle in snapshot.bundles.values() if snapshot.now < until else ():
            if bundle.slots and not bundle.holds(self._goal.ca):
                return waiting(f"it keeps its distrusted leaf until {bundle} has the new CA", until)
        return None

    def _empty_target_waits(self) -> Wait | Blocked | None:
        """A bundle that holds a foreign CA must settle, since the server may have a leaf from elsewhere.

        Waiting for any other could deadlock: a fail-closed webhook with no leaf may refuse the write to it.
        """
        snapshot, state = self._snapshot, self._goals.state

        def holds_a_foreign_ca(bundle: BundleObject) -> bool:
            held = (*bundle.cas, *state.inherited.get(str(bundle), ()))
            return any(snapshot.is_live(ca) and ca not in state.own for ca in held)

        return why_unsettled(snapshot, filter(holds_a_foreign_ca, snapshot.bundles.values()), self._goal.ca)


def why_unsettled(
    snapshot: Snapshot, bundles: Iterable[BundleObject], ca: Certificate
) -> Wait | Blocked | None:
    """Apply the rule where there is no leaf, and so no stored record. The CA's own age stands in for that."""
    stores = [bundle for bundle in bundles if bundle.slots or bundle.unreadable]
    if lacking := [store for store in stores if not store.holds(ca)]:
        if faulty := next((store for store in lacking if store.fault), None):
            return blocked(f"the new CA waits for {faulty}: {faulty.fault}")
        return Wait(Reason.WAITING, f"the new CA is not yet in {lacking[0]}")
    times = [store.gained_at[ca] + snapshot.drift for store in stores if ca in store.gained_at]
    if stores and (made := generated_at(ca)) and made <= snapshot.now + schedule.CLOCK_SKEW:
        times.append(made)
    if times and snapshot.now < (ready := max(times) + snapshot.definition.settle):
        return waiting(f"the new CA settles until {rfc3339(ready)}", ready, Reason.SETTLING)
    return None

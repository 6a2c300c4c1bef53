"""Which foreign CAs the signer records, so that they stay in a bundle."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.rules.cluster_objects import BundleObject, Slot
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored.ca_names import is_generated_for
from reloader.issuer.stored.ca_state import Cas, CaState
from reloader.issuer.stored.records import tag
from reloader.pki.certificate import Certificate

#: A store keeps this many foreign CAs beyond those that it had at the takeover.
MAX_LATECOMERS = 8


def unrecorded(snapshot: Snapshot, state: CaState | None, bundle: BundleObject) -> Cas:
    """Return the bundle's foreign CAs that a leaf in service may need, and that `state` does not list yet.

    At a takeover that is all of them. One that another writer adds later is removed, unless a leaf needs it.
    """
    own = state.own if state else ()
    known = {*own, *(state.inherited.get(str(bundle), ()) if state else ())}
    found: list[Certificate] = []
    for slot in (slot for slot in bundle.slots if not slot.is_uncovered):
        held = slot.cas or _in_place_of_system_roots(snapshot, slot, own)
        unknown = [ca for ca in held if ca not in known and snapshot.is_live(ca)]
        # Where a CA of ours has never been, we cannot know which leaves are served.
        is_takeover = not any((slot.host, ca) in bundle.once_held for ca in own)
        # A CA with our signer's name that the signer does not list means that the signer was restored from
        # a backup. The state that was lost may have known the other CAs too.
        was_restored = any(is_generated_for(snapshot.definition.signer, ca) for ca in unknown)
        if is_takeover or was_restored or snapshot.definition.is_external:
            found += unknown
        elif slot.cas:
            found += (ca for ca in unknown if _may_be_served(snapshot, ca))
    return tuple(dict.fromkeys(found))


def all_unrecorded(snapshot: Snapshot, state: CaState | None) -> dict[str, Cas]:
    found = {str(bundle): unrecorded(snapshot, state, bundle) for bundle in snapshot.bundles.values()}
    return {place: cas for place, cas in found.items() if cas}


def inherit(state: CaState, found: Mapping[str, Cas]) -> CaState:
    """Record the CAs that were found in each bundle. The time for which inherited CAs stay begins again."""
    found = {place: tuple(ca for ca in cas if ca not in state.own) for place, cas in found.items()}
    late = {tag(ca.der) for place, cas in found.items() if place in state.inherited for ca in cas}
    more = {place: (*state.inherited.get(place, ()), *cas) for place, cas in found.items() if cas}
    inherited = {**state.inherited, **more}
    return replace(state, inherited=inherited, inherited_until=None, latecomers=state.latecomers | late)


def drop_inherited(state: CaState) -> CaState:
    """The inherited CAs leave the bundles, and are remembered for a hand-back."""
    new = [ca for ca in state.all_inherited if ca not in state.once_inherited]
    late = {tag(ca.der) for ca in new if state.once_inherited}
    state = replace(state, inherited={}, inherited_until=None)
    return replace(state, once_inherited=(*state.once_inherited, *new), latecomers=state.latecomers | late)


def limit_latecomers(snapshot: Snapshot, state: CaState) -> CaState:
    """Drop the latecomers that are over the limit. The oldest that no known leaf needs goes first."""
    if not state.latecomers:
        return state
    bundles = {str(bundle): bundle for bundle in snapshot.bundles.values()}

    def limited(cas: Cas, may_leave: Callable[[Certificate], bool]) -> Cas:
        late = sorted((ca for ca in cas if tag(ca.der) in state.latecomers), key=lambda ca: ca.not_before)
        leaving = set(islice(filter(may_leave, late), max(len(late) - MAX_LATECOMERS, 0)))
        return tuple(ca for ca in cas if ca not in leaving)

    def may_leave_bundle(place: str, ca: Certificate) -> bool:
        bundle = bundles.get(place)  # Until it has our CA, all that it holds would be recorded again.
        is_unwritten = bundle and ca in bundle.cas and not bundle.holds(state.current.certificate)
        return not (is_unwritten or snapshot.is_generated_here(ca) or _may_be_served(snapshot, ca))

    inherited = {
        place: limited(cas, partial(may_leave_bundle, place)) for place, cas in state.inherited.items()
    }
    once_inherited = limited(state.once_inherited, lambda ca: not _has_a_backup_from(snapshot, ca))
    after = replace(state, inherited=inherited, once_inherited=once_inherited)
    return replace(after, latecomers=state.latecomers & {tag(ca.der) for ca in after.recorded_foreign})


def _may_be_served(snapshot: Snapshot, ca: Certificate) -> bool:
    """Whether the CA is in use, or signed a leaf that was just replaced and may still be served."""
    if snapshot.is_in_use(ca):
        return True
    is_recent = snapshot.now < snapshot.last_switch + snapshot.definition.follow_within
    is_dropped = snapshot.state is not None and ca in snapshot.state.once_inherited
    return is_recent and not is_dropped and _has_a_backup_from(snapshot, ca)


def _has_a_backup_from(snapshot: Snapshot, ca: Certificate) -> bool:
    return any(target.has_a_backup_from(ca) for target in snapshot.targets.values())


def _in_place_of_system_roots(snapshot: Snapshot, slot: Slot, own: Cas) -> Iterator[Certificate]:
    """A blank caBundle means the API server's system roots, which stop counting once it holds any CA."""
    for spec in snapshot.definition.targets_for(slot.host) if slot.entry else ():
        found = snapshot.targets[ObjectKey.of(spec.secret)].contents
        is_served = found.leaf and not snapshot.has_expired(found.leaf) and found.leaf.covers(slot.host)
        if is_served and found.anchor and not any(map(found.chains_to, own)):
            yield found.anchor

"""A distrust ends all trust in a CA, as after a leak. It only shortens the waits of the two rules.

The webhook itself may have to admit the writes to the targets. So the order stays the same: the new CA joins
the bundles, the targets get their leaves, and only then do the distrusted CAs go.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from reloader.errors import Reason
from reloader.issuer.rules.cluster_objects import Slot
from reloader.issuer.rules.signer_writes import write_state
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Wait, Write
from reloader.issuer.stored.annotations import annotation
from reloader.issuer.stored.backups import remove_backups
from reloader.issuer.stored.ca_names import generated_at
from reloader.issuer.stored.ca_state import Adopted, CaState, ManagedCa, RotationRequest, fingerprint
from reloader.issuer.stored.signer_secret import DISTRUSTING
from reloader.pki.certificate import Certificate

#: Once the new CA exists, a target waits this long for the bundles, and a bundle this long for the targets.
SWITCH_WAIT, DROP_WAIT = timedelta(seconds=5), timedelta(seconds=10)
#: At most this many CAs of one target, and of all, are distrusted, since the list must fit in an annotation.
FROM_A_TARGET, FROM_ALL_TARGETS = 32, 1000


def plan_signer(snapshot: Snapshot, state: CaState) -> Step | None:
    if state.request is RotationRequest.DISTRUST:
        return _distrust_every_ca(snapshot, state)
    if not snapshot.distrusted.isdisjoint(state.trusted):
        return _drop_distrusted_cas(snapshot, state)
    if not annotation(snapshot.signer.item, DISTRUSTING) or under_way(snapshot):
        return None
    # `reloader rotate` can read only the signer, so the end is noted there.
    message = "no store has a distrusted CA any more"
    step = write_state(snapshot, IssuerReason.OUT_OF_DATE, message, state, annotations={DISTRUSTING: None})
    return replace(step, is_only_a_note=True) if isinstance(step, Write) else step


def under_way(snapshot: Snapshot) -> Wait | None:
    """A distrust lasts while any object has a distrusted CA, or cannot be read."""
    holder = annotation(snapshot.signer.item, DISTRUSTING) and _holder(snapshot)
    return (
        Wait(Reason.WAITING, f"the distrust is not complete: {holder} has an earlier CA") if holder else None
    )


def lingering(snapshot: Snapshot, state: CaState, slot: Slot) -> list[Certificate]:
    """Return the distrusted CAs that stay in the slot for a moment, since a target's leaf needs them."""
    held = [ca for ca in slot.cas if snapshot.is_distrusted(ca)]
    if not held or snapshot.now >= began(snapshot, state) + DROP_WAIT:
        return []
    return list(filter(snapshot.target_that_needs, held))


def began(snapshot: Snapshot, state: CaState) -> datetime:
    """A distrust begins when its new CA is generated or, for a user's CA, when this process sees it."""
    seen = snapshot.ca_changed_at + snapshot.drift if snapshot.ca_changed_at else snapshot.now
    made = generated_at(state.current.certificate) or seen
    # A date far ahead comes from a wrong clock, and must not keep a leaked CA in trust.
    return made if made <= snapshot.now + SWITCH_WAIT else snapshot.now - DROP_WAIT


def _distrust_every_ca(snapshot: Snapshot, state: CaState) -> Step:
    """An entry that no target covers may be another team's, and keeps the CAs that it alone holds."""
    slots = (slot for bundle in snapshot.bundles.values() for slot in bundle.slots if not slot.is_uncovered)
    in_targets = dict.fromkeys(
        ca
        for target in snapshot.targets.values()
        for ca in (*target.cas[:FROM_A_TARGET], *target.previous_cas)
    )
    cas = [*state.own, *state.recorded_foreign, *(ca for slot in slots for ca in slot.cas)]
    distrusted = state.distrusted | set(map(fingerprint, (*cas, *islice(in_targets, FROM_ALL_TARGETS))))
    return write_state(
        snapshot,
        IssuerReason.DISTRUSTED,
        "replacing every CA at once; admissions may fail until the new leaves are served",
        lambda ca: CaState(current=ca, distrusted=distrusted),
        annotations={DISTRUSTING: "true"},
        backups=remove_backups(snapshot.signer.data),
    )


def _drop_distrusted_cas(snapshot: Snapshot, state: CaState) -> Step:
    """Someone has listed these CAs in the annotation, or restored the signer from before their distrust."""
    count, adopted = len(snapshot.distrusted.intersection(state.trusted)), state.adopted.cas
    rest = replace(
        state,
        retired=tuple(filter(snapshot.is_live, state.retired)),
        inherited={place: tuple(filter(snapshot.is_live, cas)) for place, cas in state.inherited.items()},
        adopted=Adopted() if adopted and all(map(snapshot.is_distrusted, adopted)) else state.adopted,
    )

    def with_signers(current: ManagedCa, staged: ManagedCa | None = None) -> CaState:
        return replace(rest, current=current, staged=staged)

    left = [ca for ca in (state.current, state.staged) if ca and not snapshot.is_distrusted(ca.certificate)]
    message = f"dropping {count} distrusted CA{'s' if count > 1 else ''}"
    if state.current not in left:
        message += "; a successor signs at once"
    after = with_signers(*left) if left else with_signers
    return write_state(snapshot, IssuerReason.DISTRUSTED, message, after, annotations={DISTRUSTING: "true"})


def _holder(snapshot: Snapshot) -> str | None:
    for bundle in snapshot.bundles_and_callers:
        if bundle.unreadable or any(map(snapshot.is_distrusted, bundle.cas)):
            return str(bundle)
    for target in snapshot.last_targets_first:
        if target.unreadable or any(map(snapshot.is_distrusted, (*target.contents.chain, *target.cas))):
            return str(target.address)
    return None

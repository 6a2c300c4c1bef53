"""The end of all trust in a CA, as after a leak. It only shortens the two rules' waits.

The webhook itself may stand before the writes to the targets. So the order stays: the new CA joins the
bundles, the targets get their leaves, and only then the distrusted CAs go.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from reloader.issuer.rules.objects import Slot
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write
from reloader.issuer.rules.transitions import store
from reloader.issuer.stored import annotations, copies, custody
from reloader.issuer.stored.ca_state import CaState, ManagedCa, RotationRequest, fingerprint
from reloader.issuer.stored.signer_secret import DISTRUSTING
from reloader.pki.go.certificate import Parsed

#: From the making of the new CA: how long a target waits for the bundles, and a bundle for the targets.
SWITCH_WAIT, DROP_WAIT = timedelta(seconds=5), timedelta(seconds=10)
#: How many CAs are taken from one target, and from all. The list must fit in an annotation.
FROM_A_TARGET, FROM_ALL_TARGETS = 32, 1000

_UNDER_WAY = {DISTRUSTING: "true"}


def of_every_ca(snapshot: Snapshot, state: CaState) -> Step | None:
    """An entry that no target covers may be another team's, and keeps the CAs that only it holds."""
    if state.request is not RotationRequest.DISTRUST:
        return None
    slots = (slot for bundle in snapshot.bundles.values() for slot in bundle.slots if not slot.is_uncovered)
    in_targets = dict.fromkeys(
        ca
        for present in snapshot.targets.values()
        for ca in (
            *present.cas[:FROM_A_TARGET],
            *(present.cas_with_keys if present.target.keep_previous_ca else ()),
        )
    )
    cas = [*state.own, *state.on_record, *(ca for slot in slots for ca in slot.cas)]
    distrusted = state.distrusted | set(map(fingerprint, (*cas, *islice(in_targets, FROM_ALL_TARGETS))))
    return store(
        snapshot,
        IssuerReason.DISTRUSTED,
        "replacing every CA at once; admissions may fail until the new leaves are served",
        lambda ca: CaState(current=ca, distrusted=distrusted),
        notes=_UNDER_WAY,
        files=copies.removal(snapshot.signer.data),
    )


def of_named_cas(snapshot: Snapshot, state: CaState) -> Step | None:
    """By the annotation, or because the signer was restored from before a distrust. The other CAs stay."""
    if not (named := state.fingerprints & snapshot.distrusted):
        return None
    adopted = state.adopted.cas
    rest = replace(
        state,
        retired=tuple(filter(snapshot.is_live, state.retired)),
        inherited={place: tuple(filter(snapshot.is_live, cas)) for place, cas in state.inherited.items()},
        adopted=custody.Adopted() if adopted and all(map(snapshot.is_distrusted, adopted)) else state.adopted,
    )

    def with_signers(current: ManagedCa, staged: ManagedCa | None = None) -> CaState:
        return replace(rest, current=current, staged=staged)

    left = [ca for ca in (state.current, state.staged) if ca and not snapshot.is_distrusted(ca.certificate)]
    message = f"dropping {len(named)} distrusted CA{'s' if len(named) > 1 else ''}"
    if state.current not in left:
        message += "; a successor signs at once"
    after = with_signers(*left) if left else with_signers
    return store(snapshot, IssuerReason.DISTRUSTED, message, after, notes=_UNDER_WAY)


def has_finished(snapshot: Snapshot, state: CaState) -> Step | None:
    """`reloader rotate` can read only the signer, so the end is noted there."""
    if not is_under_way(snapshot) or holder(snapshot):
        return None
    message = "no store has a distrusted CA any more"
    step = store(snapshot, IssuerReason.OUT_OF_DATE, message, state, notes={DISTRUSTING: None})
    return replace(step, is_only_a_note=True) if isinstance(step, Write) else step


def is_under_way(snapshot: Snapshot) -> bool:
    return bool(annotations.annotation(snapshot.signer.item, DISTRUSTING))


def holder(snapshot: Snapshot) -> str | None:
    """An object that still has a distrusted CA, or may."""
    for bundle in (*snapshot.bundles.values(), *snapshot.callers.values()):
        if bundle.unreadable or any(map(snapshot.is_distrusted, bundle.cas)):
            return str(bundle)
    for present in snapshot.last_targets_first:
        if present.unreadable or any(map(snapshot.is_distrusted, (*present.contents.chain, *present.cas))):
            return str(present.address)
    return None


def lingering(snapshot: Snapshot, state: CaState, slot: Slot) -> list[Parsed]:
    """The distrusted CAs that stay in the slot for a moment, since a target's leaf needs them."""
    held = [ca for ca in slot.cas if snapshot.is_distrusted(ca)]
    if not held or snapshot.now >= began(snapshot, state) + DROP_WAIT:
        return []
    return list(filter(snapshot.target_that_needs, held))


def began(snapshot: Snapshot, state: CaState) -> datetime:
    """When the new CA was made. For a CA of the user's, when this process first saw it."""
    seen = snapshot.ca_changed_at + snapshot.drift if snapshot.ca_changed_at else snapshot.now
    made = custody.made_at(state.current.certificate) or seen
    # A date far ahead is a wrong clock's, and must not keep a leaked CA in trust.
    return made if made <= snapshot.now + SWITCH_WAIT else snapshot.now - DROP_WAIT

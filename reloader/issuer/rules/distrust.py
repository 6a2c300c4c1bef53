"""The end of all trust in a CA, as after a leak.

The webhook itself may stand before the writes to the targets. So a distrust keeps a short order: the new CA
joins the bundles, the targets get their leaves, and only then the distrusted CAs go. Each wait has a limit.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from reloader.issuer.rules.objects import BundleObject, Slot, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step
from reloader.issuer.rules.transitions import NewCa, SignerCase, promoted, pruned
from reloader.issuer.stored import annotations, copies, custody
from reloader.issuer.stored.ca_state import CaState, ForeignCas, RotationRequest, fingerprint
from reloader.issuer.stored.signer_secret import DISTRUSTING
from reloader.pki.go.certificate import AnyCertificate

#: From the making of the new CA: how long a target waits for the bundles, and a bundle for the targets.
TARGETS_WAIT = timedelta(seconds=5)
BUNDLES_WAIT = timedelta(seconds=10)

_UNDER_WAY = {DISTRUSTING: "true"}


def of_every_ca_is_asked_for(case: SignerCase) -> Step | None:
    state = case.state
    if state.request is not RotationRequest.DISTRUST:
        return None
    # Or else they would be inherited right after.
    unrecorded = {fingerprint(ca) for cas in case.snapshot.unrecorded(state, case.now).values() for ca in cas}
    return case.store(
        IssuerReason.DISTRUSTED,
        "replacing every CA at once; admissions may fail until the new leaves are served",
        CaState(distrusted=state.distrusted | state.fingerprints | unrecorded),
        NewCa.SIGNS_AT_ONCE,
        notes=_UNDER_WAY,
        files=copies.removal(case.snapshot.signer.data),
    )


def names_a_ca_in_use(case: SignerCase) -> Step | None:
    """By the annotation, or because the signer was restored from before a distrust. The other CAs stay."""
    named = case.state.fingerprints & case.state.distrusted
    if not named:
        return None
    state, new = pruned(_without_distrusted(case.state), case.now), None
    message = f"dropping {len(named)} distrusted CA{'s' if len(named) > 1 else ''}"
    if state.current != case.state.current or not (state.current or state.staged):
        message += "; a successor signs at once"
        if state.staged:
            state = promoted(state, case.profile, case.now)
        else:
            new = NewCa.SIGNS_AT_ONCE
    return case.store(IssuerReason.DISTRUSTED, message, state, new, notes=_UNDER_WAY)


def has_finished(case: SignerCase) -> Step | None:
    """`reloader rotate --wait` can read only the signer, so the end is noted there."""
    snapshot, distrusted = case.snapshot, case.state.distrusted
    if not annotations.annotation(snapshot.signer.item, DISTRUSTING):
        return None
    if any(bundle.unreadable or is_in_bundle(bundle, distrusted) for bundle in snapshot.bundles.values()):
        return None
    for present in snapshot.last_targets_first:
        if present.unreadable or not present.fingerprints.isdisjoint(distrusted):
            return None
    message = "no bundle or target has a distrusted CA any more"
    step = case.store(IssuerReason.OUT_OF_DATE, message, case.state, notes={DISTRUSTING: None})
    return replace(step, write=replace(step.write, is_only_a_note=True)) if step.write else step


def is_in_bundle(bundle: BundleObject, distrusted: frozenset[str]) -> bool:
    return any(fingerprint(ca) in distrusted for ca in bundle.cas)


def is_in_target(snapshot: Snapshot, present: TargetObject, now: datetime) -> bool:
    """Whether it holds a distrusted CA, or a leaf of one."""
    return not present.fingerprints.isdisjoint(snapshot.distrusted) or has_issued(snapshot, present, now)


def has_issued(snapshot: Snapshot, present: TargetObject, now: datetime) -> bool:
    """Whether the target's leaf is from a distrusted CA."""
    if not snapshot.distrusted:
        return False
    known = [*present.chain, *present.cas, *snapshot.bundled_cas]
    return any(fingerprint(ca) in snapshot.distrusted and present.needs(ca, now) for ca in known)


def still_needed(snapshot: Snapshot, slot: Slot, now: datetime) -> ForeignCas:
    """The distrusted CAs in the slot by which a target's leaf is trusted. None is ever added to it."""
    distrusted = (ca for ca in slot.cas if fingerprint(ca) in snapshot.distrusted)
    return tuple(
        ca for ca in distrusted if any(target.needs(ca, now) for target in snapshot.last_targets_first)
    )


def began(snapshot: Snapshot, state: CaState, now: datetime) -> datetime:
    """When the new CA was made. For a CA of the user's, when this process first saw it."""
    made = custody.made_at(state.stored_ca.certificate) or snapshot.signing_since or now
    # A date far ahead is a wrong clock's, and must not keep a leaked CA in trust.
    return made if made <= now + TARGETS_WAIT else now - BUNDLES_WAIT


def _without_distrusted(state: CaState) -> CaState:
    def is_trusted(ca: AnyCertificate) -> bool:
        return fingerprint(ca) not in state.distrusted

    staged = state.staged if state.staged and is_trusted(state.staged.certificate) else None
    adopted = state.adopted.cas
    return replace(
        state,
        current=state.current if state.current and is_trusted(state.current.certificate) else None,
        staged=staged,
        sightings=state.sightings if staged else {},
        retired=tuple(filter(is_trusted, state.retired)),
        inherited={place: tuple(filter(is_trusted, cas)) for place, cas in state.inherited.items()},
        adopted=custody.Adopted() if adopted and not any(map(is_trusted, adopted)) else state.adopted,
    )

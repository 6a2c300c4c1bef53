"""The signer's note of a hand-back: that it has begun, is called off, or is done. The goals do the work."""

from collections.abc import Callable
from dataclasses import replace

from reloader.issuer.config.definitions import Address
from reloader.issuer.rules import foreign_cas
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.goals import Goals, has_a_leaf_that_we_wrote
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Rest, Step, Wait, writing
from reloader.issuer.rules.transitions import store
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.predecessor import digest
from reloader.issuer.stored.signer_secret import DONE, HAND_BACK, HAND_BACK_SINCE, RUNNING, as_found
from reloader.pki.info import rfc3339

DONE_ALREADY = Rest(IssuerReason.HANDED_BACK, "all is handed back, and nothing in this Secret is ours")

_ROTATOR = "a rotator will replace those at once, and calls will fail until its replicas have followed"


def needs_no_signer(snapshot: Snapshot) -> bool:
    """Whether a hand-back has nothing left to do, so that a signer which is gone is not made again."""
    unfinished = (
        has_a_leaf_that_we_wrote(present) or present.switching or present.switched or present.unreadable
        for present in snapshot.targets.values()
    )
    return snapshot.definition.hand_back and not any(unfinished)


def contested(snapshot: Snapshot) -> Wait | None:
    """A replica that still has the config of before does not call it off at once."""
    is_called_off = snapshot.signer.hand_back and not snapshot.definition.hand_back
    return _change(snapshot, begins=False).contested("it is being handed back") if is_called_off else None


def begin_or_call_off(goals: Goals, state: CaState) -> Step | None:
    snapshot, noted = goals.snapshot, goals.snapshot.signer.hand_back
    if snapshot.definition.hand_back and (not noted or (noted == DONE and goals.last_pending)):
        notes = _notes(snapshot, RUNNING) | _change(snapshot, begins=True).record(snapshot.now).notes
        message = f"handing back: {_warning(goals) or 'the earlier CAs join the trust stores'}"
        return store(snapshot, IssuerReason.HANDING_BACK, message, state, notes=notes)
    if noted and not snapshot.definition.hand_back:
        if any(bundle.unreadable for bundle in snapshot.bundles.values()):
            return Wait(IssuerReason.HANDING_BACK, "`handBack` is off, and a bundle's CAs are not known")
        # A takeover inherits only what the bundles hold, so a CA that their owner has removed stays out.
        found = foreign_cas.all_unrecorded(snapshot, None)
        state = foreign_cas.recording(foreign_cas.as_once_inherited(state), found)
        message, gone = "`handBack` is off; taking over again", dict.fromkeys((HAND_BACK, HAND_BACK_SINCE))
        return store(snapshot, IssuerReason.CONFIG_CHANGED, message, state, notes=gone)
    return None


def proceed(goals: Goals, state: CaState, step_of: Callable[[Address], Step]) -> Step:
    pending = goals.last_pending
    for address in [pending.address] if pending else goals.snapshot.definition.addresses[1:]:
        if pending or not isinstance(step_of(address), Rest):
            return Wait(IssuerReason.HANDING_BACK, f"the hand-back waits for {address}")
    needed = tuple(filter(goals.snapshot.target_that_needs, state.retired))
    state = foreign_cas.as_once_inherited(replace(state, retired=needed, request=None))
    message = "all is handed back; turn the earlier manager on now"
    notes = _notes(goals.snapshot, DONE)
    return store(goals.snapshot, IssuerReason.HANDING_BACK, message, state, notes=notes)


def finish(goals: Goals, state: CaState) -> Step:
    """A Secret that was another's gets its values back."""
    signer, name = goals.snapshot.signer, goals.snapshot.definition.signer
    assert signer.item is not None
    if not signer.is_immutable and (found := as_found(state, name, signer.item)):
        return writing(IssuerReason.HANDING_BACK, "putting back what it held before", found)
    message = "all is handed back, and this Secret may be deleted"
    return Rest(IssuerReason.HANDED_BACK, message, warning=_warning(goals))


def _warning(goals: Goals) -> str:
    left = (present for present in goals.snapshot.targets.values() if present.has_a_last_leaf)
    if (present := next(left, None) or goals.without_a_way_back()) is None:
        return ""
    return (
        f"{present.address} has no copy to go back to, and keeps a CA and leaf of ours for a year; {_ROTATOR}"
    )


def _notes(snapshot: Snapshot, value: str) -> dict[str, str]:
    return {HAND_BACK: value, HAND_BACK_SINCE: rfc3339(snapshot.now)}


def _change(snapshot: Snapshot, *, begins: bool) -> ConfigChange:
    address = Address.of(snapshot.definition.signer)
    return ConfigChange(snapshot, address, digest("handBack", not begins), digest("handBack", begins))

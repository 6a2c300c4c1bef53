"""The signer's steps in a hand-back. It notes that one has begun, is called off, or is done."""

from collections.abc import Callable
from dataclasses import replace

from reloader.issuer.config.definitions import ObjectKey, Profile
from reloader.issuer.rules import foreign_cas
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.hand_back.goals import YEAR, HandBack, has_a_leaf_that_we_wrote
from reloader.issuer.rules.signer_writes import stage_a_ca, write_state
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Rest, Step, Wait, writing
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.records import digest
from reloader.issuer.stored.signer_secret import DONE, HAND_BACK, HAND_BACK_SINCE, RUNNING, restore_signer
from reloader.pki.info import rfc3339


def begin_or_end(goals: HandBack, state: CaState) -> Step | None:
    """Return None while the hand-back runs. It begins again if a target gets a leaf of ours after its end."""
    snapshot, signer = goals.snapshot, goals.snapshot.signer
    if not signer.hand_back or (signer.hand_back == DONE and goals.last_pending):
        changes = _annotations(snapshot, RUNNING) | _change(snapshot, begins=True).annotations(snapshot.now)
        message = f"handing back: {_last_leaf_warning(goals) or 'the earlier CAs join the trust stores'}"
        return write_state(snapshot, IssuerReason.HANDING_BACK, message, state, annotations=changes)
    if signer.hand_back != DONE:
        return None
    if signer.item and not signer.is_immutable and (restored := restore_signer(state, signer.item)):
        return writing(IssuerReason.HANDING_BACK, "putting back what it held before", restored)
    message = "all is handed back, and this Secret may be deleted"
    return Rest(IssuerReason.HANDED_BACK, message, warning=_last_leaf_warning(goals))


def stage_a_last_ca(goals: HandBack, state: CaState) -> Step | None:
    if state.staged or goals.has_a_last_ca or not goals.without_a_backup():
        return None
    profile = Profile(YEAR, YEAR, goals.snapshot.definition.profile.key)
    return stage_a_ca(
        goals.snapshot, IssuerReason.HANDING_BACK, "a last leaf needs a CA of a year", state, profile
    )


def wait_until_done(goals: HandBack, state: CaState, step_of: Callable[[ObjectKey], Step]) -> Step:
    snapshot = goals.snapshot
    unfinished = (each for each in snapshot.definition.addresses[1:] if not isinstance(step_of(each), Rest))
    if address := goals.last_pending.address if goals.last_pending else next(unfinished, None):
        return Wait(IssuerReason.HANDING_BACK, f"the hand-back waits for {address}")
    needed = tuple(filter(snapshot.target_that_needs, state.retired))
    state = foreign_cas.drop_inherited(replace(state, retired=needed, request=None))
    message, changes = "all is handed back; turn the earlier manager on now", _annotations(snapshot, DONE)
    return write_state(snapshot, IssuerReason.HANDING_BACK, message, state, annotations=changes)


def without_a_signer(snapshot: Snapshot) -> Rest | None:
    """If a hand-back has nothing left to do, a signer that is gone is not generated again."""
    unfinished = (
        has_a_leaf_that_we_wrote(target) or target.switching or target.switched or target.unreadable
        for target in snapshot.targets.values()
    )
    if not snapshot.definition.hand_back or any(unfinished):
        return None
    return Rest(IssuerReason.HANDED_BACK, "all is handed back, and nothing in this Secret is ours")


def contested(snapshot: Snapshot) -> Wait | None:
    """A replica that still has the config from before the hand-back does not call it off at once."""
    return _change(snapshot, begins=False).contested("it is being handed back") if _is_off(snapshot) else None


def call_off(snapshot: Snapshot, state: CaState) -> Step | None:
    if not _is_off(snapshot):
        return None
    if any(bundle.unreadable for bundle in snapshot.bundles.values()):
        return Wait(IssuerReason.HANDING_BACK, "`handBack` is off, and a bundle's CAs are not known")
    # A takeover inherits only what the bundles hold, so a CA that their owner has removed stays out.
    state = foreign_cas.inherit(foreign_cas.drop_inherited(state), foreign_cas.all_unrecorded(snapshot, None))
    message, changes = "`handBack` is off; taking over again", dict.fromkeys((HAND_BACK, HAND_BACK_SINCE))
    return write_state(snapshot, IssuerReason.CONFIG_CHANGED, message, state, annotations=changes)


def _is_off(snapshot: Snapshot) -> bool:
    """Whether the signer notes a hand-back that our config does not ask for."""
    return bool(snapshot.signer.hand_back) and not snapshot.definition.hand_back


def _last_leaf_warning(goals: HandBack) -> str:
    left = (target for target in goals.snapshot.targets.values() if target.has_a_last_leaf)
    if (target := next(left, None) or goals.without_a_backup()) is None:
        return ""
    return (
        f"{target.address} has no backup to go back to, and keeps a CA and leaf of ours for a year; "
        "a rotator will replace those at once, and calls will fail until its replicas have followed"
    )


def _annotations(snapshot: Snapshot, value: str) -> dict[str, str]:
    return {HAND_BACK: value, HAND_BACK_SINCE: rfc3339(snapshot.now)}


def _change(snapshot: Snapshot, *, begins: bool) -> ConfigChange:
    address = ObjectKey.of(snapshot.definition.signer)
    return ConfigChange(snapshot, address, digest("handBack", not begins), digest("handBack", begins))

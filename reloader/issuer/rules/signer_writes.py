"""The changes to the signer's state, and the writes that store them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules import drop, foreign_cas
from reloader.issuer.rules.schedule import CLOCK_SKEW
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Write, immutable
from reloader.issuer.stored.annotations import Changes, amended_secret, cert_config
from reloader.issuer.stored.backups import Values
from reloader.issuer.stored.ca_names import ca_name
from reloader.issuer.stored.ca_state import Cas, CaState, ManagedCa
from reloader.issuer.stored.signer_secret import write_signer
from reloader.kube.resources import Object
from reloader.pki.issue import new_ca, subject_name
from reloader.pki.keys import PrivateKey


def write_state(
    snapshot: Snapshot,
    reason: Reason | IssuerReason,
    message: str,
    state: CaState | Callable[[ManagedCa], CaState],
    *,
    profile: Profile | None = None,
    annotations: Changes | None = None,
    backups: Values | None = None,
) -> Write | Blocked:
    """Store `state`. If that is a function, it is given a new CA, with `profile` or else the config's."""
    signer, name = snapshot.signer, snapshot.definition.signer
    ca_profile = profile or snapshot.definition.profile
    if signer.is_immutable and state != signer.content:
        return immutable("name another Secret, or sign with its CA by `external: true`")

    def build(key: PrivateKey | None, now: datetime) -> Object:
        if isinstance(state, CaState):
            after = state
        else:
            assert key is not None
            pair = new_ca(subject_name(ca_name(name, now)), key, ca_profile.lifetime, now, snapshot.lead)
            after = state(ManagedCa(pair, cert_config(ca_profile), ca_profile.key))
        secret = write_signer(pruned(snapshot, after), name, signer.item)
        return amended_secret(secret, backups or {}, annotations=annotations)

    if isinstance(state, CaState):
        rotates = isinstance(signer.content, CaState) and state.current != signer.content.current
        return Write(reason, message, build=build, rotates=rotates, is_progress=True)
    return Write(reason, message, build=build, new_key=ca_profile.key, rotates=True, is_progress=True)


def stage_a_ca(
    snapshot: Snapshot,
    reason: Reason | IssuerReason,
    why: str,
    state: CaState,
    profile: Profile | None = None,
    annotations: Changes | None = None,
) -> Write | Blocked:
    """Store `state` with a new CA, to which the targets will then switch."""
    message, after = f"{why}; staging a CA", partial(_with_staged, replace(state, request=None))
    step = write_state(snapshot, reason, message, after, profile=profile, annotations=annotations)
    return replace(step, rotates=False) if isinstance(step, Write) else step


def pruned(snapshot: Snapshot, state: CaState) -> CaState:
    """Drop the CAs that have expired or are too many. The current CA stays until it has a successor."""

    def unexpired(cas: Cas) -> Cas:
        return tuple(ca for ca in cas if not snapshot.has_expired(ca))

    if state.staged and snapshot.has_expired(state.staged.certificate):
        state = _with_staged(state, None)
    inherited = {place: left for place, cas in state.inherited.items() if (left := unexpired(cas))}
    until = state.inherited_until
    if until is None or until > snapshot.now + drop.ROLLBACK + CLOCK_SKEW:
        until = snapshot.now + drop.rollback_time(snapshot)
    state = replace(
        state,
        retired=unexpired(state.retired),
        inherited=inherited,
        inherited_until=until if inherited else None,
        once_inherited=tuple(filter(snapshot.is_live, state.once_inherited)),
        distrusted=state.distrusted | snapshot.distrusted,
    )
    return foreign_cas.limit_latecomers(snapshot, state)


def promoted(state: CaState, ca: ManagedCa) -> CaState:
    """Make the staged CA, or a new one, the current CA."""
    return replace(_retiring(state, state.current), current=ca, staged=None)


def _with_staged(state: CaState, ca: ManagedCa | None) -> CaState:
    return replace(_retiring(state, state.staged) if state.staged else state, staged=ca)


def _retiring(state: CaState, ca: ManagedCa) -> CaState:
    """Outside a distrust, this is the only place where a CA's key is dropped."""
    return replace(state, retired=(*state.retired, ca.certificate), adopted=state.adopted.saving(ca.pair))

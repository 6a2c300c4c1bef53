"""The changes of the signer's state, and the write that stores one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules import drop, foreign_cas
from reloader.issuer.rules.schedule import CLOCK_SKEW
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Write, immutable
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, ManagedCa
from reloader.issuer.stored.signer_secret import write_signer
from reloader.kube.resources import Object
from reloader.pki.issue import new_ca, subject_name
from reloader.pki.keys import PrivateKey


def store(
    snapshot: Snapshot,
    reason: Reason | IssuerReason,
    message: str,
    state: CaState | Callable[[ManagedCa], CaState],
    *,
    is_staging: bool = False,
    profile: Profile | None = None,
    notes: Mapping[str, str | None] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Write | Blocked:
    """A write of this state. A function in its place is given a new CA, made to `profile` or the config's.

    `notes` and `files` are changes to the annotations and values that are no part of the state.
    """
    signer, name, made_to = (
        snapshot.signer,
        snapshot.definition.signer,
        profile or snapshot.definition.profile,
    )
    if signer.is_immutable and state != signer.content:
        return immutable("name another Secret, or sign with its CA by `external: true`")

    def build(key: PrivateKey | None, now: datetime) -> Object:
        if isinstance(state, CaState):
            after = state
        else:
            assert key is not None
            subject = subject_name(custody.ca_name(name, int(now.timestamp())))
            pair = new_ca(subject, key, made_to.lifetime, now, snapshot.lead)
            after = state(ManagedCa(pair, annotations.cert_config(made_to), made_to.key))
        secret = write_signer(up_to_date(snapshot, after), name, signer.item)
        return annotations.amended_secret(secret, name, labels={}, annotations=notes or {}, files=files or {})

    before = signer.content if isinstance(signer.content, CaState) else None
    if isinstance(state, CaState):
        rotates = before is not None and state.current != before.current
        return Write(reason, message, build=build, rotates=rotates, is_progress=True)
    return Write(reason, message, build=build, new_key=made_to.key, rotates=not is_staging, is_progress=True)


def stage(
    snapshot: Snapshot,
    reason: Reason | IssuerReason,
    why: str,
    state: CaState,
    profile: Profile | None = None,
    notes: Mapping[str, str] | None = None,
) -> Write | Blocked:
    """A write of this state with a new CA, which the targets will switch to."""
    staged = partial(_staging, replace(state, request=None))
    return store(
        snapshot, reason, f"{why}; staging a CA", staged, is_staging=True, profile=profile, notes=notes
    )


def up_to_date(snapshot: Snapshot, state: CaState) -> CaState:
    """Without the CAs that have expired or are too many. An expired current CA stays for its successor."""
    if state.staged and snapshot.has_expired(state.staged.certificate):
        state = _staging(state, None)
    live = {
        place: tuple(ca for ca in cas if not snapshot.has_expired(ca))
        for place, cas in state.inherited.items()
    }
    inherited, until = {place: cas for place, cas in live.items() if cas}, state.inherited_until
    if until is None or until > snapshot.now + drop.ROLLBACK + CLOCK_SKEW:
        until = snapshot.now + drop.rollback_time(snapshot)
    state = replace(
        state,
        retired=tuple(ca for ca in state.retired if not snapshot.has_expired(ca)),
        inherited=inherited,
        inherited_until=until if inherited else None,
        once_inherited=tuple(filter(snapshot.is_live, state.once_inherited)),
        distrusted=state.distrusted | snapshot.distrusted,
    )
    return foreign_cas.bounded(snapshot, state)


def _staging(state: CaState, ca: ManagedCa | None) -> CaState:
    return replace(_retiring(state, state.staged) if state.staged else state, staged=ca)


def signing(state: CaState, ca: ManagedCa) -> CaState:
    """With the staged CA, or a new one, in the current one's place."""
    return replace(_retiring(state, state.current), current=ca, staged=None)


def _retiring(state: CaState, ca: ManagedCa) -> CaState:
    """The one place where a key is dropped, short of a distrust."""
    return replace(state, retired=(*state.retired, ca.certificate), adopted=state.adopted.keeping(ca.pair))

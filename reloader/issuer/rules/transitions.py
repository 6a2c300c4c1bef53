"""What the signer's checks are given, and the changes of state that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from typing import Self

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write, blocked
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, Certificates, ForeignCas, ManagedCa
from reloader.issuer.stored.signer_secret import write_signer
from reloader.kube.resources import Object
from reloader.pki.go.certificate import parse
from reloader.pki.issue import new_ca, subject_name
from reloader.pki.keys import PrivateKey


class NewCa(Enum):
    STAGED = auto()
    SIGNS_AT_ONCE = auto()


@dataclass(frozen=True)
class SignerCase:
    snapshot: Snapshot
    #: What is stored, less the CAs that have lapsed.
    state: CaState
    now: datetime
    #: The copies that the first write to the Secret makes.
    copies: Mapping[str, bytes] = field(default_factory=dict)
    #: What a new CA is made to, in place of the config.
    other_profile: Profile | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, stored: CaState, now: datetime) -> Self:
        return cls(
            snapshot, pruned(replace(stored, distrusted=stored.distrusted | snapshot.distrusted), now), now
        )

    @property
    def profile(self) -> Profile:
        return self.other_profile or self.snapshot.definition.profile

    def store(
        self,
        reason: Reason | IssuerReason,
        message: str,
        state: CaState,
        new: NewCa | None = None,
        *,
        notes: Mapping[str, str | None] | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> Step:
        """A write of this state, with a new CA added to it if one is asked for.

        `notes` and `files` are changes to the annotations and values that are no part of the state.
        """
        signer, name = self.snapshot.signer, self.snapshot.definition.signer
        if signer.is_immutable and (new or state != signer.content):
            return blocked("it is immutable", "name another Secret, or sign with its CA by `external: true`")

        def build(key: PrivateKey | None, now: datetime) -> Object:
            after = state
            if key:
                after = replace(after, staged=self._make_ca(key, now), sightings={})
            if new is NewCa.SIGNS_AT_ONCE:
                after = promoted(after, self.profile, now)
            secret, more = write_signer(after, name, signer.item), {**self.copies, **(files or {})}
            return annotations.amended_secret(secret, name, labels={}, annotations=notes or {}, files=more)

        is_promotion = state.current not in (None, self.state.current)
        rotates = new is NewCa.SIGNS_AT_ONCE or (is_promotion and reason is not IssuerReason.ADOPTED)
        write = Write(build, self.profile.key if new else None, rotates=rotates)
        return Step(reason, message, write, has_our_config=new is not None)

    def _make_ca(self, key: PrivateKey, now: datetime) -> ManagedCa:
        subject = subject_name(custody.ca_name(self.snapshot.definition.signer, int(now.timestamp())))
        pair = new_ca(subject, key, self.profile.lifetime, now)
        return ManagedCa(pair, annotations.cert_config(self.profile), self.profile.key)


def promoted(state: CaState, profile: Profile, now: datetime) -> CaState:
    until = state.inherited_until or now + profile.lifetime
    return replace(
        _retiring(state, state.current, now),
        current=state.staged,
        staged=None,
        sightings={},
        inherited_until=until if state.inherited else None,
    )


def unstaged(state: CaState, now: datetime) -> CaState:
    return replace(_retiring(state, state.staged, now), staged=None, sightings={})


def pruned(state: CaState, now: datetime) -> CaState:
    """Drop the CAs that have expired. An expired current CA stays until it has a successor."""
    if state.staged and now >= state.staged.certificate.not_valid_after_utc:
        state = unstaged(state, now)
    live = {place: tuple(ca for ca in cas if now < ca.not_after) for place, cas in state.inherited.items()}
    if not (inherited := without(live, ())):
        state = replace(state, inherited_until=None, inherited_since=None)
    return replace(state, retired=_unexpired(state.retired, now), inherited=inherited)


def without(found: Mapping[str, ForeignCas], ours: Certificates) -> dict[str, ForeignCas]:
    """The places that have a CA other than `ours`."""
    others = {place: tuple(ca for ca in cas if ca not in map(parse, ours)) for place, cas in found.items()}
    return {place: cas for place, cas in others.items() if cas}


def _retiring(state: CaState, ca: ManagedCa | None, now: datetime) -> CaState:
    """The one place where a key is dropped, short of a distrust."""
    if ca is None:
        return state
    retired = _unexpired((*state.retired, ca.certificate), now)
    return replace(state, retired=retired, adopted=state.adopted.keeping(ca.pair))


def _unexpired(cas: Certificates, now: datetime) -> Certificates:
    return tuple(ca for ca in cas if now < ca.not_valid_after_utc)

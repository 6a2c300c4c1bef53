"""What the signer's decisions rest on and say, and the changes of state that they share. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.issuer.config.definitions import Definition
from reloader.issuer.decide.decision import Decision
from reloader.issuer.decide.inherit import to_inherit
from reloader.issuer.decide.observed import BundleObject, TargetObject
from reloader.issuer.stored.ca_state import CaState, Certificates, ForeignCas, ManagedCa, UnmanagedSecret
from reloader.kube.resources import Object
from reloader.pki.go.certificate import parse


@dataclass(frozen=True, kw_only=True)
class Facts:
    definition: Definition
    settle: timedelta
    secret: Object | None
    #: What `read_signer` makes of the Secret.
    stored: CaState | UnmanagedSecret
    bundles: Sequence[BundleObject]
    targets: Collection[TargetObject] = ()
    #: What this process has seen distrusted. It outlasts a Secret that is deleted or restored.
    distrusted: frozenset[str] = frozenset()
    #: Whether to put up with a CA that was made under another config.
    tolerate_other_config: bool = False
    #: Since when this process has been at work on the staged CA.
    staged_since: datetime | None = None

    def to_inherit(self, signer: CaState, now: datetime) -> dict[str, ForeignCas]:
        name = self.definition.signer
        found = {str(each): to_inherit(each, name, signer, self.targets, now) for each in self.bundles}
        return without(found, ())


@dataclass(frozen=True)
class SignerDecision(Decision):
    #: The state to store. If the decision issues, `carry_out` adds the new CA to it.
    signer: CaState | None = None
    #: Whether that CA signs at once, instead of being staged.
    at_once: bool = False


def promoted(signer: CaState, definition: Definition, now: datetime) -> CaState:
    until = signer.inherited_until or now + definition.profile.lifetime
    return replace(
        _retiring(signer, signer.current, now),
        current=signer.staged,
        staged=None,
        sightings={},
        inherited_until=until if signer.inherited else None,
    )


def unstaged(signer: CaState, now: datetime) -> CaState:
    return replace(_retiring(signer, signer.staged, now), staged=None, sightings={})


def pruned(signer: CaState, now: datetime) -> CaState:
    """Drop the CAs that have lapsed. An expired current CA stays until it has a successor."""
    if signer.staged and now >= signer.staged.certificate.not_valid_after_utc:
        signer = unstaged(signer, now)
    is_over = signer.inherited_until is not None and now >= signer.inherited_until
    live = {place: tuple(ca for ca in cas if now < ca.not_after) for place, cas in signer.inherited.items()}
    inherited = without(live, ())
    if is_over or not inherited:
        inherited, signer = {}, replace(signer, inherited_until=None)
    return replace(signer, retired=_unexpired(signer.retired, now), inherited=inherited)


def without(found: Mapping[str, ForeignCas], ours: Certificates) -> dict[str, ForeignCas]:
    """The places that have a CA other than `ours`."""
    others = {place: tuple(ca for ca in cas if ca not in map(parse, ours)) for place, cas in found.items()}
    return {place: cas for place, cas in others.items() if cas}


def _retiring(signer: CaState, ca: ManagedCa | None, now: datetime) -> CaState:
    """The one place where a key is dropped, short of a distrust."""
    if ca is None:
        return signer
    retired = _unexpired((*signer.retired, ca.certificate), now)
    return replace(signer, retired=retired, adopted=signer.adopted.keeping(ca.pair))


def _unexpired(cas: Certificates, now: datetime) -> Certificates:
    return tuple(ca for ca in cas if now < ca.not_valid_after_utc)

"""The CAs of one signer."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.stored import custody
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed
from reloader.pki.pair import Pair

Cas = tuple[Parsed, ...]


class RotationRequest(StrEnum):
    ORDERLY = auto()
    DISTRUST = auto()


@dataclass(frozen=True)
class ManagedCa:
    """A CA with its key, and the config that it was made or adopted under."""

    pair: Pair
    cert_config: str
    key_type: str

    @property
    def certificate(self) -> Parsed:
        return self.pair.parsed[0]


@dataclass(frozen=True, kw_only=True)
class Records:
    """What a signer Secret keeps, whatever becomes of its own CAs."""

    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None
    adopted: custody.Adopted = field(default_factory=custody.Adopted)
    #: The inherited CAs that have been dropped. A hand-back may return to them.
    once_inherited: Cas = ()
    #: The tags of the others' CAs that came on record after a takeover. Their number is bounded.
    latecomers: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class CaState(Records):
    current: ManagedCa
    #: The CA that the targets are switching to. It becomes the current one once they all have.
    staged: ManagedCa | None = None
    retired: Cas = ()
    #: The CAs that were found in each bundle, and stay in that one alone.
    inherited: Mapping[str, Cas] = field(default_factory=dict)
    #: They are not dropped before this.
    inherited_until: datetime | None = None
    #: Whether the Secret is the user's. Then it holds a current CA, and none of the rest is stored.
    is_external: bool = False
    #: The other certificates in the Secret, among which are an intermediate's issuers. Only read.
    beside: Cas = field(default=(), compare=False)

    @property
    def newest(self) -> ManagedCa:
        return self.staged or self.current

    @cached_property
    def own(self) -> Cas:
        return (*(each.certificate for each in (self.current, self.staged) if each), *self.retired)

    @cached_property
    def own_with_roots(self) -> frozenset[Parsed]:
        return frozenset(each for ca in self.own for each in self.path_up(ca))

    @cached_property
    def foreign(self) -> Cas:
        return tuple(dict.fromkeys(ca for each in self.inherited.values() for ca in each))

    @cached_property
    def on_record(self) -> Cas:
        """Only these of others' may join a bundle: a target's writer must not choose what is trusted."""
        return tuple(dict.fromkeys((*self.foreign, *self.once_inherited, *self.adopted.cas)))

    @cached_property
    def fingerprints(self) -> frozenset[str]:
        return frozenset(map(fingerprint, (*self.own, *self.foreign)))

    @property
    def whole_bundle(self) -> bytes:
        """Our own CAs, and those inherited in any place."""
        return as_bundle((*self.own, *self.foreign))

    def path_up(self, ca: Parsed) -> list[Parsed]:
        """The CA, and those above it."""
        path = [ca]
        for child in path:
            if not child.is_self_issued:
                path += [each for each in self.beside if each not in path and child.is_issued_by(each)]
        return path


@dataclass(frozen=True, kw_only=True)
class UnmanagedSecret:
    """What is of use in a signer Secret that is absent, damaged, or another tool's."""

    reason: Reason
    message: str
    records: Records = Records()
    pair: Pair | None = None
    cert_config: str | None = None
    #: The fingerprints that its `state.json` gives for the current and the staged CA.
    described: frozenset[str] = frozenset()

    @property
    def distrusted(self) -> frozenset[str]:
        return self.records.distrusted


def state_with(records: Records, current: ManagedCa) -> CaState:
    """A signer with these records, and no other CA."""
    return CaState(
        current=current,
        distrusted=records.distrusted,
        request=records.request,
        adopted=records.adopted,
        once_inherited=records.once_inherited,
        latecomers=records.latecomers,
    )


def fingerprint(certificate: Parsed) -> str:
    return hashlib.sha256(certificate.der).hexdigest()


def as_bundle(certificates: Iterable[Parsed]) -> bytes:
    """In library-go's order."""
    return pem.write_certificates(sorted({ca.der for ca in certificates}))

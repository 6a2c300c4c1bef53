"""The CAs of one signer, which are all the state that the issuer has."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from functools import cached_property

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.stored import custody
from reloader.pki import pem
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.pair import Pair, issued_by

Certificates = tuple[x509.Certificate, ...]
#: Others' CAs are kept byte for byte, whether or not cryptography could read them.
ForeignCas = tuple[Parsed, ...]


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
    def certificate(self) -> x509.Certificate:
        return self.pair.leaf


@dataclass(frozen=True)
class BundleSighting:
    """Since when one version of an object has held the staged CA."""

    version: str
    since: datetime


@dataclass(frozen=True, kw_only=True)
class CaState:
    """It has a current CA, a staged one, or both. Only the current one signs."""

    current: ManagedCa | None = None
    staged: ManagedCa | None = None
    retired: Certificates = ()
    #: The CAs that were found in each bundle, and stay in that one alone.
    inherited: Mapping[str, ForeignCas] = field(default_factory=dict)
    #: When the inherited CAs are dropped. None until a CA of ours signs, since their leaves are still served.
    inherited_until: datetime | None = None
    #: When that time began to run. It is stored only once a replica has had the time extended.
    inherited_since: datetime | None = None
    #: The inherited CAs that have been dropped. Only these and `inherited` may return in a hand-back.
    once_inherited: ForeignCas = ()
    sightings: Mapping[str, BundleSighting] = field(default_factory=dict)
    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None
    adopted: custody.Adopted = field(default_factory=custody.Adopted)
    #: Whether the Secret is the user's. Then it holds a current CA, and none of the rest is stored.
    is_external: bool = False
    #: The other certificates in the Secret, among which are an intermediate's issuers. Only read.
    beside: ForeignCas = field(default=(), compare=False)

    @property
    def stored_ca(self) -> ManagedCa:
        """The CA in `tls.crt`."""
        ca = self.current or self.staged
        assert ca is not None
        return ca

    @property
    def own(self) -> Certificates:
        return (*(each.certificate for each in (self.current, self.staged) if each), *self.retired)

    @property
    def foreign(self) -> ForeignCas:
        return tuple(dict.fromkeys(ca for each in self.inherited.values() for ca in each))

    @cached_property
    def fingerprints(self) -> frozenset[str]:
        return frozenset([*map(fingerprint, self.own), *map(fingerprint, self.foreign)])

    @cached_property
    def own_bundle(self) -> bytes:
        return as_bundle(self.own)

    @property
    def whole_bundle(self) -> bytes:
        """Our own CAs, and those inherited in any place."""
        return as_bundle((*self.own, *self.foreign))

    @cached_property
    def target_bundle(self) -> bytes:
        """A target's `ca.crt`. The signing CA is first, since some programs read no further."""
        signing = parse(self.stored_ca.certificate)
        rest = {each for ca in self.own for each in self._path_up(ca)} - {signing}
        return pem.write_certificates([signing]) + as_bundle(rest)

    @cached_property
    def intermediates(self) -> ForeignCas:
        """What a server must send after its leaf, for a client that trusts only the root."""
        return tuple(ca for ca in self._path_up(self.stored_ca.certificate) if not ca.is_self_issued)

    def _path_up(self, ca: x509.Certificate) -> list[Parsed]:
        path = [parse(ca)]
        for child in path:
            if not child.is_self_issued:
                path += [each for each in self.beside if each not in path and issued_by(child, each)]
        return path

    def bundle_for(self, place: str, more: ForeignCas = ()) -> bytes:
        """It does not depend on the time, so replicas whose clocks differ still agree."""
        others = (*self.inherited.get(place, ()), *more)
        return as_bundle((*self.own, *others)) if others else self.own_bundle


@dataclass(frozen=True, kw_only=True)
class UnmanagedSecret:
    """What is of use in a signer Secret that is absent, damaged, or another tool's."""

    reason: Reason
    message: str
    pair: Pair | None = None
    cert_config: str | None = None
    #: The fingerprints that its `state.json` gives for the current and the staged CA.
    described: frozenset[str] = frozenset()
    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None


def fingerprint(certificate: AnyCertificate) -> str:
    return hashlib.sha256(parse(certificate).der).hexdigest()


def as_bundle(certificates: Iterable[AnyCertificate]) -> bytes:
    """In library-go's order."""
    return pem.write_certificates(sorted({parse(ca).der for ca in certificates}))

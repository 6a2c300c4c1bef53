"""The CAs of one signer.

Our own CAs are *staged*, then *current*, then *retired*. Any other CA is *foreign*: it is *inherited* if it
was found in a bundle, and *adopted* if it was found with its key in the signer Secret.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.pem_values import appended, key_for, readable_certificates, readable_keys
from reloader.pki import pem
from reloader.pki.certificate import Certificate
from reloader.pki.pair import CERT, KEY, Pair, is_key_of

Cas = tuple[Certificate, ...]


class RotationRequest(StrEnum):
    ORDERLY = auto()
    DISTRUST = auto()


@dataclass(frozen=True)
class ManagedCa:
    """A CA with its key, and the config that was in force when it was generated or adopted."""

    pair: Pair
    cert_config: str
    key_type: str

    @property
    def certificate(self) -> Certificate:
        return self.pair.leaf


@dataclass(frozen=True, repr=False)
class Adopted:
    """The backups of the adopted CAs and their keys, byte for byte, one after another."""

    certs: bytes = b""
    keys: bytes = b""

    def adding(self, cert: bytes, key: bytes) -> "Adopted":
        return Adopted(appended(self.certs, cert), appended(self.keys, key))

    def saving(self, ca: Pair) -> "Adopted":
        """Back up a CA whose key is about to be dropped, unless it was generated or has a backup."""
        if is_generated(ca.leaf) or key_for(ca.leaf, self.keys):
            return self
        return self.adding(ca.cert_pem, ca.key_pem)

    @cached_property
    def cas(self) -> list[Certificate]:
        """The certificates whose keys are here. The others are their issuers."""
        keys = readable_keys(self.keys)
        return [ca for ca in readable_certificates(self.certs) if any(is_key_of(ca, key) for key in keys)]

    @property
    def latest(self) -> dict[str, bytes]:
        """The files of the CA that was adopted last. If there is only one, they are exactly as found."""
        if len(self.cas) > 1 and (key := key_for(self.cas[-1], self.keys)):
            return {CERT: pem.write_certificates(self.cas[-1:]), KEY: pem.write_key(key)}
        return {CERT: self.certs, KEY: self.keys} if self.cas else {}


@dataclass(frozen=True, kw_only=True)
class History:
    """These parts of a signer Secret can be read, and are kept, even if its own CAs are damaged."""

    #: The fingerprints of the distrusted CAs.
    distrusted: frozenset[str] = frozenset()
    request: RotationRequest | None = None
    adopted: Adopted = field(default_factory=Adopted)
    #: The inherited CAs that have been dropped. A hand-back may return to them.
    once_inherited: Cas = ()
    #: The tags of the foreign CAs that were recorded after the takeover. Their number is bounded.
    latecomers: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class CaState(History):
    current: ManagedCa
    #: The CA that the targets are switching to. It becomes the current one once they all have.
    staged: ManagedCa | None = None
    retired: Cas = ()
    #: The foreign CAs that were found in each bundle. They stay in that bundle alone.
    inherited: Mapping[str, Cas] = field(default_factory=dict)
    #: No inherited CA is dropped before this time.
    inherited_until: datetime | None = None
    #: Whether the Secret is the user's. Then it holds a current CA, and none of the rest is stored.
    is_external: bool = False
    #: The other certificates in the Secret, which include an intermediate's issuers. They are only read.
    issuers: Cas = field(default=(), compare=False)

    @property
    def newest(self) -> ManagedCa:
        return self.staged or self.current

    @cached_property
    def own(self) -> Cas:
        return (*(each.certificate for each in (self.current, self.staged) if each), *self.retired)

    @cached_property
    def own_with_roots(self) -> frozenset[Certificate]:
        return frozenset(each for ca in self.own for each in self.path_to_root(ca))

    @cached_property
    def all_inherited(self) -> Cas:
        return tuple(dict.fromkeys(ca for each in self.inherited.values() for ca in each))

    @cached_property
    def recorded_foreign(self) -> Cas:
        """No other foreign CA may join a bundle, so a target's writer cannot choose what is trusted."""
        return tuple(dict.fromkeys((*self.all_inherited, *self.once_inherited, *self.adopted.cas)))

    @cached_property
    def trusted(self) -> dict[str, Certificate]:
        """The CAs that belong in any of the bundles, by their fingerprints."""
        return {fingerprint(ca): ca for ca in (*self.own, *self.all_inherited)}

    def path_to_root(self, ca: Certificate) -> list[Certificate]:
        path = [ca]
        for child in path:
            if not child.is_self_issued:
                path += [each for each in self.issuers if each not in path and child.is_issued_by(each)]
        return path


@dataclass(frozen=True, kw_only=True)
class UnmanagedSecret:
    """A signer Secret that is absent, damaged, or another tool's, with whatever can be used of it."""

    reason: Reason
    message: str
    history: History = History()
    pair: Pair | None = None
    cert_config: str | None = None
    #: The fingerprints that its `state.json` gives for the current and the staged CA.
    listed: frozenset[str] = frozenset()


def fingerprint(certificate: Certificate) -> str:
    return hashlib.sha256(certificate.der).hexdigest()


def as_bundle(certificates: Iterable[Certificate]) -> bytes:
    """Write the certificates as PEM, sorted as library-go sorts them."""
    return pem.write_certificates(sorted(set(certificates), key=lambda ca: ca.der))

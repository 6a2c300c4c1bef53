"""Bundles and targets as they were last read. Each version is parsed once, for all decisions. Pure."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from reloader.issuer.config.definitions import Place, Target
from reloader.issuer.stored import custody
from reloader.issuer.stored.ca_state import ForeignCas
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, secret_data
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.go.pool import certificates_in


@dataclass(frozen=True)
class Slot:
    """One caBundle in an object, or the key of a ConfigMap or Secret."""

    #: The name that the API server verifies with it. Empty for a key.
    host: str
    value: bytes
    cas: ForeignCas


@dataclass(frozen=True)
class BundleObject:
    """A ConfigMap or Secret with a bundle, or an object with caBundles."""

    place: Place
    item: Object | None = None
    #: Why it cannot be read, if it cannot.
    unreadable: str = ""
    #: Why writes to it keep failing, or being undone, if they do.
    unwritable: str = ""
    #: When this process first read it.
    watched_since: datetime | None = None
    #: Since when this process has seen each CA in all its slots, without a break.
    held_since: Mapping[Parsed, datetime] = field(default_factory=dict)
    #: The CAs that this process has ever seen in it, each with its slot's host.
    once_held: frozenset[tuple[str, Parsed]] = frozenset()

    def seeing(self, item: Object | None, now: datetime) -> "BundleObject":
        """What is known after a read of the next version."""
        read = BundleObject(self.place, item)
        is_same = read._uid == self._uid
        since, earlier = (self.held_since, self.once_held) if is_same else ({}, frozenset())
        return replace(
            read,
            watched_since=min(self.watched_since or now, now),
            held_since={ca: min(since.get(ca, now), now) for ca in read.cas if read.holds(ca)},
            once_held=frozenset((host, ca) for host, ca in earlier if now < ca.not_after)
            | {(slot.host, ca) for slot in read.slots for ca in slot.cas},
        )

    @cached_property
    def slots(self) -> list[Slot]:
        """Empty for an object that does not exist or calls no server. An absent bundle counts as blank."""
        if isinstance(self.place, Reference):
            entries = self.place.entries(self.item) if self.item else []
            found = [(entry.host, entry.ca_bundle) for entry in entries]
        elif self.place.resource is SECRETS:
            found = [("", secret_data(self.item or {}).get(self.place.key, b""))]
        else:
            found = [("", ((self.item or {}).get("data") or {}).get(self.place.key, "").encode())]
        parsed = {value: certificates_in(value) for value in {value for _, value in found}}
        return [Slot(host, value, parsed[value]) for host, value in found]

    @property
    def values(self) -> list[bytes]:
        return [slot.value for slot in self.slots]

    @cached_property
    def cas(self) -> ForeignCas:
        return tuple(dict.fromkeys(ca for slot in self.slots for ca in slot.cas))

    @property
    def fault(self) -> str:
        return self.unreadable or self.unwritable

    @property
    def version(self) -> str:
        """Changes with its CAs, and not with the rest of the object."""
        return f"{self._uid}/{hashlib.sha256(b''.join(sorted(set(self.values)))).hexdigest()[:16]}"

    def is_at(self, version: str) -> bool:
        """Older replicas record the whole object's version. Refusing that would start a fight."""
        metadata = self.item["metadata"] if self.item else {}
        whole = f"{self._uid}/{metadata.get('generation') or metadata.get('resourceVersion')}"
        return version in (self.version, whole)

    def holds(self, ca: AnyCertificate) -> bool:
        return not self.unreadable and all(parse(ca) in slot.cas for slot in self.slots)

    def regained(self, ca: AnyCertificate) -> datetime | None:
        """When the CA arrived, if this process saw the bundle without it."""
        since = self.held_since.get(parse(ca))
        return since if since != self.watched_since else None

    def unexpired(self, now: datetime) -> ForeignCas:
        return tuple(ca for ca in self.cas if now < ca.not_after)

    @property
    def _uid(self) -> object:
        return self.item["metadata"].get("uid") if self.item else None

    def __str__(self) -> str:
        return str(self.place)


@dataclass(frozen=True)
class TargetObject:
    """A target Secret. Its leaf may be in service even if its key is damaged, so the key is not looked at."""

    target: Target
    item: Object | None = None

    @cached_property
    def chain(self) -> list[Parsed]:
        return self._certificates(self.target.keys.cert)

    @cached_property
    def leaf(self) -> Parsed | None:
        return next((each for each in self.chain if not is_only_a_ca(each)), None)

    @cached_property
    def anchor(self) -> Parsed | None:
        """What a caBundle needs to trust the leaf: its CA if the Secret has that, or else the leaf itself."""
        if (leaf := self.leaf) is None:
            return None
        return next(filter(leaf.is_issued_by, self.chain + self._certificates(self.target.keys.ca)), leaf)

    def needs(self, ca: Parsed, now: datetime) -> bool:
        """Whether it has a leaf that has not expired, and leads up to this CA."""
        if self.leaf is None or now >= self.leaf.not_after:
            return False
        return any(each == ca or each.is_issued_by(ca) for each in self.chain)

    def _certificates(self, key: str | None) -> list[Parsed]:
        return custody.certificates_in(secret_data(self.item or {}).get(key or "", b""))


def is_only_a_ca(certificate: Parsed) -> bool:
    """OpenSSL marks a server's self-signed certificate CA:TRUE too, but that one has names."""
    return certificate.extensions.is_ca and not certificate.extensions.names

"""The signer, bundles and targets as they were last read. Each version is parsed once, for all rules."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.issuer.config.definitions import Definition, Place, Target
from reloader.issuer.stored import annotations, copies, custody
from reloader.issuer.stored.ca_state import CaState, ForeignCas, UnmanagedSecret, fingerprint
from reloader.issuer.stored.hand_back import Progress
from reloader.issuer.stored.signer_secret import read_signer
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import SECRETS, Object, secret_data
from reloader.pki.go.certificate import AnyCertificate, Parsed, parse
from reloader.pki.go.pool import certificates_in
from reloader.pki.pair import Pair, is_key_of, read_pair


@dataclass(frozen=True, kw_only=True)
class ClusterObject:
    #: None if it does not exist.
    item: Object | None = None
    #: Why it cannot be read, if it cannot.
    unreadable: Fault | None = None
    #: Why writes to it keep failing, or being refused or undone, if they do.
    unwritable: Fault | None = None

    @property
    def fault(self) -> Fault | None:
        return self.unreadable or self.unwritable

    @property
    def version(self) -> str:
        """Changes whenever what we write in it does."""
        return str(self.item["metadata"].get("resourceVersion")) if self.item else ""

    @property
    def is_immutable(self) -> bool:
        return bool(self.item and self.item.get("immutable"))

    @cached_property
    def data(self) -> dict[str, bytes]:
        """All its values, copies too."""
        return secret_data(self.item or {})


@dataclass(frozen=True, kw_only=True)
class SignerObject(ClusterObject):
    #: A fault is for a Secret that must not be overwritten.
    content: CaState | UnmanagedSecret | Fault

    @classmethod
    def of(cls, item: Object | None, *, is_external: bool) -> Self:
        try:
            return cls(item=item, content=read_signer(item, is_external=is_external))
        except ReloaderError as error:
            return cls(item=item, content=error.fault)

    @cached_property
    def hand_back(self) -> Progress | None:
        return Progress.read(self.item)


@dataclass(frozen=True)
class Slot:
    """One caBundle in an object, or the key of a ConfigMap or Secret."""

    #: The name that the API server verifies with it. Empty for a key.
    host: str
    #: The entry's JSON Pointer, or the key.
    pointer: str
    value: bytes
    cas: ForeignCas
    #: Whether it is an entry whose host no target covers, so that its server may be anyone's.
    is_uncovered: bool = False


@dataclass(frozen=True)
class BundleObject(ClusterObject):
    """A ConfigMap or Secret with a bundle, or an object with caBundles."""

    place: Place
    definition: Definition = field(repr=False, compare=False)
    #: When this process first read it.
    watched_since: datetime | None = None
    #: Since when this process has seen each CA in all its slots, without a break.
    held_since: Mapping[Parsed, datetime] = field(default_factory=dict)
    #: The CAs that this process has ever seen in it, each with its slot's host.
    once_held: frozenset[tuple[str, Parsed]] = frozenset()
    #: Why it is taken for another program's, if it is. Then it is neither written nor awaited.
    anothers: Fault | None = None

    def seeing(self, item: Object | None, now: datetime) -> "BundleObject":
        """What is known after a read of the next version."""
        read = BundleObject(self.place, self.definition, item=item)
        is_same = read._uid == self._uid
        since, earlier = (self.held_since, self.once_held) if is_same else ({}, frozenset())
        return replace(
            read,
            unwritable=self.unwritable,
            watched_since=min(self.watched_since or now, now),
            held_since={ca: min(since.get(ca, now), now) for ca in read.cas if read.holds(ca)},
            once_held=frozenset((host, ca) for host, ca in earlier if now < ca.not_after)
            | {(slot.host, ca) for slot in read.slots for ca in slot.cas},
        )

    @cached_property
    def entries(self) -> list[Entry]:
        if self.unreadable or self.anothers or not (self.item and isinstance(self.place, Reference)):
            return []
        return self.place.entries(self.item)

    @cached_property
    def covered(self) -> list[Entry]:
        """The entries that call a target's server."""
        return [entry for entry in self.entries if self.definition.targets_for(entry.host)]

    @cached_property
    def slots(self) -> list[Slot]:
        """Empty for an object that cannot be read or calls no server. An absent bundle counts as blank."""
        if not isinstance(self.place, Reference):
            value = self.data.get(self.place.key, b"")
            return [] if self.unreadable else [Slot("", self.place.key, value, certificates_in(value))]
        parsed = {value: certificates_in(value) for value in {entry.ca_bundle for entry in self.entries}}
        slots = []
        for entry in self.entries:
            is_uncovered = not self.definition.targets_for(entry.host)
            # Another's server at a URL may rest on the system's roots, which any CA would shut out.
            if is_uncovered and self.definition.servers and not (entry.service or entry.ca_bundle):
                continue
            slots.append(
                Slot(entry.host, entry.pointer, entry.ca_bundle, parsed[entry.ca_bundle], is_uncovered)
            )
        return slots

    @cached_property
    def data(self) -> dict[str, bytes]:
        if self.place.resource is SECRETS:
            return secret_data(self.item or {})
        return {key: text.encode() for key, text in ((self.item or {}).get("data") or {}).items()}

    @property
    def values(self) -> list[bytes]:
        return [slot.value for slot in self.slots]

    @cached_property
    def cas(self) -> ForeignCas:
        return tuple(dict.fromkeys(ca for slot in self.slots for ca in slot.cas))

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
class TargetObject(ClusterObject):
    """A target Secret. Its leaf may be in service although its key is damaged: only `pair` needs both."""

    target: Target
    #: Since when this process has seen its present certificates.
    leaf_since: datetime | None = None
    #: With `keepPreviousCa`, since when it has seen each CA in its `ca` key, without a break.
    held_since: Mapping[Parsed, datetime] = field(default_factory=dict)

    def seeing(self, item: Object | None, now: datetime) -> "TargetObject":
        """What is known after a read of the next version."""
        read = TargetObject(self.target, item=item, unwritable=self.unwritable)
        awaited = read.cas if self.target.keep_previous_ca else ()
        is_same = read.data.get(self.target.keys.cert) == self.data.get(self.target.keys.cert)
        return replace(
            read,
            leaf_since=min(self.leaf_since or now, now) if is_same else now,
            held_since={ca: min(self.held_since.get(ca, now), now) for ca in awaited},
        )

    @cached_property
    def pair(self) -> Pair | Fault:
        if self.item is None:
            return Fault(Reason.MISSING, "it does not exist")
        try:
            return read_pair(self.data, replace(self.target.keys, ca=None))
        except CertificateError as error:
            return error.fault

    @cached_property
    def chain(self) -> list[Parsed]:
        return self._certificates(self.target.keys.cert)

    @cached_property
    def cas(self) -> list[Parsed]:
        """Those in its `ca` key."""
        return self._certificates(self.target.keys.ca)

    @cached_property
    def certificates(self) -> list[Parsed]:
        """Those under any key but a copy's."""
        return [found for key in copies.without_copies(self.data) for found in self._certificates(key)]

    @cached_property
    def cas_with_keys(self) -> list[Parsed]:
        """The CAs that are or were in its `ca` key, and whose own key lies beside the pair."""
        beside = copies.without_copies(self.data).keys() - self.target.key_names
        keys = [key for name in beside for key in custody.keys_in(self.data[name])]
        earlier = (values.get(self.target.keys.ca or "", b"") for values in copies.latest_first(self.data))
        cas = [*self.cas, *(ca for value in earlier for ca in custody.readable_certificates(value))]
        return [ca for ca in cas if ca.extensions.is_ca and any(is_key_of(ca, key) for key in keys)]

    @cached_property
    def fingerprints(self) -> frozenset[str]:
        """Of the certificates that a write would replace."""
        return frozenset(map(fingerprint, self.chain + self.cas))

    @property
    def has_our_pair(self) -> bool:
        """Whether our annotations describe its leaf, and the key is that leaf's."""
        return isinstance(self.pair, Pair) and annotations.describe(self.item, self.pair.leaf)

    @cached_property
    def leaf(self) -> Parsed | None:
        return next((each for each in self.chain if not is_only_a_ca(each)), None)

    @cached_property
    def anchor(self) -> Parsed | None:
        """What a caBundle needs to trust the leaf: its CA if the Secret has that, or else the leaf itself."""
        if (leaf := self.leaf) is None:
            return None
        return next(filter(leaf.is_issued_by, self.chain + self.cas), leaf)

    def needs(self, ca: Parsed, now: datetime) -> bool:
        """Whether it has a leaf that has not expired, and leads up to this CA."""
        if self.leaf is None or now >= self.leaf.not_after:
            return False
        return any(each == ca or each.is_issued_by(ca) for each in self.chain)

    def _certificates(self, key: str | None) -> list[Parsed]:
        return custody.readable_certificates(self.data.get(key or "", b""))


def is_only_a_ca(certificate: Parsed) -> bool:
    """OpenSSL marks a server's self-signed certificate CA:TRUE too, but that one has names."""
    return certificate.extensions.is_ca and not certificate.extensions.names

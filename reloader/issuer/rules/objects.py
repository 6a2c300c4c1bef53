"""The signer and the bundles as they were last read. Each version is parsed once, for all rules.

A field that ends in `_at` is on this process's own timer, so that no jump of a clock cuts a wait short.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from reloader.errors import Fault, ReloaderError
from reloader.issuer.config.definitions import Address, Definition, Place
from reloader.issuer.stored import annotations
from reloader.issuer.stored.ca_state import Cas, CaState, UnmanagedSecret
from reloader.issuer.stored.signer_secret import HAND_BACK, read_signer
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import SECRETS, Object, secret_data
from reloader.pki.go.certificate import Parsed
from reloader.pki.go.pool import certificates_in


@dataclass(frozen=True, kw_only=True)
class ClusterObject:
    #: None if it does not exist.
    item: Object | None = None
    was_read: bool = False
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

    @property
    def hand_back(self) -> str | None:
        return annotations.annotation(self.item, HAND_BACK)


@dataclass(frozen=True)
class Slot:
    """One caBundle in an object, or the key of a ConfigMap or Secret."""

    #: The entry's JSON Pointer, or the key.
    pointer: str
    value: bytes
    cas: Cas
    entry: Entry | None = None
    #: Whether it is an entry whose host no target covers, so that its server may be anyone's.
    is_uncovered: bool = False

    @property
    def host(self) -> str:
        """The name that the API server verifies with it. Empty for a key."""
        return self.entry.host if self.entry else ""


@dataclass(frozen=True)
class BundleObject(ClusterObject):
    """A ConfigMap or Secret with a bundle, or an object with caBundles, whether or not we inject it."""

    place: Place
    definition: Definition = field(repr=False, compare=False)
    #: When a slot last gained each CA, if this process saw that.
    gained_at: Mapping[Parsed, datetime] = field(default_factory=dict)
    #: The CAs that this process has ever seen in it, each with its slot's host.
    once_held: frozenset[tuple[str, Parsed]] = frozenset()
    #: Why it is taken for another program's, if it is. Then it is neither written nor awaited.
    anothers: Fault | None = None

    def seeing(self, item: Object | None, now: datetime, drift: timedelta) -> "BundleObject":
        """What is known after a read of the next version."""
        read = BundleObject(self.place, self.definition, item=item)
        gained_at = {ca: at for ca, at in self.gained_at.items() if ca in read.cas}
        if self.was_read:
            gained_at |= {ca: now - drift for _, ca in read._held - self._held}
        earlier = self.once_held if read._uid == self._uid else frozenset()
        once_held = {(host, ca) for host, ca in earlier if now < ca.not_after}
        once_held |= {(slot.host, ca) for slot in read.slots for ca in slot.cas}
        return replace(
            read,
            was_read=True,
            unwritable=self.unwritable,
            gained_at=gained_at,
            once_held=frozenset(once_held),
        )

    @cached_property
    def address(self) -> Address:
        return Address.of(self.place)

    @cached_property
    def entries(self) -> list[Entry]:
        if self.anothers or not (self.item and isinstance(self.place, Reference)):
            return []
        return self.place.entries(self.item)

    @cached_property
    def slots(self) -> list[Slot]:
        """Empty for an object that cannot be read or calls no server. An absent bundle counts as blank."""
        return [] if self.unreadable else self._slots

    @cached_property
    def data(self) -> dict[str, bytes]:
        if self.place.resource is SECRETS:
            return secret_data(self.item or {})
        return {key: text.encode() for key, text in ((self.item or {}).get("data") or {}).items()}

    @cached_property
    def cas(self) -> Cas:
        return tuple(dict.fromkeys(ca for slot in self.slots for ca in slot.cas))

    @property
    def version(self) -> str:
        """Changes with its CAs, and not with the rest of the object."""
        values = b"\0".join(slot.value for slot in self.slots)
        return f"{self._uid}/{hashlib.sha256(values).hexdigest()[:16]}"

    def holds(self, ca: Parsed) -> bool:
        return not self.unreadable and all(ca in slot.cas for slot in self.slots)

    @cached_property
    def _slots(self) -> list[Slot]:
        if not isinstance(self.place, Reference):
            value = self.data.get(self.place.key, b"")
            return [Slot(self.place.key, value, certificates_in(value))]
        parsed = {value: certificates_in(value) for value in {entry.ca_bundle for entry in self.entries}}
        slots = []
        for entry in self.entries:
            is_uncovered = not self.definition.targets_for(entry.host)
            # Another's server at a URL may rest on the system's roots, which any CA would shut out.
            if is_uncovered and self.definition.servers and not (entry.service or entry.ca_bundle):
                continue
            slots.append(Slot(entry.pointer, entry.ca_bundle, parsed[entry.ca_bundle], entry, is_uncovered))
        return slots

    @property
    def _held(self) -> set[tuple[object, Parsed]]:
        return {((self._uid, slot.pointer), ca) for slot in self._slots for ca in slot.cas}

    @property
    def _uid(self) -> object:
        return self.item["metadata"].get("uid") if self.item else None

    def __str__(self) -> str:
        return str(self.place)

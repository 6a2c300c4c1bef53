"""The signer, the bundles and the targets as they were last read. Each version is parsed once, for all rules.

Besides what is stored, an object has what this process has seen happen to it. A field that ends in `_at` is
on this process's own timer, so that no jump of a clock cuts a wait short. `Snapshot.drift` converts it.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.config.definitions import Definition, Name, ObjectKey, Place, Profile, Target
from reloader.issuer.rules import schedule
from reloader.issuer.rules.step import Blocked, Wait
from reloader.issuer.stored import annotations, targets
from reloader.issuer.stored.annotations import annotation, label
from reloader.issuer.stored.backups import read_backups, without_backups
from reloader.issuer.stored.bundles import BUNDLE_TYPE
from reloader.issuer.stored.ca_state import Cas, CaState, UnmanagedSecret
from reloader.issuer.stored.pem_values import readable_keys
from reloader.issuer.stored.records import Switched, Switching, tag
from reloader.issuer.stored.signer_secret import HAND_BACK, read_signer
from reloader.issuer.stored.targets import TargetData
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import SECRETS, Object, secret_data
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair, is_key_of


@dataclass(frozen=True, kw_only=True)
class ClusterObject:
    #: This is None if the object does not exist.
    item: Object | None = None
    was_read: bool = False
    unreadable: Fault | None = None
    #: Why writes to it keep failing, or keep being refused or undone.
    unwritable: Fault | None = None

    @property
    def fault(self) -> Fault | None:
        return self.unreadable or self.unwritable

    @property
    def version(self) -> str:
        """The version changes whenever anything that we write in the object changes."""
        return str(self.item["metadata"].get("resourceVersion")) if self.item else ""

    @property
    def is_immutable(self) -> bool:
        return bool(self.item and self.item.get("immutable"))

    @cached_property
    def data(self) -> dict[str, bytes]:
        return secret_data(self.item or {})


@dataclass(frozen=True, kw_only=True)
class SignerObject(ClusterObject):
    #: A fault means that the Secret must not be overwritten.
    content: CaState | UnmanagedSecret | Fault

    @classmethod
    def of(cls, item: Object | None, *, is_external: bool = False) -> Self:
        try:
            return cls(item=item, content=read_signer(item, is_external=is_external))
        except ReloaderError as error:
            return cls(item=item, content=error.fault)

    @property
    def hand_back(self) -> str | None:
        return annotation(self.item, HAND_BACK)


@dataclass(frozen=True)
class Slot:
    """One field that holds CAs: the caBundle of one entry, or the key of a ConfigMap or Secret."""

    #: The entry's JSON Pointer, or the key.
    pointer: str
    value: bytes
    cas: Cas
    entry: Entry | None = None
    #: Whether it is an entry whose host no target covers, so that its server may be another team's.
    is_uncovered: bool = False

    @property
    def host(self) -> str:
        return self.entry.host if self.entry else ""


@dataclass(frozen=True)
class BundleObject(ClusterObject):
    """A ConfigMap or Secret with a bundle, or an object with caBundles, whether or not we inject it."""

    place: Place
    definition: Definition = field(repr=False, compare=False)
    #: When a slot last gained each CA, if this process saw that.
    gained_at: Mapping[Certificate, datetime] = field(default_factory=dict)
    #: The CAs that this process has ever seen in it, each with its slot's host.
    once_held: frozenset[tuple[str, Certificate]] = frozenset()
    #: The step that a `Screen` gave it. Such an object has no slots, so no rule writes it or waits for it.
    screened: Wait | Blocked | None = None

    def after_reading(self, item: Object | None, now: datetime, drift: timedelta) -> "BundleObject":
        read = BundleObject(self.place, self.definition, item=item, was_read=True, unwritable=self.unwritable)
        gained_at = {ca: at for ca, at in self.gained_at.items() if ca in read.cas}
        if self.was_read:
            gained_at |= {ca: now - drift for _, ca in read._held - self._held}
        earlier = self.once_held if read._uid == self._uid else frozenset()
        once_held = {(host, ca) for host, ca in earlier if now < ca.not_after}
        once_held |= {(slot.host, ca) for slot in read.slots for ca in slot.cas}
        return replace(read, gained_at=gained_at, once_held=frozenset(once_held))

    @cached_property
    def address(self) -> ObjectKey:
        return ObjectKey.of(self.place)

    @cached_property
    def entries(self) -> list[Entry]:
        if self.screened or not (self.item and isinstance(self.place, Reference)):
            return []
        return self.place.entries(self.item)

    @property
    def slots(self) -> list[Slot]:
        """An unreadable object, or one that calls no server, has none. An absent `bundle` has a blank one."""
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
        """A bundle's version changes with its CAs, and not with the rest of the object."""
        values = b"\0".join(slot.value for slot in self.slots)
        return f"{self._uid}/{hashlib.sha256(values).hexdigest()[:16]}"

    @property
    def has_our_label(self) -> bool:
        return label(self.item, annotations.TYPE_LABEL) == BUNDLE_TYPE

    def holds(self, ca: Certificate) -> bool:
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
            # A foreign server at a URL may rely on the system's roots, which any CA would shut out.
            if is_uncovered and self.definition.servers and not (entry.service or entry.ca_bundle):
                continue
            slots.append(Slot(entry.pointer, entry.ca_bundle, parsed[entry.ca_bundle], entry, is_uncovered))
        return slots

    @property
    def _held(self) -> set[tuple[object, Certificate]]:
        return {((self._uid, slot.pointer), ca) for slot in self._slots for ca in slot.cas}

    @property
    def _uid(self) -> object:
        return self.item["metadata"].get("uid") if self.item else None

    def __str__(self) -> str:
        return str(self.place)


@dataclass(frozen=True)
class TargetObject(ClusterObject):
    spec: Target
    #: Since when this process has seen its present certificates.
    leaf_since: datetime | None = None
    #: When its leaf's issuer last changed.
    switched_at: datetime | None = None
    #: When the trust stores in `switching` all came to hold the new CA.
    held_at: datetime | None = None

    def after_reading(self, item: Object | None, now: datetime, drift: timedelta) -> "TargetObject":
        """A change that this process sees happen counts from now. A first read goes by the stored times."""
        read = TargetObject(self.spec, item=item, was_read=True, unwritable=self.unwritable)
        switched_at = held_at = now - drift
        if not self.was_read:
            switched_at = min(read._stored_switch_time or now, now) - drift
            held_at = min(read.switching.held if read.switching else now, now) - drift
        elif read.contents.issuer == self.contents.issuer:
            switched_at = self.switched_at or switched_at
        if self.switching and read.switching and self.switching.held == read.switching.held:
            held_at = self.held_at or held_at
        leaf_since = min(self.leaf_since or now, now) if read.contents.chain == self.contents.chain else now
        after = replace(read, leaf_since=leaf_since, switched_at=switched_at, held_at=held_at)
        after.__dict__.update(contents=read.contents)  # It is not parsed twice.
        return after

    @cached_property
    def address(self) -> ObjectKey:
        return ObjectKey.of(self.spec.secret)

    @cached_property
    def contents(self) -> TargetData:
        return TargetData(self.spec.keys, without_backups(self.data))

    @cached_property
    def backups(self) -> list[TargetData]:
        """The latest backup comes first."""
        return [TargetData(self.spec.keys, values) for values in read_backups(self.data)]

    @property
    def pair(self) -> Pair | Fault:
        return self.contents.pair if self.item else Fault(Reason.MISSING, "it does not exist")

    @property
    def leaf(self) -> Certificate | None:
        return self.contents.leaf

    @property
    def cas(self) -> list[Certificate]:
        return self.contents.cas

    @property
    def profile_in_force(self) -> Profile:
        return annotations.profile_in_force(self.spec.profile, annotation(self.item, annotations.CERT_CONFIG))

    @cached_property
    def switching(self) -> Switching | None:
        return Switching.read(self.item)

    @cached_property
    def switched(self) -> Switched | None:
        return Switched.read(self.item)

    @property
    def has_our_labels(self) -> bool:
        return targets.has_our_labels(self.item)

    @cached_property
    def has_annotated_pair(self) -> bool:
        """Whether it has a usable pair that its annotations describe, as it does after each write of ours."""
        return isinstance(self.pair, Pair) and annotations.describe(self.item, self.pair.leaf)

    @property
    def has_a_last_leaf(self) -> bool:
        return bool(annotation(self.item, targets.LAST_LEAF)) and self.has_annotated_pair

    @cached_property
    def previous_cas(self) -> list[Certificate]:
        """For `keepPreviousCa`, these CAs are or were in the `ca` key, and have their keys in this Secret."""
        others = self.contents.values.keys() - self.spec.key_names if self.spec.keep_previous_ca else ()
        keys = [key for name in others for key in readable_keys(self.data[name])]
        cas = [ca for each in (self.contents, *self.backups) for ca in each.cas] if keys else []
        return [ca for ca in cas if ca.is_ca and any(is_key_of(ca, key) for key in keys)]

    def signer_among(self, cas: Cas) -> Certificate | None:
        return next(filter(self.contents.is_signed_by, cas), None)

    def has_a_backup_from(self, ca: Certificate) -> bool:
        return any(backup.chains_to(ca) for backup in self.backups)

    @property
    def _stored_switch_time(self) -> datetime | None:
        if self.leaf and self.has_annotated_pair:
            return schedule.issued_at(self.leaf, schedule.validity(self.leaf))
        return self.switched.at if self.switched and self.switched.issuer == self.contents.issuer else None


class CaKeyIndex:
    """An index of which targets have each CA in their `ca` key, so that no target scans all its peers."""

    def __init__(self) -> None:
        self._holders: dict[Certificate, set[Name]] = {}
        #: When each CA last joined a `ca` key that trusted other CAs before.
        self.gained_at: dict[Certificate, datetime] = {}

    def update(self, before: TargetObject, after: TargetObject, timer: datetime) -> None:
        for ca in set(before.cas) - set(after.cas):
            self._holders[ca].discard(after.spec.secret)
            if not self._holders[ca]:
                del self._holders[ca]
                self.gained_at.pop(ca, None)
        for ca in set(after.cas) - set(before.cas):
            self._holders.setdefault(ca, set()).add(after.spec.secret)
            stored = after.held_at if after.switching and after.switching.ca == tag(ca.der) else None
            if at := timer if before.cas else stored:
                self.gained_at[ca] = max(at, self.gained_at.get(ca, at))

    def holding(self, ca: Certificate) -> set[Name]:
        return self._holders.get(ca, set())

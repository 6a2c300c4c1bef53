"""A target as it was last read, with its backups. As in `objects.py`, `_at` is on our own timer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from reloader.errors import CertificateError, Fault, Reason
from reloader.issuer.config.definitions import Address, Name, Target
from reloader.issuer.rules import schedule
from reloader.issuer.rules.objects import ClusterObject
from reloader.issuer.stored import annotations, copies, custody, targets
from reloader.issuer.stored.switches import Switched, Switching, tag
from reloader.kube.resources import Object
from reloader.pki.go.certificate import Parsed
from reloader.pki.pair import MAX_CHAIN, Pair, is_key_of, read_pair


@dataclass(frozen=True)
class Contents:
    """A target's values, or one set of its copies. A leaf may be in service although its key is damaged."""

    target: Target
    values: Mapping[str, bytes]
    _leads_to: dict[Parsed, bool] = field(default_factory=dict, compare=False)

    @cached_property
    def pair(self) -> Pair | Fault:
        try:
            return read_pair(self.values, replace(self.target.keys, ca=None))
        except CertificateError as error:
            return error.fault

    @property
    def pair_files(self) -> dict[str, bytes]:
        return {name: self.values.get(name, b"") for name in (self.target.keys.cert, self.target.keys.key)}

    @property
    def ca_file(self) -> bytes:
        return self.values.get(self.target.keys.ca or "", b"")

    @cached_property
    def chain(self) -> list[Parsed]:
        return custody.readable_certificates(self.values.get(self.target.keys.cert, b""))

    @cached_property
    def cas(self) -> list[Parsed]:
        """Those in its `ca` key."""
        return custody.readable_certificates(self.ca_file)

    @cached_property
    def leaf(self) -> Parsed | None:
        # OpenSSL marks a server's self-signed certificate CA:TRUE too, but that one has names.
        return next((one for one in self.chain if one.extensions.names or not one.extensions.is_ca), None)

    @cached_property
    def anchor(self) -> Parsed | None:
        """What a caBundle needs to trust the leaf: its CA if that is here, or else the leaf itself."""
        if (leaf := self.leaf) is None:
            return None
        return next(filter(leaf.is_issued_by, self.chain + self.cas), leaf)

    @property
    def issuer(self) -> str:
        """It tells the leaves of two CAs apart, even if those have one name."""
        return tag(self.leaf.issuer + (self.leaf.extensions.authority_key_id or b"")) if self.leaf else ""

    def leads_to(self, ca: Parsed) -> bool:
        """Whether a store with this CA would trust the leaf, dates and names aside."""
        if ca not in self._leads_to:
            self._leads_to[ca] = any(each == ca or each.is_issued_by(ca) for each in self._path)
        return self._leads_to[ca]

    def is_signed_by(self, ca: Parsed) -> bool:
        return bool(self.leaf and self.leaf != ca and self.leaf.issuer == ca.subject and self.leads_to(ca))

    @cached_property
    def _path(self) -> list[Parsed]:
        """The leaf, and those of the chain that are above it."""
        path = [self.leaf] if self.leaf else []
        for child in path:
            path += [each for each in self.chain[:MAX_CHAIN] if each not in path and child.is_issued_by(each)]
        return path


@dataclass(frozen=True)
class TargetObject(ClusterObject):
    target: Target
    #: Since when this process has seen its present certificates.
    leaf_since: datetime | None = None
    #: When its leaf's issuer last changed, and when the stores in `switching` all came to hold the CA.
    switched_at: datetime | None = None
    held_at: datetime | None = None

    def seeing(self, item: Object | None, now: datetime, drift: timedelta) -> "TargetObject":
        """What is known after a read of the next version. A first read goes by what is stored."""
        read = TargetObject(self.target, item=item)
        switched_at = held_at = now - drift
        if not self.was_read:
            switched_at = min(read._stored_switch or now, now) - drift
            held_at = min(read.switching.held if read.switching else now, now) - drift
        elif read.contents.issuer == self.contents.issuer:
            switched_at = self.switched_at or switched_at
        if self.switching and read.switching and self.switching.held == read.switching.held:
            held_at = self.held_at or held_at
        is_same = read.contents.chain == self.contents.chain
        after = replace(
            read,
            was_read=True,
            unwritable=self.unwritable,
            leaf_since=min(self.leaf_since or now, now) if is_same else now,
            switched_at=switched_at,
            held_at=held_at,
        )
        after.__dict__.update(contents=read.contents)  # It is not parsed twice.
        return after

    @cached_property
    def address(self) -> Address:
        return Address.of(self.target.secret)

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.target, copies.without_copies(self.data))

    @cached_property
    def backups(self) -> list[Contents]:
        """The latest first."""
        return [Contents(self.target, values) for values in copies.latest_first(self.data)]

    @property
    def pair(self) -> Pair | Fault:
        return self.contents.pair if self.item else Fault(Reason.MISSING, "it does not exist")

    @property
    def leaf(self) -> Parsed | None:
        return self.contents.leaf

    @property
    def cas(self) -> list[Parsed]:
        return self.contents.cas

    @cached_property
    def switching(self) -> Switching | None:
        return Switching.read(self.item)

    @cached_property
    def switched(self) -> Switched | None:
        return Switched.read(self.item)

    @property
    def is_marked(self) -> bool:
        return targets.is_marked(self.item)

    @cached_property
    def has_our_pair(self) -> bool:
        """Whether our annotations describe its leaf, and the key is that leaf's."""
        return isinstance(self.pair, Pair) and annotations.describe(self.item, self.pair.leaf)

    @property
    def has_a_last_leaf(self) -> bool:
        return bool(annotations.annotation(self.item, targets.LAST_LEAF)) and self.has_our_pair

    @cached_property
    def cas_with_keys(self) -> list[Parsed]:
        """The CAs that are or were in its `ca` key, and whose own key lies beside the pair."""
        beside = self.contents.values.keys() - self.target.key_names
        keys = [key for name in beside for key in custody.keys_in(self.data[name])]
        cas = [ca for each in (self.contents, *self.backups) for ca in each.cas]
        return [ca for ca in cas if ca.extensions.is_ca and any(is_key_of(ca, key) for key in keys)]

    @property
    def _stored_switch(self) -> datetime | None:
        if self.leaf and self.has_our_pair:
            return schedule.issued_at(self.leaf, schedule.validity(self.leaf))
        switched = self.switched
        return switched.at if switched and switched.issuer == self.contents.issuer else None


class CaKeys:
    """Which targets' `ca` keys hold each CA. It spares each target a look at all its peers."""

    def __init__(self) -> None:
        self._holders: dict[Parsed, set[Name]] = {}
        #: When the latest of those that trusted other CAs before gained each one.
        self.gained_at: dict[Parsed, datetime] = {}

    def update(self, before: TargetObject, after: TargetObject, timer: datetime) -> None:
        for ca in set(before.cas) - set(after.cas):
            self._holders[ca].discard(after.target.secret)
            if not self._holders[ca]:
                del self._holders[ca]
                self.gained_at.pop(ca, None)
        for ca in set(after.cas) - set(before.cas):
            self._holders.setdefault(ca, set()).add(after.target.secret)
            is_on_its_clock = after.switching is not None and after.switching.ca == tag(ca.der)
            if at := timer if before.cas else after.held_at if is_on_its_clock else None:
                self.gained_at[ca] = max(at, self.gained_at.get(ca, at))

    def holding(self, ca: Parsed) -> set[Name]:
        return self._holders.get(ca, set())

"""All that is known of one definition at one moment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from reloader.errors import Fault
from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.rules.limiter import Repairs
from reloader.issuer.rules.objects import BundleObject, ClusterObject, SignerObject, Slot
from reloader.issuer.rules.replicas import Round
from reloader.issuer.rules.target_object import CaKeys, TargetObject
from reloader.issuer.stored import custody
from reloader.issuer.stored.ca_state import CaState, fingerprint
from reloader.issuer.stored.predecessor import Predecessor
from reloader.kube.cabundles import Entry
from reloader.pki.go.certificate import Parsed


class Origin(Enum):
    """How this process came by the definition. Only one that it started with may be an outdated one."""

    START = auto()
    EDIT = auto()
    #: `--once` and `--dry-run`, which never give way to another writer.
    ONCE = auto()


@dataclass(frozen=True)
class Search:
    """How the search for callers stands."""

    #: When the latest one that has ended began, on our own timer.
    began_at: datetime | None = None
    #: Which kinds it could not list for lack of a right.
    forbidden: Fault | None = None
    #: Why the next one does not end.
    failure: Fault | None = None

    def is_since(self, at: datetime | None) -> bool:
        return self.began_at is not None and (at is None or self.began_at >= at)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    definition: Definition
    #: The targets' `manager-identity` label.
    identity: str
    origin: Origin

    #: The API server's time, since that one verifies the leaves.
    now: datetime
    #: How far that is ahead of our own wall clock.
    lead: timedelta
    #: What turns a time on our own timer into one on the API server's clock.
    drift: timedelta

    signer: SignerObject
    bundles: Mapping[Address, BundleObject]
    targets: dict[Address, TargetObject]
    ca_keys: CaKeys
    #: The objects that call a target's host, and are not in `inject`.
    callers: Mapping[Address, BundleObject]

    # The rest is what this process remembers. A new one must do right without it.
    #: The CAs that it has seen distrusted. This outlasts a Secret that is deleted or restored.
    distrusted: frozenset[str]
    #: When it saw the signer's newest CA change, on our own timer.
    ca_changed_at: datetime | None
    repairs: Mapping[Address, Repairs]
    #: The records of a config change that the objects had when it first read them.
    first_records: Mapping[Address, Predecessor]
    search: Search
    round: Round | None

    def __getitem__(self, address: Address) -> ClusterObject:
        return self.targets.get(address) or self.bundles.get(address) or self.signer

    @property
    def state(self) -> CaState | None:
        """What bundles and targets follow. While there is none, they are not written."""
        content = self.signer.content
        if self.signer.unreadable or not isinstance(content, CaState):
            return None
        return content if content.fingerprints.isdisjoint(self.distrusted) else None

    @property
    def last_targets_first(self) -> Iterator[TargetObject]:
        """Targets are written in order, so a search for one that still lags is shortest from the end."""
        return reversed(self.targets.values())

    @property
    def bundled_cas(self) -> Iterator[Parsed]:
        return (ca for bundle in self.bundles.values() for ca in bundle.cas)

    @cached_property
    def calls(self) -> list[tuple[BundleObject, Slot]]:
        """The entries that are injected, and the others that call a server of ours."""
        injected = [(bundle, slot) for bundle in self.bundles.values() for slot in bundle.slots if slot.entry]
        found = [(caller, slot) for caller in self.callers.values() for slot in caller.slots]
        return injected + [(caller, slot) for caller, slot in found if self._is_our_caller(slot)]

    @property
    def entries_to_dial(self) -> list[Entry]:
        calls = self.calls if self.definition.observe else ()
        return [slot.entry for _, slot in calls if slot.entry and not slot.is_uncovered]

    @property
    def last_switch(self) -> datetime:
        """When a target's leaf last came from another CA. With no target, when the newest CA was made."""
        times = [present.switched_at + self.drift for present in self.targets.values() if present.switched_at]
        made = custody.made_at(self.state.newest.certificate) if self.state else None
        return max(times, default=min(made, self.now) if made else datetime.fromtimestamp(0, UTC))

    def has_expired(self, certificate: Parsed) -> bool:
        """By both clocks."""
        return self.now - self.lead >= certificate.not_after

    def is_distrusted(self, ca: Parsed) -> bool:
        return bool(self.distrusted) and fingerprint(ca) in self.distrusted

    def is_live(self, ca: Parsed) -> bool:
        return not (self.has_expired(ca) or self.is_distrusted(ca))

    def is_ours(self, ca: Parsed) -> bool:
        """Whether this signer made it, even if the signer has since lost it. One that it adopted is not."""
        is_adopted = isinstance(self.signer.content, CaState) and ca in self.signer.content.adopted.cas
        return custody.is_generated_for(self.definition.signer, ca) and not is_adopted

    def needs(self, present: TargetObject, ca: Parsed) -> bool:
        """Whether the target has a leaf that has not expired, and leads up to this CA."""
        return bool(present.leaf and not self.has_expired(present.leaf) and present.contents.leads_to(ca))

    def target_that_needs(self, ca: Parsed) -> TargetObject | None:
        return next((present for present in self.last_targets_first if self.needs(present, ca)), None)

    def _is_our_caller(self, slot: Slot) -> bool:
        """Many servers share a URL's host, so such an entry counts only if it trusts a CA of our leaves."""
        if slot.entry and slot.entry.service:
            return True
        return any(self.is_ours(ca) or self.target_that_needs(ca) for ca in slot.cas)

"""All that is known of one definition at one moment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from reloader.errors import Fault
from reloader.issuer.config.definitions import Definition, ObjectKey
from reloader.issuer.rules.cluster_objects import (
    BundleObject,
    CaKeyIndex,
    ClusterObject,
    SignerObject,
    Slot,
    TargetObject,
)
from reloader.issuer.rules.limiter import Repairs
from reloader.issuer.rules.replicas import Round
from reloader.issuer.stored.ca_names import generated_at, is_generated_for
from reloader.issuer.stored.ca_state import CaState, fingerprint
from reloader.issuer.stored.records import PreviousConfig
from reloader.kube.cabundles import Entry
from reloader.pki.certificate import Certificate


class Origin(Enum):
    """How this process got the definition. One that it started with may be outdated, as in a rollout."""

    START = auto()
    EDIT = auto()
    #: `--once` and `--dry-run` never give way to another writer.
    ONCE = auto()


@dataclass(frozen=True)
class Search:
    """The state of the search for callers."""

    #: When the latest finished search began, on our own timer.
    began_at: datetime | None = None
    #: This names the kinds that it could not list for lack of a right.
    forbidden: Fault | None = None
    #: Why the next search does not finish.
    failure: Fault | None = None

    def is_since(self, at: datetime | None) -> bool:
        return self.began_at is not None and (at is None or self.began_at >= at)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    definition: Definition
    #: The targets' `manager-identity` label.
    identity: str
    origin: Origin

    #: This is the API server's time, since the API server verifies the leaves.
    now: datetime
    #: How far `now` is ahead of our own wall clock.
    lead: timedelta
    #: Adding this to a time on our own timer gives that time on the API server's clock.
    drift: timedelta

    signer: SignerObject
    #: The `bundle`, and the objects in `inject`.
    bundles: Mapping[ObjectKey, BundleObject]
    #: The objects that call a target's host, and are not in `inject`. They are never written.
    callers: Mapping[ObjectKey, BundleObject]
    targets: dict[ObjectKey, TargetObject]
    ca_keys: CaKeyIndex

    # The rest is what this process remembers. A new process must do right without it.
    #: The fingerprints that it has seen distrusted. They outlast a signer that is deleted or restored.
    distrusted: frozenset[str]
    #: When it saw the signer's newest CA change, on our own timer.
    ca_changed_at: datetime | None
    repairs: Mapping[ObjectKey, Repairs]
    #: The config changes that were on record already when it first read each object.
    earlier_changes: Mapping[ObjectKey, PreviousConfig]
    search: Search
    #: Its latest round of handshakes with the replicas.
    round: Round | None

    def __getitem__(self, address: ObjectKey) -> ClusterObject:
        return self.targets.get(address) or self.bundles.get(address) or self.signer

    @property
    def state(self) -> CaState | None:
        """The bundles and targets follow this state of the signer. Without one, they are not written."""
        content = self.signer.content
        if self.signer.unreadable or not isinstance(content, CaState):
            return None
        return content if self.distrusted.isdisjoint(content.trusted) else None

    @property
    def bundles_and_callers(self) -> list[BundleObject]:
        return [*self.bundles.values(), *self.callers.values()]

    @property
    def last_targets_first(self) -> Iterator[TargetObject]:
        """Targets are written in order, so a search for one that still lags is shortest from the end."""
        return reversed(self.targets.values())

    @property
    def bundled_cas(self) -> Iterator[Certificate]:
        return (ca for bundle in self.bundles.values() for ca in bundle.cas)

    @cached_property
    def calls(self) -> list[tuple[BundleObject, Slot]]:
        """These are all the entries that we inject, and the other entries that call one of our servers."""
        injected = [(bundle, slot) for bundle in self.bundles.values() for slot in bundle.slots if slot.entry]
        found = [(caller, slot) for caller in self.callers.values() for slot in caller.slots]
        return injected + [(caller, slot) for caller, slot in found if self._is_our_caller(slot)]

    def calls_to(self, target: TargetObject) -> list[Slot]:
        return [slot for _, slot in self.calls if target.spec.serves(slot.host)]

    @property
    def entries_to_dial(self) -> list[Entry]:
        calls = self.calls if self.definition.observe else ()
        return [slot.entry for _, slot in calls if slot.entry and not slot.is_uncovered]

    @property
    def last_switch(self) -> datetime:
        """This is when any leaf last changed its CA or, with no target, when the newest CA was generated."""
        times = [target.switched_at + self.drift for target in self.targets.values() if target.switched_at]
        made = generated_at(self.state.newest.certificate) if self.state else None
        return max(times, default=min(made, self.now) if made else datetime.fromtimestamp(0, UTC))

    def expiry(self, certificate: Certificate) -> datetime:
        """A certificate counts as expired only once our own clock says so too."""
        return certificate.not_after + self.lead

    def has_expired(self, certificate: Certificate) -> bool:
        return self.now - self.lead >= certificate.not_after

    def is_distrusted(self, ca: Certificate) -> bool:
        return bool(self.distrusted) and fingerprint(ca) in self.distrusted

    def is_live(self, ca: Certificate) -> bool:
        return not (self.has_expired(ca) or self.is_distrusted(ca))

    def is_generated_here(self, ca: Certificate) -> bool:
        """Whether this signer generated the CA, even one that it has lost. An adopted CA does not count."""
        is_adopted = isinstance(self.signer.content, CaState) and ca in self.signer.content.adopted.cas
        return is_generated_for(self.definition.signer, ca) and not is_adopted

    def needs(self, target: TargetObject, ca: Certificate) -> bool:
        """Whether the target has an unexpired leaf that chains to this CA."""
        return bool(target.leaf and not self.has_expired(target.leaf) and target.contents.chains_to(ca))

    def target_that_needs(self, ca: Certificate) -> TargetObject | None:
        return next((target for target in self.last_targets_first if self.needs(target, ca)), None)

    def is_in_use(self, ca: Certificate) -> bool:
        """Whether a target's leaf needs the CA, or a replica's did in the latest round."""
        return bool(
            self.target_that_needs(ca) or (self.round and self.round.replica_that_needs([ca], self.now))
        )

    def _is_our_caller(self, slot: Slot) -> bool:
        """Many servers may share a URL's host, so such an entry counts only if it trusts our leaves' CA."""
        if slot.entry and slot.entry.service:
            return True
        return any(self.is_generated_here(ca) or self.target_that_needs(ca) for ca in slot.cas)

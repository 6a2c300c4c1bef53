"""All that is known of one definition at one moment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.rules.contention import Contest
from reloader.issuer.rules.inherit import to_inherit
from reloader.issuer.rules.objects import BundleObject, ClusterObject, SignerObject, TargetObject
from reloader.issuer.rules.replicas import Round
from reloader.issuer.stored.ca_state import CaState, ForeignCas
from reloader.kube.cabundles import Entry
from reloader.pki.go.certificate import Parsed


class Origin(Enum):
    """How this process came by the definition. Only one that it started with may be an outdated one."""

    START = auto()
    EDIT = auto()
    #: `--once` and `--dry-run`, which never give way to another writer.
    ONCE = auto()


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    definition: Definition
    #: The targets' `manager-identity` label.
    identity: str
    signer: SignerObject
    bundles: Mapping[Address, BundleObject]
    targets: dict[Address, TargetObject]
    origin: Origin = Origin.START

    # The rest is what this process remembers. A new one must do right without it.
    #: The CAs that it has seen distrusted. This outlasts a Secret that is deleted or restored.
    distrusted: frozenset[str] = frozenset()
    #: Since when it has been at work on the staged CA.
    staged_since: datetime | None = None
    #: Since when it has seen the current CA.
    signing_since: datetime | None = None
    contests: Mapping[Address, Contest] = field(default_factory=dict)
    #: Its latest round of handshakes.
    round: Round | None = None

    def __getitem__(self, address: Address) -> ClusterObject:
        return self.targets.get(address) or self.bundles.get(address) or self.signer

    def contest(self, address: Address) -> Contest:
        return self.contests.get(address) or Contest()

    @property
    def last_targets_first(self) -> Iterator[TargetObject]:
        """Targets are written in order, so a search for one that still lags is shortest from the end."""
        return reversed(self.targets.values())

    @property
    def entries_to_dial(self) -> list[Entry]:
        bundles = self.bundles.values() if self.definition.observe else ()
        return [entry for bundle in bundles for entry in bundle.covered]

    @property
    def bundled_cas(self) -> Iterator[Parsed]:
        return (ca for bundle in self.bundles.values() for ca in bundle.cas)

    @property
    def state(self) -> CaState | None:
        """What bundles and targets follow. While there is none, they are not written."""
        content = self.signer.content
        if self.signer.unreadable or not isinstance(content, CaState):
            return None
        return content if content.fingerprints.isdisjoint(self.distrusted) else None

    def unrecorded(self, state: CaState, now: datetime) -> dict[str, ForeignCas]:
        """By place, the CAs that must stay there although `state` does not know them."""
        name, targets = self.definition.signer, self.targets.values()
        found = {
            str(bundle): to_inherit(bundle, name, state, targets, now) for bundle in self.bundles.values()
        }
        return {place: cas for place, cas in found.items() if cas}

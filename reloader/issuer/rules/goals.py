"""Each target's goal is a leaf from one CA. Outside a hand-back, that is the signer's newest CA."""

from dataclasses import dataclass

from reloader.issuer.config.definitions import ObjectKey, Target
from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.leaf_names import keeping_called_hosts
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.trust_stores import LeafTrust
from reloader.issuer.stored.ca_state import Cas, CaState, ManagedCa
from reloader.issuer.stored.targets import TargetData
from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair


@dataclass(frozen=True)
class Goal:
    ca: Certificate
    #: A new leaf gets these names, usages and durations.
    spec: Target
    #: That CA with its key. None means that the backup's own leaf is restored.
    signer: Pair | None
    #: The earlier manager's values, if a hand-back returns to them.
    backup: TargetData | None = None
    #: Whether it is the long-lived leaf of ours that a hand-back leaves where there is no backup.
    is_last: bool = False

    def covers(self, host: str) -> bool:
        if self.signer is None and self.backup and self.backup.leaf:
            return self.backup.leaf.covers(host)
        return self.spec.serves(host)


class Goals:
    """One plan shares these among its objects. `hand_back/goals.py` overrides the last three methods."""

    def __init__(self, snapshot: Snapshot, state: CaState) -> None:
        self.snapshot, self.state = snapshot, state
        self._trust: dict[ObjectKey, LeafTrust] = {}

    def trust(self, target: TargetObject) -> LeafTrust:
        if target.address not in self._trust:
            self._trust[target.address] = LeafTrust(self.snapshot, self.state, target)
        return self._trust[target.address]

    def of(self, target: TargetObject) -> Goal:
        """A broken leaf is replaced at once, so by the current CA, which the stores have had longest."""
        return self.leaf_from(self.state.current if self.is_broken(target) else self.state.newest, target)

    def leaf_from(self, ca: ManagedCa, target: TargetObject) -> Goal:
        return Goal(ca.certificate, keeping_called_hosts(self.trust(target))[0], ca.pair)

    def is_broken(self, target: TargetObject) -> bool:
        return not (target.contents.is_signed_by(self.state.newest.certificate) or self.trust(target).works)

    def joins_bundles(self, ca: Certificate) -> bool:
        """Whether the bundles will get this goal's CA, so that a switch may wait for that."""
        return True

    def joins_ca_key(self, target: TargetObject, ca: Certificate) -> bool:
        """Whether this target's `ca` key will get the CA of a peer's goal."""
        return True

    def foreign_cas_for(self, goal: Goal) -> Cas:
        """Return the foreign CAs that must join the `ca` key of a target with this goal."""
        return ()

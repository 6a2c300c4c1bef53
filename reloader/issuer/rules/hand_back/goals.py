"""The targets' goals in a hand-back, and the CAs that join and leave the trust stores for them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from reloader.errors import CertificateError, Fault, Reason
from reloader.issuer.config.definitions import ObjectKey, Profile, Target
from reloader.issuer.rules import drop, schedule
from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.leaf_names import EXTENDED_USAGES, keeping_called_hosts, sign
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, Wait
from reloader.issuer.rules.trust_stores import slots_that_verify
from reloader.issuer.stored.backups import FIRST, read_backup
from reloader.issuer.stored.ca_state import Cas, CaState
from reloader.issuer.stored.pem_values import key_for, may_hold_a_key, readable_certificates
from reloader.issuer.stored.signer_secret import DONE
from reloader.issuer.stored.targets import TargetData
from reloader.pki.certificate import Certificate
from reloader.pki.loading import check_loadable
from reloader.pki.pair import Pair
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR, warning_time

#: A last leaf lasts a year. A CA of ours may sign one only if it has nearly that long left.
YEAR, LAST_CA_LEFT = timedelta(days=365), timedelta(days=330)

#: Each plan asks again for each backup's paths, and signatures are slow to check.
_paths = lru_cache(maxsize=4096)(find_paths)


class HandBack(Goals):
    def __init__(self, snapshot: Snapshot, state: CaState) -> None:
        super().__init__(snapshot, state)
        self._to_restore: dict[ObjectKey, Goal | TargetData | None] = {}

    def next_for(self, target: TargetObject) -> Goal | TargetData | None:
        """Return the target's goal, or a backup that is not a certificate, or None once it is handed back."""
        if not self.is_pending(target):
            return None
        ours = self.of(target)
        if self.is_broken(target) or isinstance(target.pair, Fault):
            return ours
        if backup := self._backup_to_restore(target):
            # A hand-back that is held up must not outlast our CA.
            is_ending = self.snapshot.now >= schedule.near_its_end(self.state.current.certificate)
            return ours if self.state.staged and is_ending else backup
        return replace(ours, spec=_for_a_year(ours.spec), is_last=True) if self.has_a_last_ca else ours

    def joins_bundles(self, ca: Certificate) -> bool:
        return ca in self.state.own or ca in self.state.recorded_foreign

    def joins_ca_key(self, target: TargetObject, ca: Certificate) -> bool:
        goal = self.next_for(target)
        return isinstance(goal, Goal) and (goal.ca == ca or self.joins_bundles(ca))

    def foreign_cas_for(self, goal: Goal) -> Cas:
        return tuple(ca for ca in (goal.ca, *self.joining) if ca not in self.state.own)

    def is_pending(self, target: TargetObject) -> bool:
        """Whether the target's leaf is still ours to replace. A foreign one is so only in a distrust."""
        is_done = self.snapshot.signer.hand_back == DONE
        if isinstance(target.pair, Fault):  # Once all is done, an empty Secret is its own manager's to fill.
            return target.has_our_labels or not (is_done or any(target.contents.pair_files.values()))
        if self.trust(target).is_distrusted:
            return True
        if target.has_a_last_leaf or (is_done and not target.has_our_labels):
            return False
        generated = tuple(filter(self.snapshot.is_generated_here, self.state.own))
        return bool(target.signer_among(generated)) or has_a_leaf_that_we_wrote(target)

    @cached_property
    def last_pending(self) -> TargetObject | None:
        return next(self._pending(), None)

    def without_a_backup(self) -> TargetObject | None:
        return next((target for target in self._pending() if not self._backup_to_restore(target)), None)

    @property
    def has_a_last_ca(self) -> bool:
        return self.state.newest.certificate.not_after >= self.snapshot.now + LAST_CA_LEFT

    @cached_property
    def joining(self) -> Cas:
        """These recorded CAs belong in the trust stores, since they are in use or are a target's goal."""
        snapshot, state = self.snapshot, self.state
        ours = (state.current.certificate, state.newest.certificate) if self.last_pending else ()

        def is_a_goal(ca: Certificate) -> bool:
            targets = snapshot.targets.values() if ca in state.recorded_foreign else ()
            pending = (
                target for target in targets if target.has_a_backup_from(ca) and self.is_pending(target)
            )
            return any(
                isinstance(goal, Goal) and goal.ca == ca for goal in map(self._backup_to_restore, pending)
            )

        live = filter(snapshot.is_live, (*state.own, *state.recorded_foreign))
        return tuple(ca for ca in live if ca in ours or snapshot.is_in_use(ca) or is_a_goal(ca))

    @cached_property
    def leaving(self) -> frozenset[Certificate]:
        """All the CAs that we generated leave the trust stores, except those that a last leaf needs."""
        snapshot, targets = self.snapshot, self.snapshot.targets.values()
        held = {*snapshot.bundled_cas, *(ca for target in targets for ca in target.cas)}
        done = [target for target in targets if not self.is_pending(target)]
        ours = filter(snapshot.is_generated_here, held)
        return frozenset(ca for ca in ours if not any(snapshot.needs(target, ca) for target in done))

    @cached_property
    def why_ours_stay(self) -> Wait | Blocked | None:
        if target := self.last_pending:
            message = f"our CAs stay until {target.address} has been handed back"
            return Wait(Reason.WAITING, message, peer=target.address)
        return drop.why_kept(self.snapshot, self.leaving, "our CAs stay") if self.leaving else None

    def _pending(self) -> Iterator[TargetObject]:
        return filter(self.is_pending, self.snapshot.last_targets_first)

    def _backup_to_restore(self, target: TargetObject) -> Goal | TargetData | None:
        """The latest backup that can be restored wins."""
        if target.address not in self._to_restore:
            found = (
                self._goal_from(target, backup) if backup.chain else self._as_plain_data(target, backup)
                for backup in target.backups
            )
            self._to_restore[target.address] = next(filter(None, found), None)
        return self._to_restore[target.address]

    def _goal_from(self, target: TargetObject, backup: TargetData) -> Goal | None:
        """The backup's leaf returns if it lasts and covers the called hosts, or else its CA signs anew."""
        snapshot, now = self.snapshot, self.snapshot.now
        called = [slot.host for slot in slots_that_verify(snapshot, target)]
        cas = list(self.state.recorded_foreign)
        if not any(bundle.slots for bundle in snapshot.bundles.values()) or not called:
            # No bundle of ours verifies the target. So its CA need join none, nor be recorded.
            found = (ca for value in backup.values.values() for ca in readable_certificates(value))
            cas += (ca for ca in found if ca.is_ca or ca.is_self_issued)
        cas = [ca for ca in cas if snapshot.is_live(ca) and not snapshot.is_generated_here(ca)]
        spec = _for_a_year(keeping_called_hosts(self.trust(target))[0])

        anchor = _lasting_anchor(backup.pair.chain, spec, cas, now) if isinstance(backup.pair, Pair) else None
        if anchor and backup.leaf and all(backup.leaf.covers(host) for host in called if host):
            return Goal(anchor, spec, None, backup)
        values = (*backup.values.values(), *target.contents.values.values(), self.state.adopted.keys)
        for ca in filter(backup.chains_to, cas):
            if signer := _signer_of_a_last_leaf(ca, values, spec, now):
                return Goal(ca, spec, signer, backup)
        return None

    def _as_plain_data(self, target: TargetObject, backup: TargetData) -> TargetData | None:
        """A first backup with no certificate is an application's data, in a Secret named by mistake.

        But if a replica may serve our leaf, the backup was only a placeholder, and must not replace that.
        """
        snapshot, seen = self.snapshot, self.snapshot.round
        is_data = any(map(may_hold_a_key, backup.pair_files.values()))
        if not is_data or backup.values != read_backup(target.data, FIRST):
            return None
        if not snapshot.calls_to(target):
            return backup
        if seen is None:  # The write waits for the first round of handshakes.
            return backup if snapshot.entries_to_dial else None
        its_own = (replica for replica in seen.replicas if target.spec.serves(replica.host))
        is_served = any(replica.trusted_until(self.state.own, snapshot.now) for replica in its_own)
        return None if seen.gap or is_served else backup


def has_a_leaf_that_we_wrote(target: TargetObject) -> bool:
    """The Secret alone must tell this, as the signer may be lost. A leaf that is in a backup is foreign."""
    is_as_found = any(backup.pair_files == target.contents.pair_files for backup in target.backups)
    return target.has_our_labels and target.has_annotated_pair and not (is_as_found or target.has_a_last_leaf)


def _for_a_year(spec: Target) -> Target:
    return replace(spec, profile=Profile(YEAR, YEAR, spec.profile.key))


def _signer_of_a_last_leaf(
    ca: Certificate, values: Collection[bytes], spec: Target, now: datetime
) -> Pair | None:
    """Return the CA with its key, if that is among the values and Go would accept what it signs."""
    key = next(filter(None, (key_for(ca, value) for value in values)), None)
    if key and ca.is_ca and now + NEAR < ca.not_after:
        with suppress(CertificateError):
            check_loadable(ca, "the backup")
            signer = Pair((ca,), key)
            if _lasting_anchor((sign(signer, spec, key.public_key(), now),), spec, [ca], now):
                return signer
    return None


def _lasting_anchor(
    chain: tuple[Certificate, ...], spec: Target, cas: list[Certificate], now: datetime
) -> Certificate | None:
    """Return the CA that trusts the chain, unless that trust is near its end."""
    usage = EXTENDED_USAGES[spec.purposes[-1]]  # That is `server`, if the target has both.
    for path in _paths(chain, tuple(cas), usage).valid_at(now):
        if path.not_after - now > warning_time(path.not_after - path.not_before):
            return path.ca
    return None

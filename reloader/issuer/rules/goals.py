"""Each target's goal: a leaf from the signer's newest CA or, in a hand-back, from the earlier manager's."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from reloader.errors import CertificateError, Fault, Reason
from reloader.issuer.config.definitions import Address, Profile, Target
from reloader.issuer.rules import drop, schedule
from reloader.issuer.rules.names import EXTENDED_USAGES, keeping_called_hosts, sign
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, Wait
from reloader.issuer.rules.stores import Trust, slots_that_verify
from reloader.issuer.rules.target_object import Contents, TargetObject
from reloader.issuer.stored import copies, custody
from reloader.issuer.stored.ca_state import Cas, CaState
from reloader.issuer.stored.signer_secret import DONE
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.info import covers
from reloader.pki.loading import load
from reloader.pki.pair import Pair, is_key_of
from reloader.pki.paths import find_paths
from reloader.trust.expiry import NEAR, warning_time

#: How long a last leaf lasts, and what must be left of a CA of ours that is to sign one.
YEAR, LAST_CA_LEFT = timedelta(days=365), timedelta(days=330)

#: Each plan asks again for each backup's paths, and signatures are slow to check.
_paths = lru_cache(maxsize=4096)(find_paths)


@dataclass(frozen=True)
class Goal:
    ca: Parsed
    #: What a new leaf is made to.
    wanted: Target
    #: That CA with its key. None if the backup's own leaf will do.
    signer: Pair | None
    #: The earlier manager's values, if the target is to return to them.
    backup: Contents | None = None
    #: Whether the leaf is a last one of ours, for a target that has no way back.
    is_last: bool = False

    def covers(self, host: str) -> bool:
        if self.signer is None and self.backup and self.backup.leaf:
            return covers(self.backup.leaf, host)
        return self.wanted.serves(host)


@dataclass(frozen=True)
class Goals:
    snapshot: Snapshot
    state: CaState
    _trust: dict[Address, Trust] = field(default_factory=dict)
    _ways: dict[Address, Goal | Contents | None] = field(default_factory=dict)

    def of(self, present: TargetObject) -> Goal | Contents | None:
        """None for a target that has been handed back. Contents are a backup that is no certificate."""
        snapshot, state, trust = self.snapshot, self.state, self.trust(present)
        if snapshot.definition.hand_back and not self.is_pending(present):
            return None
        wanted = keeping_called_hosts(snapshot, trust)[0]
        ours = Goal(state.newest.certificate, wanted, state.newest.pair)
        if not present.contents.is_signed_by(ours.ca) and not trust.works:
            return Goal(
                state.current.certificate, wanted, state.current.pair
            )  # The stores have had it longest.
        if not snapshot.definition.hand_back or isinstance(present.pair, Fault):
            return ours
        if way := self.way_back(present):
            # A hand-back that is held up must not outlast our CA.
            is_ending = state.staged and snapshot.now >= schedule.near_its_end(state.current.certificate)
            return ours if is_ending else way
        return replace(ours, wanted=_for_a_year(wanted), is_last=True) if self.has_a_last_ca else ours

    def trust(self, present: TargetObject) -> Trust:
        if present.address not in self._trust:
            self._trust[present.address] = Trust(self.snapshot, self.state, present)
        return self._trust[present.address]

    def joins_all(self, ca: Parsed) -> bool:
        """Whether every store that we write gets this goal's CA."""
        return ca in self.state.own or ca in self.state.on_record

    def joins(self, present: TargetObject, ca: Parsed) -> bool:
        """Whether this target's `ca` key gets that goal's CA."""
        if not self.snapshot.definition.hand_back:
            return True
        goal = self.of(present)
        return isinstance(goal, Goal) and (goal.ca == ca or self.joins_all(ca))

    # The rest is for a hand-back.

    def is_pending(self, present: TargetObject) -> bool:
        """Whether the target is still ours to write. A leaf that is not ours is never replaced."""
        contents, is_done = present.contents, self.snapshot.signer.hand_back == DONE
        if isinstance(present.pair, Fault):  # Once all is done, an empty Secret is its own manager's to fill.
            return present.is_marked or not (is_done or any(contents.pair_files.values()))
        if self.trust(present).is_distrusted:
            return True
        if present.has_a_last_leaf or (is_done and not present.is_marked):
            return False
        if any(self.snapshot.is_ours(ca) and contents.is_signed_by(ca) for ca in self.state.own):
            return True
        return has_a_leaf_that_we_wrote(present)

    @cached_property
    def last_pending(self) -> TargetObject | None:
        return next(self._pending(), None)

    def without_a_way_back(self) -> TargetObject | None:
        return next((present for present in self._pending() if self.way_back(present) is None), None)

    @property
    def has_a_last_ca(self) -> bool:
        return self.state.newest.certificate.not_after >= self.snapshot.now + LAST_CA_LEFT

    @cached_property
    def joining(self) -> Cas:
        """The CAs on record that are a goal, or that a target or a replica needs."""
        snapshot, seen, targets = self.snapshot, self.snapshot.round, self.snapshot.targets.values()
        ours = (self.state.current.certificate, self.state.newest.certificate) if self.last_pending else ()

        def is_joining(ca: Parsed) -> bool:
            is_served = seen and seen.replica_that_needs([ca], snapshot.now)
            backed_up = (one for one in targets if any(backup.leads_to(ca) for backup in one.backups))
            pending = filter(self.is_pending, backed_up if ca in self.state.on_record else ())
            ways = (way.ca for way in map(self.way_back, pending) if isinstance(way, Goal))
            return bool(ca in ours or snapshot.target_that_needs(ca) or is_served or ca in ways)

        return tuple(filter(is_joining, filter(snapshot.is_live, (*self.state.own, *self.state.on_record))))

    @cached_property
    def leaving(self) -> frozenset[Parsed]:
        """Our CAs in any store, less those that a last leaf needs."""
        snapshot, targets = self.snapshot, self.snapshot.targets.values()
        held = {*snapshot.bundled_cas, *(ca for present in targets for ca in present.cas)}
        left = [present for present in targets if not self.is_pending(present)]
        ours = filter(snapshot.is_ours, held)
        return frozenset(ca for ca in ours if not any(snapshot.needs(present, ca) for present in left))

    @cached_property
    def why_ours_stay(self) -> Wait | Blocked | None:
        if present := self.last_pending:
            message = f"our CAs stay until {present.address} has been handed back"
            return Wait(Reason.WAITING, message, peer=present.address)
        return drop.why_kept(self.snapshot, self.leaving, "our CAs stay") if self.leaving else None

    def way_back(self, present: TargetObject) -> Goal | Contents | None:
        """From the latest backup that offers one. With none, the target is left a last leaf of ours."""
        if present.address not in self._ways:
            ways = (self._way_from(present, backup) for backup in present.backups)
            self._ways[present.address] = next(filter(None, ways), None)
        return self._ways[present.address]

    def _pending(self) -> Iterator[TargetObject]:
        return filter(self.is_pending, self.snapshot.last_targets_first)

    def _way_from(self, present: TargetObject, backup: Contents) -> Goal | Contents | None:
        snapshot, now = self.snapshot, self.snapshot.now
        if not backup.chain:
            is_data = any(map(custody.may_hold_a_key, backup.pair_files.values()))
            is_first = backup.values == copies.read(present.data, copies.FIRST)
            return backup if is_data and is_first and not self._may_be_served(present) else None
        called = [slot.host for slot in slots_that_verify(snapshot, present)]
        cas = list(self.state.on_record)
        if not any(bundle.slots for bundle in snapshot.bundles.values()) or not called:
            # No bundle of ours verifies the target. So its CA need join none, nor be on record.
            found = (ca for value in backup.values.values() for ca in custody.readable_certificates(value))
            cas += (ca for ca in found if ca.extensions.is_ca or ca.is_self_issued)
        cas = [ca for ca in cas if snapshot.is_live(ca) and not snapshot.is_ours(ca)]
        wanted = _for_a_year(keeping_called_hosts(snapshot, self.trust(present))[0])

        pair = backup.pair
        anchor = _lasting_anchor(pair.parsed, wanted, cas, now) if isinstance(pair, Pair) else None
        if anchor and backup.leaf and all(covers(backup.leaf, host) for host in called if host):
            return Goal(anchor, wanted, None, backup)
        values = (*backup.values.values(), *present.contents.values.values(), self.state.adopted.keys)
        for ca in filter(backup.leads_to, cas):
            if signer := _signer_of_a_last_leaf(ca, values, wanted, now):
                return Goal(ca, wanted, signer, backup)
        return None

    def _may_be_served(self, present: TargetObject) -> bool:
        """Then its backup was a placeholder, which must not replace the leaf."""
        snapshot, seen = self.snapshot, self.snapshot.round
        if not any(present.target.serves(slot.host) for _, slot in snapshot.calls):
            return False
        if seen is None:  # It waits for the first round, if there is to be one.
            return not snapshot.entries_to_dial
        its_own = (replica for replica in seen.replicas if present.target.serves(replica.host))
        return bool(seen.gap) or any(
            replica.trusted_until(self.state.own, snapshot.now) for replica in its_own
        )


def has_a_leaf_that_we_wrote(present: TargetObject) -> bool:
    """By the Secret alone. A leaf that we only labelled has a backup."""
    is_as_found = any(backup.pair_files == present.contents.pair_files for backup in present.backups)
    return present.is_marked and present.has_our_pair and not (is_as_found or present.has_a_last_leaf)


def _for_a_year(target: Target) -> Target:
    return replace(target, profile=Profile(YEAR, YEAR, target.profile.key))


def _signer_of_a_last_leaf(
    ca: Parsed, values: Collection[bytes], wanted: Target, now: datetime
) -> Pair | None:
    """The CA with its key, if that is among the values and Go would accept what it signs."""
    key = next((key for value in values for key in custody.keys_in(value) if is_key_of(ca, key)), None)
    if key and ca.extensions.is_ca and now + NEAR < ca.not_after:
        with suppress(CertificateError):
            signer = Pair((load(ca, "the copy"),), key)
            if _lasting_anchor((parse(sign(signer, wanted, key.public_key(), now)),), wanted, [ca], now):
                return signer
    return None


def _lasting_anchor(
    chain: tuple[Parsed, ...], wanted: Target, cas: list[Parsed], now: datetime
) -> Parsed | None:
    """The CA that trusts the chain, unless that trust is near its end."""
    usage = EXTENDED_USAGES[wanted.purposes[-1]].dotted_string  # A server's, if it is one.
    for path in _paths(chain, tuple(cas), usage).valid_at(now):
        if path.not_after - now > warning_time(path.not_after - path.not_before):
            return parse(path.ca)
    return None

"""What a target holds after a write: a new leaf, its present one or a restored one, and the CAs beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules import backups, drop
from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.leaf_names import sign
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Write
from reloader.issuer.rules.trust_stores import LeafTrust
from reloader.issuer.stored.annotations import Changes, amended_secret
from reloader.issuer.stored.backups import Values
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.pem_values import readable_keys
from reloader.issuer.stored.records import Switched, Switching, switch_annotations, tag
from reloader.issuer.stored.targets import LAST_LEAF, TargetData, without_our_labels, write_target
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.certificate import Certificate
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import Pair

#: A `ca` key keeps this many foreign CAs when its foreign leaf is replaced.
MAX_KEPT = 16


@dataclass(frozen=True)
class TargetWrites:
    goals: Goals
    target: TargetObject
    goal: Goal
    #: Each write stores this record, while the target waits to switch.
    switching: Switching | None = None

    @property
    def snapshot(self) -> Snapshot:
        return self.goals.snapshot

    @property
    def trust(self) -> LeafTrust:
        return self.goals.trust(self.target)

    @cached_property
    def backup(self) -> Values | Blocked:
        return backups.for_target(self.goals, self.target)

    @property
    def backup_note(self) -> str:
        return backups.describe(self._backup_files)

    def new_leaf(
        self, goal: Goal, reason: Reason | IssuerReason, why: str, annotations: Changes | None = None
    ) -> Write:
        """Issue a leaf for `goal`. While a switch waits, a renewal's goal is still the old CA."""
        signer, kept = goal.signer, self._kept_with_a_new_leaf
        assert signer is not None
        changes = {LAST_LEAF: "true" if goal.is_last else None, **(annotations or {})}

        def build(key: PrivateKey | None, now: datetime) -> Object:
            assert key is not None
            pair = Pair((sign(signer, goal.spec, key.public_key(), now, self.snapshot.lead),), key)
            return self._with_our_leaf(pair, goal.ca, goal.spec.profile, kept, changes)

        what = "a last leaf, of a year" if goal.is_last else "a leaf"
        message = f"{why}; issuing {what}{self.backup_note}"
        return Write(
            reason, message, build=build, new_key=goal.spec.profile.key, is_urgent=True, rotates=True
        )

    def same_leaf(self) -> Object:
        """Return the Secret with all but its leaf up to date. It gets our labels only with a leaf of ours."""
        target, ca = self.target, self.trust.our_ca
        assert target.item is not None
        if ca and isinstance(target.pair, Pair):
            return self._with_our_leaf(
                target.pair, ca, target.profile_in_force, self._kept, {LAST_LEAF: None}
            )
        # A `ca` key that does not trust the leaf is of no use to anyone, and stays as it is.
        anchor = next(iter(self.trust.anchors_among(target.cas)), None)
        files = {**self._backup_files, **self._ca_file(anchor, self._kept)} if anchor else {}
        return amended_secret(
            target.item, files, annotations=switch_annotations(self.switching, target.switched)
        )

    def restore(self, backup: TargetData) -> Write:
        """Put the backup's leaf back, or sign a last one with its CA. Our labels leave with our leaf."""
        goal, keys = self.goal, backup.keys
        assert self.target.item is not None
        item = without_our_labels(self.target.item)
        # The earlier key is used again, so that the Secret is as near as can be to how it was.
        old_key = next(iter(readable_keys(backup.pair_files[keys.key])), None)

        def build(new_key: PrivateKey | None, now: datetime) -> Object:
            files = backup.pair_files
            if goal.signer and (key := old_key or new_key):
                pair = Pair((sign(goal.signer, goal.spec, key.public_key(), now, self.snapshot.lead),), key)
                files = {keys.cert: pair.cert_pem, keys.key: files[keys.key] if old_key else pair.key_pem}
            switched = Switched(now, TargetData(keys, files).issuer)
            files = {**self._backup_files, **self._ca_file(goal.ca, self._kept_with_a_new_leaf), **files}
            return amended_secret(item, files, annotations=switch_annotations(None, switched))

        if goal.signer:
            message = (
                f"the leaf in its backup will not do; signing a last one, of a year, with the CA {goal.ca}"
            )
        else:
            message = "restoring the leaf and key from its backup"
        new_key = goal.spec.profile.key if goal.signer and not old_key else None
        message += self.backup_note
        return Write(IssuerReason.HANDING_BACK, message, build=build, new_key=new_key, rotates=True)

    @cached_property
    def why_foreign_cas_are_kept(self) -> Rest | None:
        """The foreign CAs that the `ca` key kept at a switch stay for as long as they would in a bundle."""
        cas, switched = self._kept_at_the_switch, self.target.switched
        if not (switched and cas):
            return None
        kept = drop.why_foreign_cas_are_kept(
            self.snapshot, cas, switched.at + drop.rollback_time(self.snapshot)
        )
        return kept and kept.looking_again(*map(self.snapshot.expiry, cas))

    @cached_property
    def _foreign(self) -> list[Certificate]:
        own = self.goals.state.own_with_roots
        return [ca for ca in self.target.cas if ca not in own and self.snapshot.is_live(ca)]

    @property
    def _kept_at_the_switch(self) -> list[Certificate]:
        return [
            ca for ca in self._foreign if self.target.switched and tag(ca.der) in self.target.switched.kept
        ]

    @property
    def _foreign_leaf_works(self) -> bool:
        return not self.trust.our_ca and self.trust.works

    @cached_property
    def _kept(self) -> list[Certificate]:
        """These foreign CAs belong in the `ca` key. One that is added later stays only if a peer needs it."""
        snapshot, kept = self.snapshot, list(self.goals.foreign_cas_for(self.goal))
        if self._foreign_leaf_works:
            return kept + self.trust.anchors_among(self._foreign) + self._foreign
        if snapshot.definition.hand_back or self.why_foreign_cas_are_kept:
            kept += self._kept_at_the_switch
        added = [ca for ca in self._foreign if ca not in kept]
        return kept + [ca for ca in added if snapshot.target_that_needs(ca) not in (None, self.target)]

    @property
    def _kept_with_a_new_leaf(self) -> list[Certificate]:
        return list(dict.fromkeys(self._kept))[: MAX_KEPT if self._foreign_leaf_works else None]

    @property
    def _backup_files(self) -> Values:
        """A write whose backup is blocked is still planned, and then refused."""
        return {} if isinstance(self.backup, Blocked) else self.backup

    def _with_our_leaf(
        self, pair: Pair, ca: Certificate, profile: Profile, kept: Sequence[Certificate], annotations: Changes
    ) -> Object:
        target, keys = self.target, self.target.spec.keys
        files = {**self._backup_files, **self._ca_file(ca, kept)}
        # A server must send these after its leaf, for a client that trusts only the root.
        intermediates = [each for each in self.goals.state.path_to_root(ca) if not each.is_self_issued]
        if pair != target.pair or not set(intermediates) <= set(pair.chain):
            files |= {keys.cert: pem.write_certificates([pair.leaf, *intermediates]), keys.key: pair.key_pem}
        changes = {**switch_annotations(self.switching, self._switched(kept)), **annotations}
        spec = replace(target.spec, profile=profile)
        return write_target(target.item, spec, self.snapshot.identity, pair.leaf, files, changes)

    def _switched(self, kept: Sequence[Certificate]) -> Switched | None:
        """Record which foreign CAs are kept. Their time begins again at a switch, or when one is added."""
        tags, before = frozenset(tag(ca.der) for ca in kept), self.target.switched
        if not (tags and self.target.spec.keys.ca):
            return None
        if before and tags <= before.kept and not self._foreign_leaf_works:
            return replace(before, kept=tags)
        return Switched(self.snapshot.now, "", tags)

    def _ca_file(self, leafs_ca: Certificate, kept: Sequence[Certificate]) -> dict[str, bytes]:
        """The leaf's CA comes first, since some programs read no further."""
        name, state = self.target.spec.keys.ca, self.goals.state
        # cert-controller keeps its CA only if that comes first, and its key is in the same Secret.
        previous = [
            ca for ca in self.target.previous_cas if ca not in state.own and self.snapshot.is_live(ca)
        ]
        first = list(dict.fromkeys([*previous[:1], leafs_ca]))
        rest = state.own_with_roots.union(kept).difference(first)
        return {name: pem.write_certificates(first) + as_bundle(rest)} if name else {}

"""What a target holds after a write: a new pair or its own, and the CAs beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules import backups, drop
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.names import sign
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Write
from reloader.issuer.rules.stores import Trust
from reloader.issuer.rules.target_object import Contents, TargetObject
from reloader.issuer.stored import annotations, copies, custody, switches, targets
from reloader.issuer.stored.ca_state import as_bundle
from reloader.issuer.stored.switches import Switched, Switching, tag
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import Pair

#: How many of others' CAs a `ca` key keeps when its leaf is replaced.
MAX_KEPT = 16

_Notes = Mapping[str, str | None]


@dataclass(frozen=True)
class TargetCase:
    goals: Goals
    present: TargetObject
    goal: Goal

    @property
    def snapshot(self) -> Snapshot:
        return self.goals.snapshot

    @property
    def trust(self) -> Trust:
        return self.goals.trust(self.present)

    @property
    def profile(self) -> Profile:
        """What the present leaf goes by."""
        recorded = annotations.annotation(self.present.item, annotations.CERT_CONFIG)
        return annotations.in_force(self.present.target.profile, recorded)

    @cached_property
    def backup(self) -> backups.Change:
        """What any write does to the copies."""
        held = (*self.present.contents.chain, *self.present.cas)
        if self.trust.is_distrusted or any(map(self.snapshot.is_distrusted, held)):
            return copies.removal(self.present.data)
        return backups.for_target(self.goals, self.present)

    @property
    def copied(self) -> Mapping[str, bytes]:
        """The same, for a write that is not refused."""
        return {} if isinstance(self.backup, Blocked) else self.backup

    @cached_property
    def why_theirs_are_kept(self) -> Rest | None:
        """For the CAs that its `ca` key kept at an earlier switch."""
        if not (self.present.switched and self._recorded):
            return None
        until = self.present.switched.at + drop.rollback_time(self.snapshot)
        kept = drop.why_theirs_are_kept(self.snapshot, self._recorded, until)
        return kept and kept.looking_again(*(ca.not_after + self.snapshot.lead for ca in self._recorded))

    def with_its_own_pair(self, clock: Switching | None) -> Object:
        """The Secret with everything but its pair brought up to date. Our labels arrive with our leaf."""
        present, pair, kept = self.present, self.present.pair, self._kept
        if self.trust.is_our_leaf and isinstance(pair, Pair):
            ca = next(filter(present.contents.is_signed_by, self.goals.state.own))
            is_whole = set(self._intermediates(ca)) <= set(pair.parsed)
            files = self._ca_file(ca, kept) | ({} if is_whole else self._pair_files(pair, ca))
            notes = switches.notes(clock, self._record(kept)) | {targets.LAST_LEAF: None}
            return self._marked(pair.leaf, self.profile, files, notes)
        # A `ca` key that does not trust the leaf is of no use to anyone, and stays as it is.
        anchor = next(iter(self.trust.among(present.cas)), None)
        files = {**self.copied, **self._ca_file(anchor, kept)} if anchor else {}
        return self._amended(present.item, files, switches.notes(clock, present.switched))

    def issuing(
        self,
        goal: Goal,
        reason: Reason | IssuerReason,
        why: str,
        clock: Switching | None = None,
        notes: _Notes | None = None,
    ) -> Write:
        """A new leaf from a CA of the signer."""
        signer, kept = goal.signer, self._kept_by_a_new_leaf
        assert signer is not None
        record = switches.notes(clock, self._record(kept))
        noted = {**record, targets.LAST_LEAF: "true" if goal.is_last else None, **(notes or {})}

        def build(key: PrivateKey | None, now: datetime) -> Object:
            assert key is not None
            leaf = sign(signer, goal.wanted, key.public_key(), now, self.snapshot.lead)
            files = self._pair_files(Pair((leaf,), key), goal.ca) | self._ca_file(goal.ca, kept)
            return self._marked(leaf, goal.wanted.profile, files, noted)

        what = "a last leaf, of a year" if goal.is_last else "a leaf"
        message = f"{why}; issuing {what}{backups.describe(self.copied)}"
        return Write(
            reason, message, build=build, new_key=goal.wanted.profile.key, is_urgent=True, rotates=True
        )

    def returning(self) -> Write:
        """The earlier manager's leaf, or a last one from its CA. Our labels leave with our leaf."""
        present, goal, backup = self.present, self.goal, self.goal.backup
        assert backup is not None and present.item is not None
        keys, item = goal.wanted.keys, targets.unmarked(present.item, present.target.secret)
        # The earlier key is used again, so that the Secret is as near as can be to how it was.
        old_key = next(iter(custody.keys_in(backup.pair_files[keys.key])), None)

        def build(new_key: PrivateKey | None, now: datetime) -> Object:
            files = backup.pair_files
            if goal.signer and (key := old_key or new_key):
                pair = Pair((sign(goal.signer, goal.wanted, key.public_key(), now, self.snapshot.lead),), key)
                files = {keys.cert: pair.cert_pem, keys.key: files[keys.key] if old_key else pair.key_pem}
            issuer = Contents(present.target, files).issuer
            files = {**self.copied, **self._ca_file(goal.ca, self._kept_by_a_new_leaf), **files}
            return self._amended(item, files, switches.notes(None, Switched(now, issuer)))

        if goal.signer:
            message = f"its copied leaf will not do; signing a last one, of a year, with the CA {goal.ca}"
        else:
            message = "putting its copied leaf and key back"
        new_key = goal.wanted.profile.key if goal.signer and not old_key else None
        message += backups.describe(self.copied)
        return Write(IssuerReason.HANDING_BACK, message, build=build, new_key=new_key, rotates=True)

    @cached_property
    def _theirs(self) -> list[Parsed]:
        own = self.goals.state.own_with_roots
        return [ca for ca in self.present.cas if ca not in own and self.snapshot.is_live(ca)]

    @property
    def _recorded(self) -> list[Parsed]:
        switched = self.present.switched
        return [ca for ca in self._theirs if switched and tag(ca.der) in switched.kept]

    @property
    def _has_their_leaf(self) -> bool:
        return not self.trust.is_our_leaf and self.trust.works

    @cached_property
    def _kept(self) -> list[Parsed]:
        """Others' CAs that belong in the `ca` key. One that another writer adds stays only for a peer."""
        snapshot, own = self.snapshot, self.goals.state.own
        coming = (self.goal.ca, *self.goals.joining) if snapshot.definition.hand_back else ()
        kept = [ca for ca in coming if ca not in own]
        if self._has_their_leaf:
            return kept + self.trust.among(self._theirs) + self._theirs
        kept += self._recorded if snapshot.definition.hand_back or self.why_theirs_are_kept else []
        unknown = [ca for ca in self._theirs if ca not in kept]
        return kept + [ca for ca in unknown if snapshot.target_that_needs(ca) not in (None, self.present)]

    @property
    def _kept_by_a_new_leaf(self) -> list[Parsed]:
        return list(dict.fromkeys(self._kept))[: MAX_KEPT if self._has_their_leaf else None]

    def _record(self, kept: Sequence[Parsed]) -> Switched | None:
        tags, before = frozenset(tag(ca.der) for ca in kept), self.present.switched
        if not (tags and self.present.target.keys.ca):
            return None
        if before and tags <= before.kept and not self._has_their_leaf:
            return replace(before, kept=tags)
        return Switched(self.snapshot.now, "", tags)

    def _ca_file(self, leafs_ca: Parsed, kept: Sequence[Parsed]) -> dict[str, bytes]:
        """The leaf's CA is first, since some programs read no further."""
        target, state = self.present.target, self.goals.state
        # cert-controller keeps its CA only if that comes first, and its key lies beside it.
        with_keys = self.present.cas_with_keys if target.keep_previous_ca else ()
        previous = [ca for ca in with_keys if ca not in state.own and self.snapshot.is_live(ca)]
        first = list(dict.fromkeys([*previous[:1], leafs_ca]))
        rest = state.own_with_roots.union(kept).difference(first)
        return {target.keys.ca: pem.write_certificates(first) + as_bundle(rest)} if target.keys.ca else {}

    def _intermediates(self, ca: Parsed) -> list[Parsed]:
        """What a server must send after its leaf, for a client that trusts only the root."""
        return [each for each in self.goals.state.path_up(ca) if not each.is_self_issued]

    def _pair_files(self, pair: Pair, ca: Parsed) -> dict[str, bytes]:
        keys = self.present.target.keys
        return {
            keys.cert: pem.write_certificates([pair.leaf, *self._intermediates(ca)]),
            keys.key: pair.key_pem,
        }

    def _marked(
        self, leaf: x509.Certificate, profile: Profile, files: dict[str, bytes], notes: _Notes
    ) -> Object:
        target, files = replace(self.present.target, profile=profile), {**self.copied, **files}
        return targets.write_target(self.present.item, target, self.snapshot.identity, leaf, files, notes)

    def _amended(self, item: Object | None, files: Mapping[str, bytes], notes: _Notes) -> Object:
        name = self.present.target.secret
        return annotations.amended_secret(item, name, labels={}, annotations=notes, files=files)

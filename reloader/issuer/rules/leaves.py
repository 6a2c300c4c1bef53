"""What a target's checks are given, and what the target holds after a write."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from cryptography import x509

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Target, Usage
from reloader.issuer.rules import distrust, keeping, previous_ca
from reloader.issuer.rules.objects import TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write
from reloader.issuer.stored import copies
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.targets import write_target
from reloader.kube.cabundles import Reference
from reloader.kube.resources import Object
from reloader.pki import pem
from reloader.pki.go import names
from reloader.pki.go.certificate import Parsed
from reloader.pki.hosts import host_or_none
from reloader.pki.info import allows, covers
from reloader.pki.issue import (
    CLIENT_AUTH,
    MAX_COMMON_NAME,
    SERVER_AUTH,
    alternative_name,
    sign_leaf,
    subject_name,
)
from reloader.pki.keys import PrivateKey, PublicKey
from reloader.pki.pair import Pair

EXTENDED_USAGES = {Usage.SERVER: SERVER_AUTH, Usage.CLIENT: CLIENT_AUTH}


@dataclass(frozen=True)
class TargetCase:
    snapshot: Snapshot
    present: TargetObject
    state: CaState
    #: What a new leaf is made to: the config, with any host that the leaf must not lose.
    wanted: Target
    now: datetime
    #: The CA that a hand-back is about to return to.
    returning: Parsed | None = None

    @property
    def pair(self) -> Pair:
        """For the checks that come after `has_no_usable_pair`."""
        assert isinstance(self.present.pair, Pair)
        return self.present.pair

    @property
    def keeps_names(self) -> bool:
        return self.wanted != self.present.target

    @cached_property
    def copies(self) -> keeping.Copying:
        """What any write does to the copies."""
        if distrust.is_in_target(self.snapshot, self.present, self.now):
            return copies.removal(self.present.data)
        return keeping.for_target(self.present, self.snapshot.bundled_cas)

    @property
    def copied(self) -> Mapping[str, bytes]:
        """The same, for a write that is not vetoed."""
        return {} if isinstance(self.copies, Step) else self.copies

    @cached_property
    def theirs(self) -> Parsed | None:
        """Another's CA that belongs in the `ca` key."""
        if self.returning or not self.wanted.keep_previous_ca:
            return self.returning
        return previous_ca.to_keep(self.snapshot, self.present, self.now)

    @property
    def cas(self) -> bytes:
        """What the `ca` key should hold."""
        ours = self.state.target_bundle
        theirs = pem.write_certificates([self.theirs]) if self.theirs else b""
        if theirs in ours:
            return ours
        return ours + theirs if self.wanted.keep_previous_ca is False else theirs + ours

    @cached_property
    def with_its_own_pair(self) -> Object:
        """The Secret with everything but its pair brought up to date."""
        lacks_an_intermediate = not set(self.state.intermediates) <= set(self.pair.parsed)
        return self._secret(self.pair.leaf, self._pair_files(self.pair) if lacks_an_intermediate else {}, {})

    def issue(
        self,
        reason: Reason | IssuerReason,
        why: str,
        *,
        is_urgent: bool = True,
        notes: Mapping[str, str] | None = None,
    ) -> Step:
        def build(key: PrivateKey | None, now: datetime) -> Object:
            assert key is not None
            leaf = sign(self.state.stored_ca.pair, self.wanted, key.public_key(), now)
            return self._secret(leaf, self._pair_files(Pair((leaf,), key)), notes or {})

        write = Write(build, self.wanted.profile.key, is_urgent=is_urgent, rotates=True)
        return Step(
            reason, f"{why}; issuing a leaf{keeping.describe(self.copied)}", write, has_our_config=True
        )

    def _pair_files(self, pair: Pair) -> dict[str, bytes]:
        keys = self.wanted.keys
        return {
            keys.cert: pem.write_certificates([pair.leaf, *self.state.intermediates]),
            keys.key: pair.key_pem,
        }

    def _secret(self, leaf: x509.Certificate, files: dict[str, bytes], notes: Mapping[str, str]) -> Object:
        present = self.present
        if ca_key := present.target.keys.ca:
            files = files | {ca_key: self.cas}
        return write_target(
            present.item, present.target, self.snapshot.identity, leaf, {**self.copied, **files}, notes
        )


def subject_of(target: Target) -> x509.Name:
    return subject_name(target.user or target.hostnames[0][:MAX_COMMON_NAME], target.groups)


def sign(ca: Pair, target: Target, key: PublicKey, now: datetime) -> x509.Certificate:
    return sign_leaf(
        ca,
        key,
        subject=subject_of(target),
        usages=[EXTENDED_USAGES[usage] for usage in target.purposes],
        names=[alternative_name(host) for host in target.hostnames],
        lifetime=target.profile.lifetime,
        now=now,
    )


def keeping_called_hosts(snapshot: Snapshot, present: TargetObject) -> tuple[Target, Fault | None]:
    """The target with the hosts that its leaf must not lose, and the fault if the config lacks any."""
    target, leaf = present.target, present.leaf
    if leaf is None or not allows(leaf, SERVER_AUTH):
        return target, None
    covered = [name.text for name in leaf.extensions.names if name.kind in (names.DNS, names.IP)]
    if not (dropped := [host for host in covered if not target.serves(host)]):
        return target, None
    callers: dict[str, str] = {}
    for bundle in snapshot.bundles.values():
        if bundle.unreadable and isinstance(bundle.place, Reference):
            callers = dict.fromkeys(dropped, f"{bundle} cannot be read, and may call") | callers
        for host in filter(None, (host_or_none(slot.host) for slot in bundle.slots)):
            if covers(leaf, host) and not target.serves(host):
                callers[host] = f"{bundle} calls"
    if not callers:
        return target, None
    host = min(callers)
    fault = Fault(
        Reason.WAITING,
        f"{callers[host]} {host}, which its leaf covers and the config does not, so the leaf keeps that name",
        "correct `service` or `hostnames`, or list both names while a Service is renamed",
    )
    return _also_serving(target, callers), fault


def _also_serving(target: Target, hosts: Collection[str]) -> Target:
    usages = target.usages if Usage.SERVER in target.purposes else tuple(sorted(Usage))
    return replace(target, hostnames=tuple(sorted({*target.hostnames, *hosts})), usages=usages)

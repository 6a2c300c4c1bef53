"""What a leaf is made out to. Its names come from the config, or from a leaf that this signer issued."""

from dataclasses import replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.config.definitions import Target, Usage
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, Wait, blocked
from reloader.issuer.rules.stores import Trust
from reloader.kube.cabundles import Reference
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
from reloader.pki.keys import PublicKey
from reloader.pki.pair import Pair

EXTENDED_USAGES = {Usage.SERVER: SERVER_AUTH, Usage.CLIENT: CLIENT_AUTH}


def subject_of(target: Target) -> x509.Name:
    return subject_name(target.user or target.hostnames[0][:MAX_COMMON_NAME], target.groups)


def sign(
    ca: Pair, target: Target, key: PublicKey, now: datetime, lead: timedelta = timedelta(0)
) -> x509.Certificate:
    return sign_leaf(
        ca,
        key,
        subject=subject_of(target),
        usages=[EXTENDED_USAGES[usage] for usage in target.purposes],
        names=[alternative_name(host) for host in target.hostnames],
        lifetime=target.profile.lifetime,
        now=now,
        lead=lead,
    )


def hosts_in(leaf: Parsed) -> list[str]:
    return [name.text for name in leaf.extensions.names if name.kind in (names.DNS, names.IP)]


def keeping_called_hosts(snapshot: Snapshot, trust: Trust) -> tuple[Target, Wait | Blocked | None]:
    """The target with the hosts that its leaf must not lose, and why, if the config lacks any."""
    target, leaf = trust.present.target, trust.present.leaf
    if leaf is None or not allows(leaf, SERVER_AUTH):
        return target, None
    dropped = [host for host in hosts_in(leaf) if not target.serves(host)]
    # In a distrust the signer has forgotten its CAs, but the bundles still hold them.
    earlier = (ca for ca in snapshot.bundled_cas if snapshot.is_distrusted(ca) and snapshot.is_ours(ca))
    if not (dropped and (trust.is_our_leaf or any(map(trust.present.contents.is_signed_by, earlier)))):
        return target, None
    if not snapshot.search.is_since(None):
        wait = Wait(Reason.WAITING, "it keeps its names until its callers are known", wants_search=True)
        failure = snapshot.search.failure
        return _also_serving(target, dropped), blocked(f"{wait.message}: {failure}") if failure else wait
    callers: dict[str, str] = {}
    for bundle in (*snapshot.bundles.values(), *snapshot.callers.values()):
        if bundle.unreadable and isinstance(bundle.place, Reference):
            callers = dict.fromkeys(dropped, f"{bundle} cannot be read, and may call") | callers
    for bundle, slot in snapshot.calls:
        if (host := host_or_none(slot.host)) and covers(leaf, host) and not target.serves(host):
            callers[host] = f"{bundle} calls"
    if not callers:
        return target, None
    host = min(callers)
    return _also_serving(target, list(callers)), blocked(
        f"{callers[host]} {host}, which its leaf covers and the config does not, so the leaf keeps that name",
        "correct `service` or `hostnames`, or list both names while a Service is renamed",
    )


def _also_serving(target: Target, hosts: list[str]) -> Target:
    usages = target.usages if Usage.SERVER in target.purposes else tuple(sorted(Usage))
    return replace(target, hostnames=tuple(sorted({*target.hostnames, *hosts})), usages=usages)

"""The harm that a write to a target could do, which its decision checks for first. Pure."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.issuer.config.definitions import Name, Target, Usage
from reloader.issuer.decide import schedule
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.decide.inherit import to_inherit
from reloader.issuer.decide.observed import BundleObject, TargetObject, is_only_a_ca
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret, fingerprint
from reloader.kube.cabundles import Reference
from reloader.kube.resources import secret_data
from reloader.pki.go import names
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.hosts import host_or_none
from reloader.pki.info import allows, covers, rfc3339
from reloader.pki.issue import SERVER_AUTH
from reloader.pki.pair import CERT, KEY, is_key_of


@dataclass(frozen=True, kw_only=True)
class Facts:
    present: TargetObject
    identity: str
    signer_name: Name
    signer: CaState | UnmanagedSecret
    settle: timedelta
    bundles: Collection[BundleObject] = ()
    #: Whether to put up with a leaf that was made under another config.
    tolerate_other_config: bool = False


def wrong_type(present: TargetObject) -> str | None:
    keys = present.target.keys
    if (present.item or {}).get("type") != annotations.TLS_TYPE or (keys.cert, keys.key) == (CERT, KEY):
        return None
    return (
        f"it is of type {annotations.TLS_TYPE}, so with other `keys` its {CERT} would go stale; "
        "drop `keys`, name another Secret, or delete this one"
    )


def endangered_key(present: TargetObject, signer: CaState) -> str | None:
    """A typo can make a target of a CA's Secret, or point `keys` at the `ca.key` beside a leaf."""
    data, keys = secret_data(present.item or {}), present.target.keys
    own = set(map(parse, signer.own))
    cas = {ca for value in data.values() for ca in custody.certificates_in(value) if is_only_a_ca(ca)} - own
    for name in filter(None, (keys.key, keys.cert, keys.ca) if cas else ()):
        value = data.get(name, b"")
        is_a_cas = any(is_key_of(ca, key) for key in custody.keys_in(value) for ca in cas)
        is_beside_a_ca = name == keys.key and not present.leaf and not cas.isdisjoint(present.chain)
        if is_a_cas or (is_beside_a_ca and custody.may_hold_a_key(value)):
            return f"its {name} holds a CA's key, and is left as it is; name another Secret, or other `keys`"
    return None


def keeping_called_hosts(facts: Facts) -> tuple[Target, str]:
    """The target with the hosts that its leaf must not lose, and the fault if the config lacks any."""
    target, leaf = facts.present.target, facts.present.leaf
    if leaf is None or not allows(leaf, SERVER_AUTH):
        return target, ""
    serves = Usage.SERVER in target.purposes
    covered = [name.text for name in leaf.extensions.names if name.kind in (names.DNS, names.IP)]
    if not (dropped := [host for host in covered if not (serves and _is_among(host, target.hostnames))]):
        return target, ""
    called: dict[str, str] = {}
    for bundle in (each for each in facts.bundles if isinstance(each.place, Reference)):
        if bundle.unreadable:
            called = dict.fromkeys(dropped, f"{bundle} cannot be read, and may call") | called
        for host in filter(None, (host_or_none(slot.host) for slot in bundle.slots)):
            if covers(leaf, host) and not (serves and _is_among(host, target.hostnames)):
                called[host] = f"{bundle} calls"
    if not called:
        return target, ""
    host = min(called)
    fault = (
        f"{called[host]} {host}, which its leaf covers and the config does not, so the leaf keeps that name; "
        "correct `service` or `hostnames`, or list both names while a Service is renamed"
    )
    usages = target.usages if serves else tuple(sorted(Usage))
    return replace(target, hostnames=tuple(sorted({*target.hostnames, *called})), usages=usages), fault


def await_trust(facts: Facts, signer: CaState, now: datetime) -> Decision | None:
    """A leaf that a bundle trusts is replaced only once that bundle has settled on the new leaf's CA.

    A promotion has seen to that already, but not for an object that was added later, nor for an external CA.
    """
    leaf, ca = facts.present.leaf, parse(signer.stored_ca.certificate)
    if leaf is None or leaf.is_issued_by(ca) or not leaf.not_before <= now < leaf.not_after:
        return None
    is_ours = any(leaf.is_issued_by(parse(each)) for each in signer.own)
    is_distrusted = facts.present.anchor and fingerprint(facts.present.anchor) in signer.distrusted
    awaited, ends = [], [leaf]
    for bundle in facts.bundles:
        vouching = _vouching(facts, bundle, signer, now)
        if vouching or (bundle.unreadable and not is_ours and not is_distrusted):
            ready_at = max(bundle.held_since.get(ca, now) + facts.settle, ca.not_before)
            if now < ready_at or not bundle.holds(ca):
                awaited.append((bundle, ready_at))
                ends += [max(vouching, key=lambda each: each.not_after)] if vouching else []
    faults = [f"{bundle}: {bundle.fault}" for bundle, _ in awaited if bundle.fault]
    deadline = min(schedule.last_call(each, is_blocked=bool(faults)) for each in ends)
    if not awaited or now >= deadline:
        return None
    if faults:
        message = f"it keeps its leaf until {rfc3339(deadline)} at the latest, for {faults[0]}"
        return Decision(IssuerReason.BLOCKED, message, look_again=deadline)
    if lagging := [bundle for bundle, _ in awaited if not bundle.holds(ca)]:
        message = f"it keeps its leaf until {lagging[0]} has the signer's CA"
        return Decision(Reason.WAITING, message, look_again=deadline)
    ready_at = min(max(ready_at for _, ready_at in awaited), deadline)
    message = f"it keeps its leaf until the signer's CA has settled, at {rfc3339(ready_at)}"
    return Decision(Reason.SETTLING, message, look_again=ready_at)


def await_record(facts: Facts, signer: CaState, now: datetime) -> Decision | None:
    """The leaf may be all that shows a CA to be needed, so it stays until the signer has recorded that CA."""
    present = facts.present
    if signer.is_external or present.leaf is None:
        return None
    deadline = schedule.last_call(present.leaf, is_blocked=True)
    unrecorded = (
        ca for bundle in facts.bundles for ca in to_inherit(bundle, facts.signer_name, signer, [present], now)
    )
    if now < deadline and any(present.needs(ca, now) for ca in unrecorded):
        message = "it keeps its leaf until the signer has recorded that leaf's CA"
        return Decision(Reason.WAITING, message, look_again=deadline)
    return None


def _vouching(facts: Facts, bundle: BundleObject, signer: CaState, now: datetime) -> list[Parsed]:
    """The CAs by which the bundle trusts the present leaf, or will once it is written."""
    coming = to_inherit(bundle, facts.signer_name, signer, [facts.present], now)
    return [
        ca
        for ca in {*bundle.cas, *signer.inherited.get(str(bundle), ()), *coming}
        if ca.not_before <= now < ca.not_after
        and facts.present.needs(ca, now)
        and fingerprint(ca) not in signer.distrusted
    ]


def _is_among(host: str, hostnames: Collection[str]) -> bool:
    host = host.lower()
    return host in hostnames or f"*.{host.partition('.')[2]}" in hostnames

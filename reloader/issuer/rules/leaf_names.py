"""The names in a new leaf come from the config or from a leaf of ours, and never from a foreign leaf."""

from dataclasses import replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.config.definitions import Target, Usage
from reloader.issuer.rules.step import Blocked, Wait, blocked
from reloader.issuer.rules.trust_stores import LeafTrust
from reloader.kube.cabundles import Reference
from reloader.pki import issue
from reloader.pki.certificate import CLIENT_AUTH, SERVER_AUTH, Certificate
from reloader.pki.hosts import host_or_none
from reloader.pki.keys import PublicKey
from reloader.pki.pair import Pair

EXTENDED_USAGES = {Usage.SERVER: SERVER_AUTH, Usage.CLIENT: CLIENT_AUTH}


def subject_of(spec: Target) -> x509.Name:
    return issue.subject_name(spec.user or spec.hostnames[0][: issue.MAX_COMMON_NAME], spec.groups)


def sign(
    ca: Pair, spec: Target, key: PublicKey, now: datetime, lead: timedelta = timedelta(0)
) -> Certificate:
    return issue.sign_leaf(
        ca,
        key,
        subject=subject_of(spec),
        usages=[EXTENDED_USAGES[usage] for usage in spec.purposes],
        names=[issue.alternative_name(host) for host in spec.hostnames],
        lifetime=spec.profile.lifetime,
        now=now,
        lead=lead,
    )


def keeping_called_hosts(trust: LeafTrust) -> tuple[Target, Wait | Blocked | None]:
    """Return the target's spec with any host that its leaf must not lose, and a step that says why.

    Say the config renames the Service `old` to `new`, while a webhook still calls `old.ns.svc`. Each renewal
    then keeps that name beside the new ones, and the target is blocked until nothing calls it.
    """
    snapshot, target, spec, leaf = trust.snapshot, trust.target, trust.target.spec, trust.target.leaf
    if leaf is None or not leaf.allows(SERVER_AUTH):
        return spec, None
    dropped = [host for host in leaf.hosts if not spec.serves(host)]
    # In a distrust the signer has forgotten its CAs, but the bundles still hold them.
    forgotten = filter(snapshot.is_generated_here, filter(snapshot.is_distrusted, snapshot.bundled_cas))
    if not (dropped and (trust.our_ca or target.signer_among(tuple(forgotten)))):
        return spec, None
    if not snapshot.search.began_at:
        wait = Wait(Reason.WAITING, "it keeps its names until its callers are known", wants_search=True)
        failure = snapshot.search.failure
        return _also_serving(spec, dropped), blocked(f"{wait.message}: {failure}") if failure else wait
    callers: dict[str, str] = {}
    for bundle in snapshot.bundles_and_callers:
        if bundle.unreadable and isinstance(bundle.place, Reference):
            callers = dict.fromkeys(dropped, f"{bundle} cannot be read, and may call") | callers
    for bundle, slot in snapshot.calls:
        if (host := host_or_none(slot.host)) and leaf.covers(host) and not spec.serves(host):
            callers[host] = f"{bundle} calls"
    if not callers:
        return spec, None
    host = min(callers)
    return _also_serving(spec, list(callers)), blocked(
        f"{callers[host]} {host}, which its leaf covers and the config does not, so the leaf keeps that name",
        "correct `service` or `hostnames`, or list both names while a Service is renamed",
    )


def _also_serving(spec: Target, hosts: list[str]) -> Target:
    usages = spec.usages if Usage.SERVER in spec.purposes else tuple(sorted(Usage))
    return replace(spec, hostnames=tuple(sorted({*spec.hostnames, *hosts})), usages=usages)

"""Whether a target Secret needs a new leaf, and what it then holds. Pure."""

from dataclasses import dataclass, replace
from datetime import datetime

from cryptography import x509

from reloader.durations import format_duration
from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import Target, Usage
from reloader.issuer.decide import guards, schedule
from reloader.issuer.decide.decision import IMMUTABLE, Decision, IssuerReason
from reloader.issuer.decide.guards import Facts
from reloader.issuer.decide.observed import TargetObject
from reloader.issuer.decide.schedule import CLOCK_SKEW
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret
from reloader.kube.resources import Object, secret_data
from reloader.pki import pem
from reloader.pki.go.certificate import parse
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
from reloader.pki.pair import STANDARD, Pair, issued_by, read_pair
from reloader.pki.paths import find_paths

__all__ = ["Facts", "TargetDecision", "carry_out", "decide"]

IDENTITY_LABEL = "manager-identity"

_EXTENDED_USAGES = {Usage.SERVER: SERVER_AUTH, Usage.CLIENT: CLIENT_AUTH}


@dataclass(frozen=True)
class TargetDecision(Decision):
    #: The stored pair, if it can be read.
    pair: Pair | None = None


def decide(facts: Facts, now: datetime) -> TargetDecision:
    stored, signer = _read(facts.present), facts.signer
    pair = stored if isinstance(stored, Pair) else None
    if refusal := guards.wrong_type(facts.present):
        return TargetDecision(IssuerReason.BLOCKED, refusal, pair=pair)
    target, fault = guards.keeping_called_hosts(facts)
    if isinstance(signer, UnmanagedSecret) or not _may_sign(signer, now):
        return TargetDecision(Reason.WAITING, "it stays as it is until a CA may sign", fault=fault, pair=pair)
    decision = _next_step(facts, signer, stored, now, keeps_names=bool(fault))
    if decision.writes:
        decision = _obstacle(facts, signer, target, pair if not decision.issues else None, now) or decision
    return TargetDecision(**vars(replace(decision, fault=fault)), pair=pair)


def carry_out(decision: TargetDecision, facts: Facts, key: PrivateKey | None, now: datetime) -> Object:
    """The Secret after a decision that writes. One that issues needs a key."""
    signer = facts.signer
    assert isinstance(signer, CaState)
    if key is None:
        assert decision.pair is not None
        return _secret(facts, signer, decision.pair, is_new=False)
    target, _ = guards.keeping_called_hosts(facts)
    return _secret(facts, signer, Pair((_sign(signer, target, key.public_key(), now),), key), is_new=True)


def _may_sign(signer: CaState, now: datetime) -> bool:
    if signer.current is None:
        return False
    ca = signer.current.pair
    # Another replica's clock may be a little ahead of ours.
    allowance = CLOCK_SKEW * custody.is_generated(ca.leaf)
    return ca.info.not_before <= now + allowance and now < ca.info.not_after


def _next_step(
    facts: Facts, signer: CaState, stored: Pair | CertificateError, now: datetime, *, keeps_names: bool
) -> Decision:
    def issue(reason: Reason | IssuerReason, why: str, differs: bool | None = None) -> Decision:
        message, is_urgent = f"{why}; issuing a leaf", not differs
        return Decision(reason, message, writes=True, issues=True, differs=differs, is_urgent=is_urgent)

    if isinstance(stored, CertificateError):
        return issue(stored.reason, stored.cause)
    leaf, ca = stored.leaf, signer.stored_ca.certificate
    is_current = issued_by(leaf, ca) and leaf != ca
    if not is_current and not any(issued_by(leaf, each) for each in signer.retired):
        return issue(Reason.UNTRUSTED, "its CA is not the signer's")
    if leaf.not_valid_before_utc > now + CLOCK_SKEW:
        return issue(Reason.NOT_YET_VALID, "it is not valid yet")
    if difference := _difference(facts, stored, keeps_names=keeps_names):
        why = f"its {difference} is not the config's"
        # Leave renewals to the other replica too, until overdue: ours would put our config back.
        if facts.tolerate_other_config and now < (overdue := schedule.overdue(leaf)):
            return Decision(IssuerReason.CONTESTED, why, differs=True, look_again=overdue)
        return issue(IssuerReason.CONFIG_CHANGED, why, differs=True)
    if not is_current:
        return issue(IssuerReason.NEW_SIGNER, "its CA is retired")
    due = schedule.leaf_renewal(leaf, ca, facts.present.target.profile)
    if now >= min(due, leaf.not_valid_after_utc):
        return issue(IssuerReason.DUE, f"the leaf {stored.info} is due for renewal")

    resting = Decision(Reason.UP_TO_DATE, differs=None if keeps_names else False, look_again=due)
    if _secret(facts, signer, stored, is_new=False) != facts.present.item:
        message = "its CAs, labels or annotations are out of date; updating them"
        return replace(resting, reason=IssuerReason.OUT_OF_DATE, message=message, writes=True)
    return resting


def _obstacle(
    facts: Facts, signer: CaState, target: Target, kept: Pair | None, now: datetime
) -> Decision | None:
    """What stands in the way of a write. `kept` is the stored pair, unless that is to be replaced."""
    item = facts.present.item or {}
    if item.get("immutable") and not (
        kept and _secret(facts, signer, kept, is_new=False)["data"] == item["data"]
    ):
        return Decision(IssuerReason.BLOCKED, IMMUTABLE)
    if refusal := guards.endangered_key(facts.present, signer):
        return Decision(IssuerReason.BLOCKED, refusal)
    if kept:
        return None
    if refusal := _ruled_out(signer, target, now):
        return Decision(IssuerReason.BLOCKED, refusal)
    return guards.await_record(facts, signer, now) or guards.await_trust(facts, signer, now)


def _ruled_out(signer: CaState, target: Target, now: datetime) -> str | None:
    """Another's CA may constrain names or usages. Go's verdict on a trial leaf covers them all."""
    ca = signer.stored_ca.pair
    if custody.is_generated(ca.leaf):
        return None
    trial = _sign(signer, target, ca.key.public_key(), now)
    for usage in target.purposes:
        paths = find_paths([trial], [ca.leaf], _EXTENDED_USAGES[usage].dotted_string)
        if not paths.found:
            return f"Go would refuse a {usage} leaf from the signer's CA: {paths.obstacle}; use another CA"
    return None


def _sign(signer: CaState, target: Target, key: PublicKey, now: datetime) -> x509.Certificate:
    return sign_leaf(
        signer.stored_ca.pair,
        key,
        subject=subject_name(target.user or target.hostnames[0][:MAX_COMMON_NAME], target.groups),
        usages=[_EXTENDED_USAGES[usage] for usage in target.purposes],
        names=[alternative_name(host) for host in target.hostnames],
        lifetime=target.profile.lifetime,
        now=now,
    )


def _read(present: TargetObject) -> Pair | CertificateError:
    if present.item is None:
        return CertificateError(Reason.MISSING, "it does not exist")
    try:
        return read_pair(secret_data(present.item), replace(present.target.keys, ca=None))
    except CertificateError as error:
        return error


def _difference(facts: Facts, pair: Pair, *, keeps_names: bool) -> str | None:
    """What the config asks for that the Secret is not."""
    target, secret, leaf = facts.present.target, facts.present.item, pair.leaf
    assert secret is not None
    groups = {each.value for each in leaf.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)}
    labels = secret["metadata"].get("labels") or {}
    recorded = annotations.annotation(secret, annotations.CERT_CONFIG)
    validity = leaf.not_valid_after_utc - leaf.not_valid_before_utc
    allowed = {usage for usage, extended in _EXTENDED_USAGES.items() if allows(leaf, extended)}
    # An adopted leaf may allow more than the usual, unless `usages` is or was spelled out.
    is_exact = target.usages or annotations.annotation(secret, annotations.USAGES)
    of_names = {
        "usage": allowed == set(target.purposes) if is_exact else allowed >= set(target.purposes),
        "set of names": set(pair.info.names) == set(target.hostnames)
        and all(covers(leaf, host) for host in target.hostnames),
        "subject": not target.user
        or (annotations.common_name(leaf.subject), groups) == (target.user, set(target.groups)),
    }
    agreement = ({} if keeps_names else of_names) | {
        "key type": pair.info.key_type == target.profile.key,
        "lifetime or refresh": recorded in (None, annotations.cert_config(target.profile))
        and validity <= target.profile.lifetime + 2 * CLOCK_SKEW,
        "identity": labels.get(IDENTITY_LABEL, facts.identity) == facts.identity,
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)


def _secret(facts: Facts, signer: CaState, pair: Pair, *, is_new: bool) -> Object:
    target, leaf = facts.present.target, pair.leaf
    files = {target.keys.ca: signer.target_bundle} if target.keys.ca else {}
    if is_new or not set(signer.intermediates) <= set(map(parse, pair.chain)):
        files[target.keys.cert] = pem.write_certificates([leaf, *signer.intermediates])
        files[target.keys.key] = pair.key_pem
    labels = {
        "name": target.secret.name,
        "managed-by": "secrets-manager",
        IDENTITY_LABEL: facts.identity,
        annotations.TYPE_LABEL: "target",
    }
    noted = {
        **annotations.certificate_annotations(leaf),
        annotations.HOSTNAMES: ",".join(sorted(set(pair.info.names))) or None,
        annotations.USAGES: ",".join(target.usages) or None,
        annotations.CERT_CONFIG: annotations.cert_config(target.profile),
        annotations.REFRESH_PERIOD: format_duration(target.profile.refresh),
    }
    return annotations.amended_secret(
        facts.present.item,
        target.secret,
        labels=labels,
        annotations=noted,
        files=files,
        type_if_new=annotations.TLS_TYPE if target.keys == STANDARD else annotations.OPAQUE_TYPE,
    )

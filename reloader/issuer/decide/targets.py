"""Whether a target Secret needs a new leaf, and what it then holds. Pure."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.durations import format_duration
from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import Target, Usage
from reloader.issuer.decide import schedule
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.stored import annotations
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
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import CERT, KEY, STANDARD, Pair, issued_by, read_pair

IDENTITY_LABEL = "manager-identity"
#: How far another replica's clock may be ahead of ours.
CLOCK_SKEW = timedelta(minutes=5)

_EXTENDED_USAGES = {Usage.SERVER: SERVER_AUTH, Usage.CLIENT: CLIENT_AUTH}


@dataclass(frozen=True, kw_only=True)
class Facts:
    target: Target
    identity: str
    secret: Object | None
    signer: CaState | UnmanagedSecret
    #: Whether to put up with a leaf that was made under another config.
    tolerate_other_config: bool = False


@dataclass(frozen=True)
class TargetDecision(Decision):
    #: The stored pair, if it can be read.
    pair: Pair | None = None


def decide(facts: Facts, now: datetime) -> TargetDecision:
    stored = _read(facts)
    pair = stored if isinstance(stored, Pair) else None

    def issue(reason: Reason | IssuerReason, why: str, differs: bool | None = None) -> TargetDecision:
        return TargetDecision(
            reason, f"{why}; issuing a leaf", writes=True, issues=True, differs=differs, pair=pair
        )

    keys = facts.target.keys
    if (facts.secret or {}).get("type") == annotations.TLS_TYPE and (keys.cert, keys.key) != (CERT, KEY):
        message = (
            f"it is of type {annotations.TLS_TYPE}, so with other `keys` its {CERT} would go stale; "
            "drop `keys`, name another Secret, or delete this one"
        )
        return TargetDecision(IssuerReason.BLOCKED, message, pair=pair)
    signer = facts.signer
    if isinstance(signer, UnmanagedSecret) or not signer.current or now >= signer.current.pair.info.not_after:
        return TargetDecision(Reason.WAITING, "it stays as it is until a CA may sign", pair=pair)
    if isinstance(stored, CertificateError):
        return issue(stored.reason, stored.cause)
    leaf, ca = stored.leaf, signer.current.certificate
    is_current = issued_by(leaf, ca) and leaf != ca
    if not is_current and not any(issued_by(leaf, each) for each in signer.retired):
        return issue(Reason.UNTRUSTED, "its CA is not the signer's")
    if leaf.not_valid_before_utc > now + CLOCK_SKEW:
        return issue(Reason.NOT_YET_VALID, "it is not valid yet")
    if difference := _difference(facts, stored):
        why = f"its {difference} is not the config's"
        # Leave renewals to the other replica too, until overdue: ours would put our config back.
        if facts.tolerate_other_config and now < (overdue := schedule.overdue(leaf)):
            return TargetDecision(IssuerReason.CONTESTED, why, differs=True, look_again=overdue, pair=stored)
        return issue(IssuerReason.CONFIG_CHANGED, why, differs=True)
    if not is_current:
        return issue(IssuerReason.NEW_SIGNER, "its CA is retired")
    due = schedule.leaf_renewal(leaf, ca, facts.target.profile)
    if now >= min(due, leaf.not_valid_after_utc):
        return issue(IssuerReason.DUE, f"the leaf {stored.info} is due for renewal")

    resting = TargetDecision(Reason.UP_TO_DATE, differs=False, look_again=due, pair=stored)
    if _secret(facts, signer, stored, is_new=False) != facts.secret:
        message = "its CAs, labels or annotations are out of date; updating them"
        return replace(resting, reason=IssuerReason.OUT_OF_DATE, message=message, writes=True)
    return resting


def carry_out(decision: TargetDecision, facts: Facts, key: PrivateKey | None, now: datetime) -> Object:
    """The Secret after a decision that writes. One that issues needs a key."""
    signer, target = facts.signer, facts.target
    assert isinstance(signer, CaState) and signer.current is not None
    if key is None:
        assert decision.pair is not None
        return _secret(facts, signer, decision.pair, is_new=False)
    leaf = sign_leaf(
        signer.current.pair,
        key.public_key(),
        subject=subject_name(target.user or target.hostnames[0][:MAX_COMMON_NAME], target.groups),
        usages=[_EXTENDED_USAGES[usage] for usage in target.purposes],
        names=[alternative_name(host) for host in target.hostnames],
        lifetime=target.profile.lifetime,
        now=now,
    )
    return _secret(facts, signer, Pair((leaf,), key), is_new=True)


def _read(facts: Facts) -> Pair | CertificateError:
    if facts.secret is None:
        return CertificateError(Reason.MISSING, "it does not exist")
    try:
        return read_pair(secret_data(facts.secret), replace(facts.target.keys, ca=None))
    except CertificateError as error:
        return error


def _difference(facts: Facts, pair: Pair) -> str | None:
    """What the config asks for that the Secret is not."""
    assert facts.secret is not None
    target, leaf = facts.target, pair.leaf
    groups = {each.value for each in leaf.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)}
    labels = facts.secret["metadata"].get("labels") or {}
    recorded = annotations.annotation(facts.secret, annotations.CERT_CONFIG)
    validity = leaf.not_valid_after_utc - leaf.not_valid_before_utc
    unwanted = set(Usage) - set(target.usages) if target.usages else set()
    agreement = {
        "usage": all(allows(leaf, _EXTENDED_USAGES[usage]) for usage in target.purposes)
        and annotations.annotation(facts.secret, annotations.USAGES) in (None, ",".join(target.usages))
        and not any(allows(leaf, _EXTENDED_USAGES[usage]) for usage in unwanted),
        "set of names": set(pair.info.names) == set(target.hostnames)
        and all(covers(leaf, host) for host in target.hostnames),
        "subject": not target.user
        or (annotations.common_name(leaf.subject), groups) == (target.user, set(target.groups)),
        "key type": pair.info.key_type == target.profile.key,
        "lifetime or refresh": recorded in (None, annotations.cert_config(target.profile))
        and validity <= target.profile.lifetime + 2 * CLOCK_SKEW,
        "identity": labels.get(IDENTITY_LABEL, facts.identity) == facts.identity,
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)


def _secret(facts: Facts, signer: CaState, pair: Pair, *, is_new: bool) -> Object:
    target, leaf = facts.target, pair.leaf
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
        annotations.HOSTNAMES: ",".join(target.hostnames) or None,
        annotations.USAGES: ",".join(target.usages) or None,
        annotations.CERT_CONFIG: annotations.cert_config(target.profile),
        annotations.REFRESH_PERIOD: format_duration(target.profile.refresh),
    }
    return annotations.amended_secret(
        facts.secret,
        target.secret,
        labels=labels,
        annotations=noted,
        files=files,
        type_if_new=annotations.TLS_TYPE if target.keys == STANDARD else annotations.OPAQUE_TYPE,
    )

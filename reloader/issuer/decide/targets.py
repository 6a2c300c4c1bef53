"""Whether a target Secret needs a new leaf, and what it then holds. Pure."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.durations import format_duration
from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import Target
from reloader.issuer.decide import schedule
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.stored import annotations
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret
from reloader.kube.resources import Object, secret_data
from reloader.pki.info import allows, covers
from reloader.pki.issue import CLIENT_AUTH, SERVER_AUTH, serving_pair, sign_leaf, subject_name
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import CA, Pair, PartNames, issued_by, read_pair

IDENTITY_LABEL = "manager-identity"
#: How far another replica's clock may be ahead of ours.
CLOCK_SKEW = timedelta(minutes=5)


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
    stored = _read(facts.secret)
    pair = stored if isinstance(stored, Pair) else None

    def issue(reason: Reason | IssuerReason, why: str, differs: bool | None = None) -> TargetDecision:
        return TargetDecision(
            reason, f"{why}; issuing a leaf", writes=True, issues=True, differs=differs, pair=pair
        )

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
    if _secret(facts, signer, leaf, {}) != facts.secret:
        message = f"its {CA}, labels or annotations are out of date; updating them"
        return replace(resting, reason=IssuerReason.OUT_OF_DATE, message=message, writes=True)
    return resting


def carry_out(decision: TargetDecision, facts: Facts, key: PrivateKey | None, now: datetime) -> Object:
    """The Secret after a decision that writes. One that issues needs a key."""
    signer, target = facts.signer, facts.target
    assert isinstance(signer, CaState) and signer.current is not None
    if key is None:
        assert decision.pair is not None
        return _secret(facts, signer, decision.pair.leaf, {})
    ca, lifetime = signer.current.pair, target.profile.lifetime
    if target.hostnames:
        pair = serving_pair(ca, key, target.hostnames, lifetime, now)
    else:
        subject = subject_name(target.user, target.groups)
        leaf = sign_leaf(
            ca, key.public_key(), subject=subject, usages=[CLIENT_AUTH], lifetime=lifetime, now=now
        )
        pair = Pair((leaf,), key)
    return _secret(facts, signer, pair.leaf, pair.parts())


def _read(secret: Object | None) -> Pair | CertificateError:
    if secret is None:
        return CertificateError(Reason.MISSING, "it does not exist")
    try:
        return read_pair(secret_data(secret), PartNames(ca=None))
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
    agreement = {
        "usage": allows(leaf, SERVER_AUTH if target.hostnames else CLIENT_AUTH),
        "set of names": set(pair.info.names) == set(target.hostnames)
        and all(covers(leaf, host) for host in target.hostnames),
        "subject": bool(target.hostnames)
        or (annotations.common_name(leaf.subject), groups) == (target.user, set(target.groups)),
        "key type": pair.info.key_type == target.profile.key,
        "lifetime or refresh": recorded in (None, annotations.cert_config(target.profile))
        and validity <= target.profile.lifetime + 2 * CLOCK_SKEW,
        "identity": labels.get(IDENTITY_LABEL, facts.identity) == facts.identity,
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)


def _secret(facts: Facts, signer: CaState, leaf: x509.Certificate, files: dict[str, bytes]) -> Object:
    target = facts.target
    labels = {
        "name": target.secret.name,
        "managed-by": "secrets-manager",
        IDENTITY_LABEL: facts.identity,
        annotations.TYPE_LABEL: "target",
    }
    noted = {
        **annotations.certificate_annotations(leaf),
        annotations.HOSTNAMES: ",".join(target.hostnames) or None,
        annotations.CERT_CONFIG: annotations.cert_config(target.profile),
        annotations.REFRESH_PERIOD: format_duration(target.profile.refresh),
    }
    return annotations.amended_secret(
        facts.secret,
        target.secret,
        labels=labels,
        annotations=noted,
        files=files | {CA: signer.own_bundle},
    )

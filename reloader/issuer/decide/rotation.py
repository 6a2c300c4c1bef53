"""The signer's next step: stage a CA, see it in every bundle, let it settle, promote it. Pure."""

from dataclasses import replace
from datetime import datetime

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.config.definitions import Definition
from reloader.issuer.decide import schedule, takeover
from reloader.issuer.decide.decision import IssuerReason
from reloader.issuer.decide.observed import BundleObject
from reloader.issuer.decide.transitions import Facts, SignerDecision, promoted, pruned, unstaged
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import (
    BundleSighting,
    CaState,
    ManagedCa,
    RotationRequest,
    UnmanagedSecret,
    fingerprint,
    write_signer,
)
from reloader.pki.go.certificate import parse
from reloader.pki.info import rfc3339
from reloader.pki.issue import new_ca, subject_name
from reloader.pki.keys import PrivateKey

__all__ = ["Facts", "SignerDecision", "carry_out", "decide"]


def decide(facts: Facts, now: datetime) -> SignerDecision:
    if facts.definition.is_external:
        return takeover.follow_external(facts, now)
    if isinstance(facts.stored, UnmanagedSecret):
        decision = takeover.begin(facts, facts.stored, now)
    else:
        decision = _maintain(facts, facts.stored, now)
    changes_data = decision.issues or decision.signer != facts.stored
    if decision.writes and changes_data and (facts.secret or {}).get("immutable"):
        message = "it is immutable; name another Secret, or sign with its CA by `external: true`"
        return SignerDecision(IssuerReason.BLOCKED, message)
    return decision


def _maintain(facts: Facts, stored: CaState, now: datetime) -> SignerDecision:
    signer = pruned(replace(stored, distrusted=stored.distrusted | facts.distrusted), now)
    decision = (
        _distrust(facts, signer, now)
        or _replace_useless(facts, signer, now)
        or (takeover.inherit(facts, signer, now) if signer.current or signer.staged else None)
        or (_advance(facts, signer, signer.staged, now) if signer.staged else _renew(facts, signer, now))
    )
    if decision.writes:
        return decision
    if write_signer(signer, facts.definition.signer, facts.secret) != facts.secret:
        message = "a CA has lapsed, or its annotations are out of date; updating it"
        return SignerDecision(IssuerReason.OUT_OF_DATE, message, writes=True, signer=signer)
    dates = [ca.not_valid_after_utc for ca in signer.own] + [ca.not_after for ca in signer.foreign]
    dates += filter(
        None, (signer.inherited_until, takeover.inheritance_review(facts, signer), decision.look_again)
    )
    return replace(decision, look_again=min(date for date in dates if date > now))


def carry_out(
    decision: SignerDecision, definition: Definition, key: PrivateKey | None, now: datetime
) -> CaState:
    """The state after a decision that writes. One that issues needs a key."""
    assert decision.signer is not None
    if key is None:
        return decision.signer
    profile, subject = (
        definition.profile,
        subject_name(custody.ca_name(definition.signer, int(now.timestamp()))),
    )
    ca = ManagedCa(new_ca(subject, key, profile.lifetime, now), annotations.cert_config(profile), profile.key)
    staged = replace(decision.signer, staged=ca, sightings={})
    return promoted(staged, definition, now) if decision.at_once else staged


def _distrust(facts: Facts, signer: CaState, now: datetime) -> SignerDecision | None:
    if signer.request is not RotationRequest.DISTRUST and not signer.fingerprints & signer.distrusted:
        return None
    # Or else they would be inherited right after.
    unrecorded = {fingerprint(ca) for cas in facts.to_inherit(signer, now).values() for ca in cas}
    return SignerDecision(
        IssuerReason.DISTRUSTED,
        "replacing every CA at once; admissions may fail until the new leaves are served",
        writes=True,
        issues=True,
        signer=CaState(distrusted=signer.distrusted | signer.fingerprints | unrecorded),
        at_once=True,
    )


def _replace_useless(facts: Facts, signer: CaState, now: datetime) -> SignerDecision | None:
    """No leaf verifies under a CA that is out of date, so its successor need not settle."""
    if signer.staged and _is_from_the_future(signer.staged, now):
        message = (
            f"the staged CA begins only at {rfc3339(signer.staged.pair.info.not_before)}; staging another"
        )
        return SignerDecision(
            Reason.NOT_YET_VALID, message, writes=True, issues=True, signer=unstaged(signer, now)
        )
    if (current := signer.current) is None:
        return None
    if now >= current.certificate.not_valid_after_utc:
        reason, fault = Reason.EXPIRED, "has expired"
    elif _is_from_the_future(current, now):
        reason, fault = Reason.NOT_YET_VALID, f"begins only at {rfc3339(current.pair.info.not_before)}"
    else:
        return takeover.await_start(current.pair, now)
    message = f"the CA {current.pair.info} {fault}; its successor signs at once"
    if signer.staged:
        return SignerDecision(reason, message, writes=True, signer=promoted(signer, facts.definition, now))
    return SignerDecision(reason, message, writes=True, issues=True, signer=signer, at_once=True)


def _is_from_the_future(ca: ManagedCa, now: datetime) -> bool:
    return custody.is_generated(ca.certificate) and ca.pair.info.not_before > now + schedule.CLOCK_SKEW


def _renew(facts: Facts, signer: CaState, now: datetime) -> SignerDecision:
    def stage(reason: Reason | IssuerReason, why: str, differs: bool | None = None) -> SignerDecision:
        after = replace(signer, request=None)
        return SignerDecision(
            reason, f"{why}; staging a CA", writes=True, issues=True, differs=differs, signer=after
        )

    current, profile = signer.current, facts.definition.profile
    if current is None:
        return stage(Reason.EXPIRED, "the staged CA expired before it could sign")
    if signer.request:
        return stage(IssuerReason.REQUESTED, "a rotation was requested")
    due = schedule.ca_renewal(current.certificate, profile, facts.settle)
    if now >= due:
        return stage(IssuerReason.DUE, f"the CA {current.pair.info} is due for renewal")
    if (current.cert_config, current.key_type) == (annotations.cert_config(profile), profile.key):
        return SignerDecision(Reason.UP_TO_DATE, differs=False, look_again=due)
    why = "its lifetime, refresh or key type is not the config's"
    if facts.tolerate_other_config:
        return SignerDecision(IssuerReason.CONTESTED, why, differs=True, look_again=due)
    return stage(IssuerReason.CONFIG_CHANGED, why, differs=True)


def _advance(facts: Facts, signer: CaState, staged: ManagedCa, now: datetime) -> SignerDecision:
    def promote(reason: IssuerReason, why: str) -> SignerDecision:
        after = promoted(replace(signer, request=None), facts.definition, now)
        return SignerDecision(
            reason, f"{why}; promoting the CA {staged.pair.info}", writes=True, signer=after
        )

    awaited = [each for each in facts.bundles if _is_awaited(each, signer, staged.certificate, now)]
    lagging = [each for each in awaited if not each.holds(staged.certificate)]
    # A sighting from the future was made by a wrong clock, and would hold the rotation up.
    sighted = {
        place: each for place, each in signer.sightings.items() if each.since <= now + schedule.CLOCK_SKEW
    }
    # A bundle whose CAs have changed since its sighting may have been without this one for a while.
    unsighted = [
        each for each in awaited if str(each) not in sighted or not each.is_at(sighted[str(each)].version)
    ]
    # Count every sighting: another replica's config may name bundles that ours does not.
    starts = [each.since for each in sighted.values()]
    starts += filter(None, (each.regained(staged.certificate) for each in awaited))
    settled_at = max([staged.pair.info.not_before, *(start + facts.settle for start in starts)])
    if not lagging and not unsighted and now >= settled_at:
        return promote(IssuerReason.SETTLED, "every bundle has held it for the settle time")

    faults = [f"{each}: {each.fault}" for each in lagging if each.fault]
    old = signer.current
    deadline = schedule.last_call(old.certificate, is_blocked=bool(faults)) if old else None
    if deadline and now >= deadline:
        return promote(
            IssuerReason.FORCED, "the old CA is about to expire, and its successor has not settled"
        )
    if faults:
        until = f"until {rfc3339(deadline)} at the latest" if deadline else "until that is mended"
        return SignerDecision(
            IssuerReason.BLOCKED, f"the staged CA waits {until}, for {faults[0]}", look_again=deadline
        )
    if lagging:
        decision = SignerDecision(Reason.WAITING, f"the staged CA is not yet in {lagging[0]}")
    elif unsighted:
        after = replace(
            signer, sightings=sighted | {str(each): BundleSighting(each.version, now) for each in unsighted}
        )
        message = "every bundle holds the staged CA; letting it settle"
        decision = SignerDecision(IssuerReason.PUBLISHED, message, writes=True, signer=after)
    else:
        message = f"the staged CA signs from {rfc3339(settled_at)}"
        decision = SignerDecision(Reason.SETTLING, message, look_again=settled_at)
    overdue = schedule.rotation_overdue(
        max(facts.staged_since or now, staged.pair.info.not_before), facts.settle
    )
    if now >= overdue:
        fault = "the rotation is overdue, since a bundle's CAs keep changing; stop the other writer"
        decision = replace(decision, fault=fault)
    dates = filter(None, (decision.look_again, deadline, overdue if lagging and now < overdue else None))
    return replace(decision, look_again=min(dates, default=None))


def _is_awaited(bundle: BundleObject, signer: CaState, staged: x509.Certificate, now: datetime) -> bool:
    if bundle.unreadable:
        return True
    if signer.current:
        return bool(bundle.values)
    # A first CA does not wait for a bundle with no other CA, since no admission can depend on that bundle.
    # Waiting could also deadlock: a fail-closed webhook with no leaf yet may refuse the write to it.
    earlier = (*bundle.unexpired(now), *signer.inherited.get(str(bundle), ()))
    return bool(bundle.values) and any(ca != parse(staged) for ca in earlier)

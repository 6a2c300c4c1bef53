"""The signer's next step: stage a CA, see it in every bundle, let it settle, promote it. Pure."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import BundleKey, Definition, Name
from reloader.issuer.decide import schedule
from reloader.issuer.decide.bundles import BundleObject
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.stored import annotations
from reloader.issuer.stored.ca_state import (
    BundleSighting,
    CaState,
    Certificates,
    ForeignCas,
    ManagedCa,
    RotationRequest,
    UnmanagedSecret,
    fingerprint,
    write_signer,
)
from reloader.kube.resources import Object
from reloader.pki.go.certificate import parse
from reloader.pki.info import rfc3339
from reloader.pki.issue import MAX_COMMON_NAME, new_ca, subject_name
from reloader.pki.keys import PrivateKey
from reloader.pki.loading import load


@dataclass(frozen=True, kw_only=True)
class Facts:
    definition: Definition
    settle: timedelta
    secret: Object | None
    #: What `read_signer` makes of the Secret.
    stored: CaState | UnmanagedSecret
    bundles: Sequence[BundleObject]
    #: What this process has seen distrusted. It outlasts a Secret that is deleted or restored.
    distrusted: frozenset[str] = frozenset()
    #: Whether to put up with a CA that was made under another config.
    tolerate_other_config: bool = False


@dataclass(frozen=True)
class SignerDecision(Decision):
    #: The state to store. If the decision issues, `carry_out` adds the new CA to it.
    signer: CaState | None = None
    #: Whether that CA signs at once, instead of being staged.
    at_once: bool = False


def decide(facts: Facts, now: datetime) -> SignerDecision:
    if isinstance(facts.stored, UnmanagedSecret):
        return _begin(facts, facts.stored, now)
    signer = _pruned(replace(facts.stored, distrusted=facts.stored.distrusted | facts.distrusted), now)
    decision = _replace_at_once(facts, signer, now) or (
        _advance(facts, signer, signer.staged, now) if signer.staged else _renew(facts, signer, now)
    )
    if decision.writes:
        return decision
    if write_signer(signer, facts.definition.signer, facts.secret) != facts.secret:
        message = "a CA has lapsed, or its annotations are out of date; updating it"
        return SignerDecision(IssuerReason.OUT_OF_DATE, message, writes=True, signer=signer)
    dates = [ca.not_valid_after_utc for ca in signer.own] + [ca.not_after for ca in signer.foreign]
    dates += filter(None, (signer.inherited_until, decision.look_again))
    return replace(decision, look_again=min(dates))


def carry_out(
    decision: SignerDecision, definition: Definition, key: PrivateKey | None, now: datetime
) -> CaState:
    """The state after a decision that writes. One that issues needs a key."""
    assert decision.signer is not None
    if key is None:
        return decision.signer
    profile, stamp = definition.profile, f"@{int(now.timestamp())}"
    subject = subject_name(_ca_prefix(definition.signer)[: MAX_COMMON_NAME - len(stamp)] + stamp)
    ca = ManagedCa(new_ca(subject, key, profile.lifetime, now), annotations.cert_config(profile), profile.key)
    staged = replace(decision.signer, staged=ca, sightings={})
    return _promoted(staged, definition, now) if decision.at_once else staged


def _begin(facts: Facts, unmanaged: UnmanagedSecret, now: datetime) -> SignerDecision:
    """Make or adopt a first CA, and note what each bundle trusts already."""
    if blind := [bundle for bundle in facts.bundles if bundle.unreadable]:
        return SignerDecision(
            IssuerReason.BLOCKED, f"the CAs to keep in {blind[0]} are not known: {blind[0].unreadable}"
        )
    definition, distrusted = facts.definition, unmanaged.distrusted | facts.distrusted
    found = {
        str(bundle): tuple(ca for ca in bundle.unexpired(now) if fingerprint(ca) not in distrusted)
        for bundle in facts.bundles
    }
    signer = CaState(inherited=_without(found, ()), distrusted=distrusted, request=unmanaged.request)
    pair = unmanaged.pair
    if pair is None or now >= pair.leaf.not_valid_after_utc or fingerprint(pair.leaf) in distrusted:
        fault = unmanaged.message if pair is None else "its CA has expired or is distrusted"
        reason = unmanaged.reason if pair is None else Reason.EXPIRED
        at_once = not signer.inherited
        plan = "making a CA" if at_once else "staging a CA beside those that the bundles trust"
        return SignerDecision(
            reason, f"{fault}; {plan}", writes=True, issues=True, signer=signer, at_once=at_once
        )

    retired = tuple(ca for ca in _predecessors(facts, found) if ca != pair.leaf)
    adopted = ManagedCa(
        pair, unmanaged.cert_config or annotations.cert_config(definition.profile), definition.profile.key
    )
    signer = replace(
        signer, staged=adopted, retired=retired, inherited=_without(found, (pair.leaf, *retired))
    )
    if all(bundle.holds(pair.leaf) for bundle in facts.bundles if found[str(bundle)]):
        signer = _promoted(signer, definition, now)
    return SignerDecision(IssuerReason.ADOPTED, f"adopting the CA {pair.info}", writes=True, signer=signer)


def _predecessors(facts: Facts, found: dict[str, ForeignCas]) -> Iterator[x509.Certificate]:
    """library-go keeps a signer's earlier CAs in the bundle ConfigMap alone."""
    prefix = f"{_ca_prefix(facts.definition.signer)}@"
    for bundle in facts.bundles:
        for ca in found[str(bundle)]:
            if isinstance(bundle.place, BundleKey) and ca.common_name.startswith(prefix):
                with suppress(CertificateError):  # Then it stays among the inherited.
                    yield load(ca, str(bundle))


def _replace_at_once(facts: Facts, signer: CaState, now: datetime) -> SignerDecision | None:
    """After a distrust or an expiry the served leaves are useless, so a new CA need not settle."""
    if signer.request is RotationRequest.DISTRUST or signer.fingerprints & signer.distrusted:
        return SignerDecision(
            IssuerReason.DISTRUSTED,
            "replacing every CA at once; admissions may fail until the new leaves are served",
            writes=True,
            issues=True,
            signer=CaState(distrusted=signer.distrusted | signer.fingerprints),
            at_once=True,
        )
    if signer.current and now >= signer.current.certificate.not_valid_after_utc:
        message = f"the CA {signer.current.pair.info} has expired; its successor signs at once"
        if signer.staged:
            return SignerDecision(
                Reason.EXPIRED, message, writes=True, signer=_promoted(signer, facts.definition, now)
            )
        return SignerDecision(Reason.EXPIRED, message, writes=True, issues=True, signer=signer, at_once=True)
    return None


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
        after = _promoted(replace(signer, request=None), facts.definition, now)
        return SignerDecision(
            reason, f"{why}; promoting the CA {staged.pair.info}", writes=True, signer=after
        )

    awaited = [each for each in facts.bundles if _is_awaited(each, signer, staged.certificate, now)]
    lagging = [each for each in awaited if not each.holds(staged.certificate)]
    # A bundle that has changed since its sighting may have been without the CA for a while.
    sightings = {
        str(each): BundleSighting(each.version, now)
        for each in awaited
        if str(each) not in signer.sightings or signer.sightings[str(each)].version != each.version
    }
    # Count every sighting: another replica's config may name bundles that ours does not.
    settled_at = max((each.since + facts.settle for each in signer.sightings.values()), default=now)
    if not lagging and not sightings and now >= settled_at:
        return promote(IssuerReason.SETTLED, "every bundle has held it for the settle time")

    faults = [f"{each}: {fault}" for each in lagging if (fault := each.unreadable or each.unwritable)]
    deadline = None
    if signer.current:
        # If no bundle is at fault, we were merely late, as after an outage. Then wait almost to the end.
        ca = signer.current.certificate
        deadline = ca.not_valid_after_utc - schedule.last_stretch(ca) / (1 if faults else 10)
        if now >= deadline:
            return promote(
                IssuerReason.FORCED, "the old CA is about to expire, and its successor has not settled"
            )
    if faults:
        until = f"until {rfc3339(deadline)} at the latest" if deadline else "until that is mended"
        return SignerDecision(
            IssuerReason.BLOCKED, f"the staged CA waits {until}, for {faults[0]}", look_again=deadline
        )
    if lagging:
        return SignerDecision(
            Reason.WAITING, f"the staged CA is not yet in {lagging[0]}", look_again=deadline
        )
    if sightings:
        after = replace(signer, sightings={**signer.sightings, **sightings})
        return SignerDecision(
            IssuerReason.PUBLISHED,
            "every bundle holds the staged CA; letting it settle",
            writes=True,
            signer=after,
        )
    message = f"the staged CA signs from {rfc3339(settled_at)}"
    return SignerDecision(Reason.SETTLING, message, look_again=min(settled_at, deadline or settled_at))


def _is_awaited(bundle: BundleObject, signer: CaState, staged: x509.Certificate, now: datetime) -> bool:
    if bundle.unreadable:
        return True
    if signer.current:
        return bool(bundle.values)
    # A first CA does not wait for a bundle with no other CA, since no admission can depend on that bundle.
    # Waiting could also deadlock: a fail-closed webhook with no leaf yet may refuse the write to it.
    earlier = (*bundle.unexpired(now), *signer.inherited.get(str(bundle), ()))
    return bool(bundle.values) and any(ca != parse(staged) for ca in earlier)


def _promoted(signer: CaState, definition: Definition, now: datetime) -> CaState:
    outgoing = (signer.current.certificate,) if signer.current else ()
    until = signer.inherited_until or now + definition.profile.lifetime
    return replace(
        signer,
        current=signer.staged,
        staged=None,
        sightings={},
        retired=_unexpired((*signer.retired, *outgoing), now),
        inherited_until=until if signer.inherited else None,
    )


def _pruned(signer: CaState, now: datetime) -> CaState:
    """Drop the CAs that have lapsed. An expired current CA stays until it has a successor."""
    if signer.staged and now >= signer.staged.certificate.not_valid_after_utc:
        signer = replace(signer, staged=None, sightings={})
    is_over = signer.inherited_until is not None and now >= signer.inherited_until
    live = {place: tuple(ca for ca in cas if now < ca.not_after) for place, cas in signer.inherited.items()}
    inherited = _without(live, ())
    if is_over or not inherited:
        inherited, signer = {}, replace(signer, inherited_until=None)
    return replace(signer, retired=_unexpired(signer.retired, now), inherited=inherited)


def _unexpired(cas: Certificates, now: datetime) -> Certificates:
    return tuple(ca for ca in cas if now < ca.not_valid_after_utc)


def _without(found: dict[str, ForeignCas], ours: Certificates) -> dict[str, ForeignCas]:
    """The places that have a CA other than `ours`."""
    others = {place: tuple(ca for ca in cas if ca not in map(parse, ours)) for place, cas in found.items()}
    return {place: cas for place, cas in others.items() if cas}


def _ca_prefix(signer: Name) -> str:
    return f"{signer.namespace}_{signer.name}"

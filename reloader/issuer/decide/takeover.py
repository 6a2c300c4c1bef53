"""The signer's step where it meets what others made: their CA in its Secret, or theirs in a bundle. Pure."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from cryptography import x509

from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.decide import schedule
from reloader.issuer.decide.decision import IssuerReason
from reloader.issuer.decide.transitions import Facts, SignerDecision, promoted, without
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import (
    REQUEST,
    CaState,
    ForeignCas,
    ManagedCa,
    UnmanagedSecret,
    fingerprint,
)
from reloader.kube.resources import secret_data
from reloader.pki.ca import date_fault
from reloader.pki.loading import load
from reloader.pki.pair import CERT, KEY, Pair, is_key_of


def begin(facts: Facts, unmanaged: UnmanagedSecret, now: datetime) -> SignerDecision:
    """Make or adopt a first CA, and note what each bundle trusts already."""
    if blind := [bundle for bundle in facts.bundles if bundle.unreadable]:
        return _blocked(f"the CAs to keep in {blind[0]} are not known: {blind[0].unreadable}")
    data, pair = secret_data(facts.secret or {}), unmanaged.pair
    if pair is None and _has_anothers_key(facts, unmanaged, data):
        return _blocked(
            f"{unmanaged.message}. It may hold the only copy of a CA's key, so it is left as it is; "
            f"mend it, name another Secret as the signer, or empty its {CERT} and {KEY}"
        )
    distrusted = unmanaged.distrusted | facts.distrusted
    signer = CaState(distrusted=distrusted, request=unmanaged.request, adopted=custody.Adopted.read(data))
    found = facts.to_inherit(signer, now)
    signer, note = replace(signer, inherited=found), ""
    if pair is None:
        return _first_ca(signer, unmanaged.reason, unmanaged.message)
    if fingerprint(pair.leaf) in distrusted:
        return _first_ca(signer, IssuerReason.DISTRUSTED, "its CA is distrusted")
    if not annotations.describe(facts.secret, pair.leaf):
        signer = replace(signer, adopted=signer.adopted.adding(data.get(CERT, b""), data.get(KEY, b"")))
        note = f", with a copy in {custody.ADOPTED_CERT} and {custody.ADOPTED_KEY}"
    if now >= pair.leaf.not_valid_after_utc:
        signer = replace(signer, adopted=signer.adopted.keeping(pair))
        return _first_ca(signer, Reason.EXPIRED, f"its CA has expired{note}")
    if waiting := await_start(pair, now):
        return waiting

    definition = facts.definition
    retired = tuple(ca for ca in _predecessors(facts, found) if ca != pair.leaf)
    config = unmanaged.cert_config or annotations.cert_config(definition.profile)
    signer = replace(
        signer,
        staged=ManagedCa(pair, config, definition.profile.key),
        retired=retired,
        inherited=without(found, (pair.leaf, *retired)),
    )
    if all(bundle.holds(pair.leaf) for bundle in facts.bundles if str(bundle) in found):
        signer = promoted(signer, definition, now)
    return SignerDecision(
        IssuerReason.ADOPTED, f"adopting the CA {pair.info}{note}", writes=True, signer=signer
    )


def inherit(facts: Facts, signer: CaState, now: datetime) -> SignerDecision | None:
    """Record the CAs that a bundle must keep, which it waits for before it is written."""
    lifetime = facts.definition.profile.lifetime
    if found := facts.to_inherit(signer, now):
        more = {place: (*signer.inherited.get(place, ()), *cas) for place, cas in found.items()}
        signer = replace(signer, inherited={**signer.inherited, **more})
        why = f"{next(iter(found))} trusts other CAs, which a leaf in service may need"
    elif (review := inheritance_review(facts, signer)) and now >= review and _is_needed(facts, signer, now):
        why = "a target still has a leaf from an inherited CA"
    else:
        return None
    after = replace(signer, inherited_until=now + lifetime if signer.current else None)
    return SignerDecision(IssuerReason.INHERITED, f"{why}; keeping them", writes=True, signer=after)


def inheritance_review(facts: Facts, signer: CaState) -> datetime | None:
    """Early enough that a server has half a lifetime to take up a target's first leaf of ours."""
    return signer.inherited_until and signer.inherited_until - facts.definition.profile.lifetime / 2


def follow_external(facts: Facts, now: datetime) -> SignerDecision:
    """An external signer is only judged, and never written."""
    signer = facts.stored
    if isinstance(signer, UnmanagedSecret):
        return _blocked(f"it is external, and {signer.message}; put a CA in its {CERT} and {KEY}")
    ca = signer.stored_ca.pair
    if fault := date_fault(ca, "its external CA", now):
        return replace(
            _blocked(str(fault)), look_again=ca.info.not_before if now < ca.info.not_before else None
        )
    if fingerprint(ca.leaf) in signer.distrusted | facts.distrusted:
        return _blocked("its external CA is distrusted; replace it")
    if signer.request:
        return _blocked(
            f"it is external, so it is not rotated; replace its CA, and remove the annotation {REQUEST}"
        )
    if now < (due := schedule.external_renewal(ca.leaf)):
        return SignerDecision(Reason.UP_TO_DATE, look_again=due)
    message = f"the external CA {ca.info} is near its end, and no leaf outlives it; replace it"
    return SignerDecision(Reason.ENDING, message, warns=True, look_again=ca.info.not_after)


def await_start(ca: Pair, now: datetime) -> SignerDecision | None:
    """Another's CA that has not begun is not ours to replace."""
    if now >= ca.info.not_before or custody.is_generated(ca.leaf):
        return None
    return replace(_blocked(str(date_fault(ca, "its CA", now))), look_again=ca.info.not_before)


def _blocked(message: str) -> SignerDecision:
    return SignerDecision(IssuerReason.BLOCKED, message)


def _first_ca(signer: CaState, reason: Reason | IssuerReason, why: str) -> SignerDecision:
    at_once = not signer.inherited
    plan = "making a CA" if at_once else "staging a CA beside those that the bundles trust"
    return SignerDecision(reason, f"{why}; {plan}", writes=True, issues=True, signer=signer, at_once=at_once)


def _has_anothers_key(facts: Facts, unmanaged: UnmanagedSecret, data: dict[str, bytes]) -> bool:
    """For a Secret with no usable pair. A key is taken for another's unless it is shown to be ours."""
    cert, key = data.get(CERT, b""), data.get(KEY, b"")
    if b"PRIVATE KEY" in cert:
        return True
    if not custody.may_hold_a_key(key):
        return False
    in_cert = custody.certificates_in(cert)
    seen = [*in_cert, *(ca for bundle in facts.bundles for ca in bundle.cas)]
    seen += filter(None, (target.anchor for target in facts.targets))
    ours = [ca for ca in seen if custody.is_generated(ca) and fingerprint(ca) in unmanaged.described]
    if keys := custody.keys_in(key):
        return not all(any(is_key_of(ca, each) for ca in ours) for each in keys)
    return not (custody.is_beyond_repair(key) and any(ca in ours for ca in in_cert))


def _is_needed(facts: Facts, signer: CaState, now: datetime) -> bool:
    return any(target.needs(ca, now) for ca in signer.foreign for target in facts.targets)


def _predecessors(facts: Facts, found: dict[str, ForeignCas]) -> Iterator[x509.Certificate]:
    """library-go keeps a signer's earlier CAs in the bundle ConfigMap alone."""
    name = facts.definition.signer
    for bundle in facts.bundles:
        for ca in found.get(str(bundle), ()) if isinstance(bundle.place, BundleKey) else ():
            if ca.common_name.startswith(f"{name.namespace}_{name.name}@"):
                with suppress(CertificateError):  # Then it stays among the inherited.
                    yield load(ca, str(bundle))

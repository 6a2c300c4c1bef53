"""How long the signer keeps others' CAs on record. `inherit.py` says which those are."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.issuer.rules.replicas import CURE, Replica
from reloader.issuer.rules.step import IssuerReason, Step
from reloader.issuer.rules.transitions import SignerCase
from reloader.issuer.stored.ca_state import CaState
from reloader.pki.go.certificate import parse
from reloader.pki.info import rfc3339

#: With every replica seen on a leaf of ours, inherited CAs stay no longer than this.
SEEN_TO_BE_UNUSED = timedelta(days=30)
#: A round of handshakes that is older than this does not justify a drop.
FRESH = timedelta(seconds=30)


def bundle_has_unrecorded_cas(case: SignerCase) -> Step | None:
    """That bundle is not written until the signer has recorded them."""
    state = case.state
    if not (found := case.snapshot.unrecorded(state, case.now)):
        return None
    more = {place: (*state.inherited.get(place, ()), *cas) for place, cas in found.items()}
    why = f"{next(iter(found))} trusts other CAs, which a leaf in service may need"
    return _keep_for_a_lifetime(case, replace(state, inherited={**state.inherited, **more}), why)


def target_needs_an_inherited_ca(case: SignerCase) -> Step | None:
    """It looks early enough that a server has half a lifetime to take up the target's first leaf of ours."""
    until = case.state.inherited_until
    if until is None or case.now < until - case.profile.lifetime / 2 or not _is_needed_by_a_target(case):
        return None
    return _keep_for_a_lifetime(case, case.state, "a target still has a leaf from an inherited CA")


def review(case: SignerCase, step: Step) -> Step:
    """For a signer with nothing else to write: keep the inherited CAs for a replica, or drop them."""
    until = case.state.inherited_until
    if until is None:
        return step
    now, lifetime, seen = case.now, case.profile.lifetime, case.snapshot.round
    if replica := next(_replicas_in_need(case), None):
        if now >= until - lifetime / 4:
            return _keep_for_a_replica(case, replica)
        return replace(step, fault=step.fault or _kept_too_long(case, replica))
    is_over, may_go_early = now >= until, now >= _began(case) + SEEN_TO_BE_UNUSED
    if (is_over or may_go_early) and case.snapshot.entries_to_dial:
        due = until if is_over else _began(case) + SEEN_TO_BE_UNUSED
        if seen is None or seen.began < max(due, now - FRESH):
            return replace(step, round_at=now)
    if is_over:
        return _drop(case, "their time is over")
    if may_go_early and _are_seen_to_be_unused(case):
        return _drop(case, "every replica is on a leaf of ours")
    if seen and seen.gap and now >= until - lifetime / 4:
        warning = f"the inherited CAs go at {rfc3339(until)}, and a replica may still need them: {seen.gap}"
        return replace(step, warning=warning)
    return step


def dates(case: SignerCase) -> list[datetime]:
    """When these checks may have another answer."""
    until, lifetime = case.state.inherited_until, case.profile.lifetime
    if until is None:
        return []
    began = _began(case)
    return [until - lifetime / 2, until - lifetime / 4, until, began + SEEN_TO_BE_UNUSED, began + lifetime]


def _began(case: SignerCase) -> datetime:
    assert case.state.inherited_until is not None
    return case.state.inherited_since or case.state.inherited_until - case.profile.lifetime


def _replicas_in_need(case: SignerCase) -> Iterator[Replica]:
    """What a replica sends can only keep a CA that its own object has inherited. It never adds one."""
    seen, own = case.snapshot.round, list(map(parse, case.state.own))
    for replica in seen.replicas if seen else ():
        if replica.needs_one_of(case.state.inherited.get(str(replica.place), ()), own, case.now):
            yield replica


def _are_seen_to_be_unused(case: SignerCase) -> bool:
    seen, own = case.snapshot.round, list(map(parse, case.state.own))
    if seen is None or seen.gap or not seen.replicas or _is_needed_by_a_target(case):
        return False
    return all(replica.trusted_until(own, case.now) for replica in seen.replicas)


def _is_needed_by_a_target(case: SignerCase) -> bool:
    targets = case.snapshot.targets.values()
    return any(target.needs(ca, case.now) for ca in case.state.foreign for target in targets)


def _kept_too_long(case: SignerCase, replica: Replica) -> Fault | None:
    if case.now < _began(case) + case.profile.lifetime:
        return None
    cause = f"{replica.name} has kept an inherited CA in {replica.place} for over a signer lifetime"
    return Fault(Reason.WAITING, cause, CURE)


def _keep_for_a_lifetime(case: SignerCase, state: CaState, why: str) -> Step:
    until = case.now + case.profile.lifetime if state.current else None
    state = replace(state, inherited_until=until, inherited_since=None)
    return case.store(IssuerReason.INHERITED, f"{why}; keeping them", state)


def _keep_for_a_replica(case: SignerCase, replica: Replica) -> Step:
    """The time is stored, so that a restart or a rollback of the issuer keeps the CA too."""
    until = case.now + case.profile.lifetime / 2
    message = f"{replica.name} serves a leaf of an inherited CA; keeping those CAs until {rfc3339(until)}"
    state = replace(case.state, inherited_until=until, inherited_since=_began(case))
    return case.store(IssuerReason.INHERITED, message, state)


def _drop(case: SignerCase, why: str) -> Step:
    state = case.state
    record = tuple(ca for ca in (*state.once_inherited, *state.foreign) if case.now < ca.not_after)
    state = replace(state, inherited={}, inherited_until=None, inherited_since=None, once_inherited=record)
    return case.store(IssuerReason.OUT_OF_DATE, f"dropping the inherited CAs, since {why}", state)

"""How long the signer keeps others' CAs on record. `inherit.py` says which those are."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from reloader.issuer.rules.step import IssuerReason, Step
from reloader.issuer.rules.transitions import SignerCase
from reloader.issuer.stored.ca_state import CaState


def bundle_has_unrecorded_cas(case: SignerCase) -> Step | None:
    """That bundle is not written until the signer has recorded them."""
    state = case.state
    if not (found := case.snapshot.unrecorded(state, case.now)):
        return None
    more = {place: (*state.inherited.get(place, ()), *cas) for place, cas in found.items()}
    why = f"{next(iter(found))} trusts other CAs, which a leaf in service may need"
    return _keep_for_a_lifetime(case, replace(state, inherited={**state.inherited, **more}), why)


def target_needs_an_inherited_ca(case: SignerCase) -> Step | None:
    review = _review(case)
    if review is None or case.now < review:
        return None
    targets = case.snapshot.targets.values()
    if not any(target.needs(ca, case.now) for ca in case.state.foreign for target in targets):
        return None
    return _keep_for_a_lifetime(case, case.state, "a target still has a leaf from an inherited CA")


def dates(case: SignerCase) -> Iterator[datetime]:
    """When these checks may have another answer."""
    return filter(None, (_review(case), case.state.inherited_until))


def _review(case: SignerCase) -> datetime | None:
    """Early enough that a server has half a lifetime to take up a target's first leaf of ours."""
    until = case.state.inherited_until
    return until - case.profile.lifetime / 2 if until else None


def _keep_for_a_lifetime(case: SignerCase, state: CaState, why: str) -> Step:
    until = case.now + case.profile.lifetime if state.current else None
    return case.store(IssuerReason.INHERITED, f"{why}; keeping them", replace(state, inherited_until=until))

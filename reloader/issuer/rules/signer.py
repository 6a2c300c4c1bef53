"""The signer's next step. It makes each CA, keeps others' CAs on record, and notes a hand-back."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Address, Profile
from reloader.issuer.rules import distrust, drop, first_ca, foreign_cas, hand_back, schedule
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.goals import YEAR, Goals
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait, Write
from reloader.issuer.rules.switch import unsettled
from reloader.issuer.rules.transitions import signing, stage, store, up_to_date
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState, ManagedCa, UnmanagedSecret
from reloader.issuer.stored.predecessor import digest
from reloader.issuer.stored.signer_secret import DONE, write_signer
from reloader.pki.info import rfc3339


def plan_signer(snapshot: Snapshot, step_of: Callable[[Address], Step]) -> Step:
    """`step_of` plans any other object, since a hand-back is done only when they all are."""
    stored, definition = snapshot.signer.content, snapshot.definition
    if isinstance(stored, Fault):
        return Blocked.by(stored)
    if definition.is_external:
        return first_ca.follow_external(snapshot, stored)
    if wait := hand_back.contested(snapshot):
        return wait
    if isinstance(stored, UnmanagedSecret):
        return (
            hand_back.DONE_ALREADY
            if hand_back.needs_no_signer(snapshot)
            else first_ca.begin(snapshot, stored)
        )

    state, goals = up_to_date(snapshot, stored), Goals(snapshot, stored)
    if step := (
        distrust.of_every_ca(snapshot, state)
        or distrust.of_named_cas(snapshot, state)
        or distrust.has_finished(snapshot, state)
        or hand_back.begin_or_call_off(goals, state)
    ):
        return step
    if snapshot.signer.hand_back == DONE:
        return hand_back.finish(goals, state)
    step = _replace_an_invalid_ca(snapshot, state) or _record(snapshot, state) or _rotate(goals, state)
    if not isinstance(step, Write):
        other = hand_back.proceed(goals, state, step_of) if definition.hand_back else _drop(snapshot, state)
        step = other if isinstance(other, Write) or isinstance(step, Rest) else step
    if not isinstance(step, Write):
        step = _update(snapshot, state) or step
    ends = [ca.not_after + snapshot.lead for ca in (*state.own, *state.foreign)]
    return step.looking_again(
        *(date for date in (renewal_time(snapshot, state), *ends) if date > snapshot.now)
    )


def renewal_time(snapshot: Snapshot, state: CaState) -> datetime:
    ca, definition = state.newest, snapshot.definition
    if state.is_external:
        return schedule.near_its_end(ca.certificate)
    profile = annotations.in_force(definition.profile, ca.cert_config)
    if definition.hand_back:  # A last CA is not made to the config.
        profile = annotations.profile_in(ca.cert_config) or profile
    return schedule.ca_renewal(ca.certificate, profile, definition.settle, snapshot.lead)


def _replace_an_invalid_ca(snapshot: Snapshot, state: CaState) -> Step | None:
    """No leaf verifies under such a CA, so its successor need not settle."""

    def is_from_the_future(ca: ManagedCa) -> bool:
        is_ahead = ca.certificate.not_before > snapshot.now + schedule.CLOCK_SKEW
        return is_ahead and custody.is_generated(ca.certificate)

    current, staged = state.current, state.staged
    if staged and is_from_the_future(staged):
        why = f"the staged CA begins only at {rfc3339(staged.certificate.not_before)}"
        return stage(snapshot, Reason.NOT_YET_VALID, why, state)
    if snapshot.has_expired(current.certificate):
        reason, fault = Reason.EXPIRED, "has expired"
    elif is_from_the_future(current):
        reason, fault = Reason.NOT_YET_VALID, f"begins only at {rfc3339(current.certificate.not_before)}"
    else:
        return first_ca.await_start(snapshot, current.pair)
    message = f"the CA {current.pair.info} {fault}; its successor signs at once"
    return store(snapshot, reason, message, signing(state, staged) if staged else partial(signing, state))


def _record(snapshot: Snapshot, state: CaState) -> Step | None:
    """A bundle is not written until the signer has recorded the CAs that must stay in it."""
    found = {} if snapshot.definition.hand_back else foreign_cas.all_unrecorded(snapshot, snapshot.state)
    if not found:
        return None
    message = f"{next(iter(found))} trusts other CAs, which a leaf in service may need; keeping them"
    return store(snapshot, IssuerReason.INHERITED, message, foreign_cas.recording(state, found))


def _rotate(goals: Goals, state: CaState) -> Step:
    snapshot, ca, profile = goals.snapshot, state.current, goals.snapshot.definition.profile
    if state.staged:
        return _promote(snapshot, state, state.staged)
    if snapshot.definition.hand_back and not goals.has_a_last_ca and goals.without_a_way_back():
        why = "a last leaf needs a CA of a year"
        return stage(snapshot, IssuerReason.HANDING_BACK, why, state, Profile(YEAR, YEAR, profile.key))
    if snapshot.now >= renewal_time(snapshot, state):
        return stage(snapshot, IssuerReason.DUE, f"the CA {ca.pair.info} is due for renewal", state)
    if snapshot.definition.hand_back:
        return Rest(Reason.UP_TO_DATE)
    if state.request:
        return stage(snapshot, IssuerReason.REQUESTED, "a rotation was requested", state)
    in_force = annotations.cert_config(annotations.in_force(profile, ca.cert_config))
    if (ca.cert_config, ca.key_type) == (in_force, profile.key):
        return Rest(Reason.UP_TO_DATE)
    why = "its lifetime, refresh or key type is not the config's"
    before, after = digest(ca.cert_config, ca.key_type), digest(annotations.cert_config(profile), profile.key)
    change = ConfigChange(snapshot, Address.of(snapshot.definition.signer), before, after)
    # The other replicas see the change only once the new CA is the current one.
    notes = change.record(snapshot.now + snapshot.definition.settle).notes
    return change.contested(why) or stage(snapshot, IssuerReason.CONFIG_CHANGED, why, state, notes=notes)


def _promote(snapshot: Snapshot, state: CaState, staged: ManagedCa) -> Step:
    """The old CA's key goes once no leaf is left for it to renew, or the staged CA needs a successor too."""
    ca, ending = staged.certificate, schedule.near_its_end(staged.certificate) + snapshot.lead
    if state.request and not snapshot.target_that_needs(ca):  # A later request gets a CA of its own.
        message = "a rotation was requested, and is under way"
        return store(snapshot, IssuerReason.REQUESTED, message, replace(state, request=None))
    wait = unsettled(snapshot, snapshot.bundles.values(), ca)
    if present := snapshot.target_that_needs(state.current.certificate):
        wait = wait or Wait(Reason.WAITING, f"the old CA signs until {present.address} has switched")
    if wait and snapshot.now < ending:
        return wait.looking_again(ending)
    if wait and not snapshot.target_that_needs(ca):
        return stage(
            snapshot, IssuerReason.DUE, "the staged CA is near its end, and has signed nothing", state
        )
    why = "it is near its end" if wait else "no leaf needs the old CA"
    message = f"{why}; promoting the CA {staged.pair.info}"
    return store(snapshot, IssuerReason.SETTLED, message, signing(state, staged))


def _drop(snapshot: Snapshot, state: CaState) -> Step:
    if distrust.is_under_way(snapshot):
        return Wait(
            Reason.WAITING, f"the distrust is not complete: {distrust.holder(snapshot)} has a CA of before"
        )
    if state.inherited_until is None:
        return Rest(Reason.UP_TO_DATE)
    if kept := drop.why_theirs_are_kept(snapshot, state.foreign, state.inherited_until):
        return kept
    message = "dropping the inherited CAs, which nothing is seen to need"
    return store(snapshot, IssuerReason.OUT_OF_DATE, message, foreign_cas.as_once_inherited(state))


def _update(snapshot: Snapshot, state: CaState) -> Step | None:
    signer = snapshot.signer
    assert signer.item is not None
    if annotations.is_same(write_signer(state, snapshot.definition.signer, signer.item), signer.item):
        return None
    message = "a CA has lapsed, or its annotations are out of date; updating it"
    step = store(snapshot, IssuerReason.OUT_OF_DATE, message, state)
    return replace(step, is_progress=state != signer.content) if isinstance(step, Write) else step

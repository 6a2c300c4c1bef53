"""The signer's next step. `CHECKS` has its rules in their order."""

from dataclasses import replace
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Address
from reloader.issuer.rules import distrust, inheritance, rotation, schedule, takeover
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, contested, earliest, first_step
from reloader.issuer.rules.transitions import NewCa, SignerCase, promoted, unstaged
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import ManagedCa, UnmanagedSecret
from reloader.issuer.stored.predecessor import digest
from reloader.issuer.stored.signer_secret import write_signer
from reloader.pki.info import rfc3339


def plan_signer(snapshot: Snapshot, now: datetime) -> Step:
    stored = snapshot.signer.content
    if isinstance(stored, Fault):
        return Step(stored.reason, str(stored), fault=stored)
    if snapshot.definition.is_external:
        return takeover.follow_external(snapshot, stored, now)
    if isinstance(stored, UnmanagedSecret):
        return replace(takeover.begin(snapshot, stored, now), goal="a signer")

    case = SignerCase.of(snapshot, stored, now)
    state, step = case.state, first_step(CHECKS, case) or Step(Reason.UP_TO_DATE, has_our_config=True)
    if not step.write:
        step = inheritance.review(case, step)
    if step.write or not (state.current or state.staged):
        return step
    if write_signer(state, snapshot.definition.signer, snapshot.signer.item) != snapshot.signer.item:
        message = "a CA has lapsed, or its annotations are out of date; updating it"
        update = case.store(IssuerReason.OUT_OF_DATE, message, state)
        return replace(update, goal="its annotations" if state == stored else None)
    return replace(step, look_again=earliest(step.look_again, _next_date(case)))


def staged_ca_is_from_the_future(case: SignerCase) -> Step | None:
    staged = case.state.staged
    if not (staged and _is_from_the_future(staged, case.now)):
        return None
    message = f"the staged CA begins only at {rfc3339(staged.pair.info.not_before)}; staging another"
    return case.store(Reason.NOT_YET_VALID, message, unstaged(case.state, case.now), NewCa.STAGED)


def current_ca_is_out_of_date(case: SignerCase) -> Step | None:
    """No leaf verifies under such a CA, so its successor need not settle."""
    state, current = case.state, case.state.current
    if current is None:
        return None
    if case.now >= current.certificate.not_valid_after_utc:
        reason, fault = Reason.EXPIRED, "has expired"
    elif _is_from_the_future(current, case.now):
        reason, fault = Reason.NOT_YET_VALID, f"begins only at {rfc3339(current.pair.info.not_before)}"
    else:
        return takeover.await_start(current.pair, case.now)
    message = f"the CA {current.pair.info} {fault}; its successor signs at once"
    if state.staged:
        return case.store(reason, message, promoted(state, case.profile, case.now))
    return case.store(reason, message, state, NewCa.SIGNS_AT_ONCE)


def no_ca_is_left(case: SignerCase) -> Step | None:
    if case.state.current or case.state.staged:
        return None
    return _stage(case, Reason.EXPIRED, "the staged CA expired before it could sign")


def rotation_is_requested(case: SignerCase) -> Step | None:
    return _stage(case, IssuerReason.REQUESTED, "a rotation was requested") if case.state.request else None


def ca_is_due(case: SignerCase) -> Step | None:
    if case.now < _renewal(case):
        return None
    return _stage(case, IssuerReason.DUE, f"the CA {case.state.stored_ca.pair.info} is due for renewal")


def config_has_changed(case: SignerCase) -> Step | None:
    ca, profile = case.state.stored_ca, case.profile
    if (ca.cert_config, ca.key_type) == (annotations.cert_config(profile), profile.key):
        return None
    why = "its lifetime, refresh or key type is not the config's"
    change = ConfigChange(
        case.snapshot,
        Address.of(case.snapshot.definition.signer),
        before=digest(ca.cert_config, ca.key_type),
        after=digest(annotations.cert_config(profile), profile.key),
    )
    if until := change.yields_until(case.now):
        return contested(why, until)
    # The other replicas see the change only once the new CA signs.
    notes = change.record(case.now + case.snapshot.definition.settle).notes
    return case.store(
        IssuerReason.CONFIG_CHANGED, f"{why}; staging a CA", case.state, NewCa.STAGED, notes=notes
    )


#: These keep a CA able to sign, so a hand-back has them too.
FIRST_CHECKS = (
    distrust.of_every_ca_is_asked_for,
    distrust.names_a_ca_in_use,
    staged_ca_is_from_the_future,
    current_ca_is_out_of_date,
    no_ca_is_left,
    inheritance.bundle_has_unrecorded_cas,
)
CHECKS = (
    *FIRST_CHECKS,
    inheritance.target_needs_an_inherited_ca,
    distrust.has_finished,
    rotation.ca_is_staged,
    rotation_is_requested,
    ca_is_due,
    config_has_changed,
)


def _stage(case: SignerCase, reason: Reason | IssuerReason, why: str) -> Step:
    return case.store(reason, f"{why}; staging a CA", replace(case.state, request=None), NewCa.STAGED)


def _is_from_the_future(ca: ManagedCa, now: datetime) -> bool:
    return custody.is_generated(ca.certificate) and ca.pair.info.not_before > now + schedule.CLOCK_SKEW


def _renewal(case: SignerCase) -> datetime:
    return schedule.ca_renewal(
        case.state.stored_ca.certificate, case.profile, case.snapshot.definition.settle
    )


def _next_date(case: SignerCase) -> datetime | None:
    """When a CA next lapses, or is due."""
    state = case.state
    dates = [_renewal(case), *inheritance.dates(case)]
    dates += [ca.not_valid_after_utc for ca in state.own] + [ca.not_after for ca in state.foreign]
    return earliest(*(date for date in dates if date > case.now))

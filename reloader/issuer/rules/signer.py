"""The signer's next step. It stages and promotes each CA, and records and drops the inherited ones."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.rules import distrust, drop, first_ca, foreign_cas, schedule
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.hand_back import signer as hand_back
from reloader.issuer.rules.hand_back.goals import HandBack
from reloader.issuer.rules.signer_writes import promoted, pruned, stage_a_ca, write_state
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait, Write
from reloader.issuer.rules.switch import why_unsettled
from reloader.issuer.stored.annotations import cert_config, is_same, profile_in, profile_in_force
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.ca_state import CaState, ManagedCa, UnmanagedSecret
from reloader.issuer.stored.records import digest
from reloader.issuer.stored.signer_secret import write_signer
from reloader.pki.info import rfc3339


def plan_signer(snapshot: Snapshot, step_of: Callable[[ObjectKey], Step]) -> Step:
    """`step_of` plans any other object, since a hand-back is done only when they all are."""
    stored = snapshot.signer.content
    if isinstance(stored, Fault):
        return Blocked.by(stored)
    if snapshot.definition.is_external:
        return first_ca.check_external(snapshot, stored)
    if wait := hand_back.contested(snapshot):
        return wait
    if isinstance(stored, UnmanagedSecret):
        return hand_back.without_a_signer(snapshot) or first_ca.generate_or_adopt(snapshot, stored)

    state = pruned(snapshot, stored)
    if step := distrust.plan_signer(snapshot, state) or hand_back.call_off(snapshot, state):
        return step
    step = _replace_an_invalid_ca(snapshot, state)
    if snapshot.definition.hand_back:
        goals = HandBack(snapshot, stored)
        if boundary := hand_back.begin_or_end(goals, state):
            return boundary
        step = step or hand_back.stage_a_last_ca(goals, state) or _rotate(snapshot, state)
        steps = [step, hand_back.wait_until_done(goals, state, step_of)]
    else:
        step = step or _inherit(snapshot, state) or _rotate(snapshot, state) or _reconfigure(snapshot, state)
        steps = [step, _drop_inherited(snapshot, state)]
    # A rotation that waits holds up neither a drop nor an update.
    write = next((step for step in steps if isinstance(step, Write)), None)
    step = write or _update(snapshot, state) or next(filter(None, steps), Rest(Reason.UP_TO_DATE))
    dates = [renewal_time(snapshot, state), *map(snapshot.expiry, state.trusted.values())]
    return step.looking_again(*(date for date in dates if date > snapshot.now))


def renewal_time(snapshot: Snapshot, state: CaState) -> datetime:
    ca, definition = state.newest, snapshot.definition
    if state.is_external:
        return schedule.near_its_end(ca.certificate)
    profile = profile_in_force(definition.profile, ca.cert_config)
    if definition.hand_back:  # The CA of a last leaf does not follow the config.
        profile = profile_in(ca.cert_config) or profile
    return schedule.ca_renewal(ca.certificate, profile, definition.settle, snapshot.lead)


def _replace_an_invalid_ca(snapshot: Snapshot, state: CaState) -> Step | None:
    """No leaf verifies under a CA that is outside its dates, so its successor need not settle."""

    def is_from_the_future(ca: ManagedCa) -> bool:
        return ca.certificate.not_before > snapshot.now + schedule.CLOCK_SKEW and is_generated(ca.certificate)

    current, staged = state.current, state.staged
    if staged and is_from_the_future(staged):
        why = f"the staged CA begins only at {rfc3339(staged.certificate.not_before)}"
        return stage_a_ca(snapshot, Reason.NOT_YET_VALID, why, state)
    if snapshot.has_expired(current.certificate):
        reason, fault = Reason.EXPIRED, "has expired"
    elif is_from_the_future(current):
        reason, fault = Reason.NOT_YET_VALID, f"begins only at {rfc3339(current.certificate.not_before)}"
    else:
        return first_ca.not_yet_valid(snapshot, current.pair)
    message = f"the CA {current.pair.info} {fault}; its successor signs at once"
    return write_state(
        snapshot, reason, message, promoted(state, staged) if staged else partial(promoted, state)
    )


def _inherit(snapshot: Snapshot, state: CaState) -> Step | None:
    """A bundle is not written until the signer has recorded the CAs that must stay in it."""
    if not (found := foreign_cas.all_unrecorded(snapshot, snapshot.state)):
        return None
    message = f"{next(iter(found))} trusts other CAs, which a leaf in service may need; keeping them"
    return write_state(snapshot, IssuerReason.INHERITED, message, foreign_cas.inherit(state, found))


def _rotate(snapshot: Snapshot, state: CaState) -> Step | None:
    if state.staged:
        return _promote(snapshot, state, state.staged)
    if snapshot.now >= renewal_time(snapshot, state):
        why = f"the CA {state.current.pair.info} is due for renewal"
        return stage_a_ca(snapshot, IssuerReason.DUE, why, state)
    if state.request and not snapshot.definition.hand_back:
        return stage_a_ca(snapshot, IssuerReason.REQUESTED, "a rotation was requested", state)
    return None


def _promote(snapshot: Snapshot, state: CaState, staged: ManagedCa) -> Step:
    """The old CA's key goes once no leaf is left for it to renew, or the staged CA needs a successor too."""
    ca, ending = staged.certificate, schedule.near_its_end(staged.certificate) + snapshot.lead
    if state.request and not snapshot.target_that_needs(ca):  # A later request gets a CA of its own.
        message = "a rotation was requested, and is under way"
        return write_state(snapshot, IssuerReason.REQUESTED, message, replace(state, request=None))
    wait = why_unsettled(snapshot, snapshot.bundles.values(), ca)
    if target := snapshot.target_that_needs(state.current.certificate):
        wait = wait or Wait(Reason.WAITING, f"the old CA signs until {target.address} has switched")
    if wait and snapshot.now < ending:
        return wait.looking_again(ending)
    if wait and not snapshot.target_that_needs(ca):
        why = "the staged CA is near its end, and has signed nothing"
        return stage_a_ca(snapshot, IssuerReason.DUE, why, state)
    why = "it is near its end" if wait else "no leaf needs the old CA"
    message = f"{why}; promoting the CA {staged.pair.info}"
    return write_state(snapshot, IssuerReason.SETTLED, message, promoted(state, staged))


def _reconfigure(snapshot: Snapshot, state: CaState) -> Step | None:
    ca, definition, profile = state.current, snapshot.definition, snapshot.definition.profile
    if (ca.cert_config, ca.key_type) == (cert_config(profile_in_force(profile, ca.cert_config)), profile.key):
        return None
    why = "its lifetime, refresh or key type is not the config's"
    stored, ours = digest(ca.cert_config, ca.key_type), digest(cert_config(profile), profile.key)
    change = ConfigChange(snapshot, ObjectKey.of(definition.signer), stored, ours)
    # The other replicas see the change only once the new CA is the current one.
    record = change.annotations(snapshot.now + definition.settle)
    reason = IssuerReason.CONFIG_CHANGED
    return change.contested(why) or stage_a_ca(snapshot, reason, why, state, annotations=record)


def _drop_inherited(snapshot: Snapshot, state: CaState) -> Step | None:
    if wait := distrust.under_way(snapshot):
        return wait
    if state.inherited_until is None:
        return None
    if kept := drop.why_foreign_cas_are_kept(snapshot, state.all_inherited, state.inherited_until):
        return kept
    message = "dropping the inherited CAs, which nothing is seen to need"
    return write_state(snapshot, IssuerReason.OUT_OF_DATE, message, foreign_cas.drop_inherited(state))


def _update(snapshot: Snapshot, state: CaState) -> Step | None:
    signer = snapshot.signer
    assert signer.item is not None
    if is_same(write_signer(state, snapshot.definition.signer, signer.item), signer.item):
        return None
    message = "a CA has lapsed, or its annotations are out of date; updating it"
    step = write_state(snapshot, IssuerReason.OUT_OF_DATE, message, state)
    return replace(step, is_progress=state != signer.content) if isinstance(step, Write) else step

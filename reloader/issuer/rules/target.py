"""A target's next step: to switch to its goal, to be renewed, or to have the rest brought up to date."""

from dataclasses import replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.durations import format_duration
from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Usage
from reloader.issuer.rules import backups, leaving, refusals, schedule
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.leaves import TargetCase
from reloader.issuer.rules.names import EXTENDED_USAGES, keeping_called_hosts, subject_of
from reloader.issuer.rules.schedule import CLOCK_SKEW
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait, Write, writing
from reloader.issuer.rules.switch import Go, Switch
from reloader.issuer.rules.target_object import Contents, TargetObject
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.predecessor import digest
from reloader.issuer.stored.switches import Switching
from reloader.issuer.stored.targets import IDENTITY_LABEL
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import allows, covers
from reloader.pki.pair import Pair


def plan_target(goals: Goals, present: TargetObject) -> Step:
    goal = goals.of(present)
    if goal is None:
        return leaving.plan_target(goals, present)
    if isinstance(goal, Contents):
        return leaving.put_back(goals, present, goal)
    case = TargetCase(goals, present, goal)
    is_met = present.contents.is_signed_by(goal.ca) and not (goal.backup or goal.is_last)
    return refusals.wrong_type(present) or (_keep(case, _at_rest(case)) if is_met else _switch(case))


def renewal_time(snapshot: Snapshot, present: TargetObject) -> datetime | None:
    """None for a leaf that is not ours."""
    own = snapshot.state.own if snapshot.state else ()
    ca = next(filter(present.contents.is_signed_by, own), None)
    if not (ca and present.leaf):
        return None
    recorded = annotations.annotation(present.item, annotations.CERT_CONFIG)
    due = schedule.leaf_renewal(
        present.leaf, ca, annotations.in_force(present.target.profile, recorded), snapshot.lead
    )
    return min(due, present.leaf.not_after + snapshot.lead)


def _switch(case: TargetCase) -> Step:
    switch, goal, pair = Switch(case.goals, case.trust, case.goal), case.goal, case.present.pair
    if refusal := refusals.of_a_new_leaf(case):
        return refusal
    verdict = switch.verdict()
    if not isinstance(verdict, Go):
        return _keep(case, verdict, switch.clock) if case.trust.works else verdict
    if goal.backup:
        write = case.returning()
    elif wait := _until_it_may_sign(case.snapshot, goal.ca):
        return wait
    elif isinstance(pair, Fault):
        write = case.issuing(goal, pair.reason, pair.cause)
    else:
        write = case.issuing(goal, verdict.reason, verdict.why)
    return refusals.of_any_write(case) or replace(write, is_progress=case.trust.works)


def _keep(case: TargetCase, otherwise: Step, clock: Switching | None = None) -> Step:
    """The leaf's CA stays the same. `otherwise` is the step if nothing needs a write."""
    step = _renew(case, clock) or _update(case, clock) or otherwise
    if isinstance(step, Write):
        step = refusals.of_any_write(case) or step
    due = renewal_time(case.snapshot, case.present)
    step = replace(step, peer=otherwise.peer, wants_search=otherwise.wants_search)
    return step.looking_again(otherwise.look_again, due if due and due > case.snapshot.now else None)


def _at_rest(case: TargetCase) -> Step:
    snapshot, profile = case.snapshot, case.present.target.profile
    if lacks_a_host := keeping_called_hosts(snapshot, case.trust)[1]:
        return lacks_a_host
    if snapshot.definition.hand_back:
        return Wait(IssuerReason.HANDING_BACK, "it keeps its leaf until the signer has a last CA")
    rest = case.why_theirs_are_kept or Rest(Reason.UP_TO_DATE)
    longest = snapshot.definition.profile.lifetime
    if profile.lifetime > longest and not (profile.is_default or snapshot.definition.is_external):
        warning = (
            f"no leaf outlives its CA, which lasts {format_duration(longest)}; raise the signer's `lifetime`"
        )
        return replace(rest, warning=f"its `lifetime` is {format_duration(profile.lifetime)}, but {warning}")
    return rest


def _renew(case: TargetCase, clock: Switching | None) -> Step | None:
    """By the CA that signed the leaf, if we have its key."""
    snapshot, present, state, pair = case.snapshot, case.present, case.goals.state, case.present.pair
    ca = next(
        (ca for ca in (state.newest, state.current) if present.contents.is_signed_by(ca.certificate)), None
    )
    if ca is None:
        return None
    if wait := _until_it_may_sign(snapshot, ca.certificate):
        return None if clock else wait
    goal = Goal(ca.certificate, keeping_called_hosts(snapshot, case.trust)[0], ca.pair)
    step: Step | None = None
    if isinstance(pair, Fault):
        step = case.issuing(goal, pair.reason, pair.cause, clock)
    elif pair.info.not_before > snapshot.now + CLOCK_SKEW:
        step = case.issuing(goal, Reason.NOT_YET_VALID, "it is not valid yet", clock)
    elif difference := _difference(case, pair, compares_names=goal.wanted == present.target):
        step = _apply_the_config(case, goal, pair, f"its {difference} is not the config's", clock)
    elif (due := renewal_time(snapshot, present)) and snapshot.now >= due:
        why = f"the leaf {pair.info} is due for renewal"
        step = replace(case.issuing(goal, IssuerReason.DUE, why, clock), is_progress=True)
    return (refusals.of_a_new_leaf(replace(case, goal=goal)) or step) if isinstance(step, Write) else step


def _update(case: TargetCase, clock: Switching | None) -> Write | Blocked | None:
    present, after = case.present, case.with_its_own_pair(clock)
    assert present.item is not None
    has_new_data = after.get("data") != present.item.get("data")
    if has_new_data and present.is_immutable:
        return refusals.of_a_new_leaf(case)
    if annotations.is_same(after, present.item):
        return None
    note = backups.describe(case.copied) if has_new_data else ""
    if clock is None or clock == present.switching:
        message = f"its CAs, labels or annotations are out of date; updating them{note}"
        return writing(IssuerReason.OUT_OF_DATE, message, after)
    what = "adding the new CA to its CAs" if has_new_data else "noting which stores have the new CA"
    write = writing(IssuerReason.PUBLISHED, what + note, after)
    return replace(write, is_progress=present.switching is not None and not has_new_data)


def _until_it_may_sign(snapshot: Snapshot, ca: Parsed) -> Wait | None:
    """A CA of ours may come from a replica whose clock is a little ahead."""
    start = ca.not_before - (CLOCK_SKEW if custody.is_generated(ca) else timedelta(0))
    if start <= snapshot.now and not snapshot.has_expired(ca):
        return None
    look_again = start if snapshot.now < start else None
    return Wait(Reason.WAITING, "it stays as it is until a CA may sign", look_again=look_again)


def _apply_the_config(case: TargetCase, goal: Goal, pair: Pair, why: str, clock: Switching | None) -> Step:
    snapshot, item, target, leaf = case.snapshot, case.present.item, case.present.target, pair.parsed[0]
    shown = digest(  # It equals `ours` in the process that issued the leaf.
        sorted(pair.info.names),
        pair.info.subject,
        annotations.annotation(item, annotations.USAGES) or "",
        annotations.annotation(item, annotations.CERT_CONFIG),
        pair.info.key_type,
        annotations.label(item, IDENTITY_LABEL),
    )
    ours = digest(
        sorted(target.hostnames),
        subject_of(target).rfc4514_string(),
        ",".join(target.usages),
        annotations.cert_config(target.profile),
        target.profile.key,
        snapshot.identity,
    )
    change = ConfigChange(snapshot, case.present.address, shown, ours)
    may_serve = allows(leaf, EXTENDED_USAGES[Usage.SERVER])
    called = (slot.host for _, slot in snapshot.calls if goal.wanted.serves(slot.host))
    is_urgent = any(not (may_serve and covers(leaf, host)) for host in called)
    # Renewals are left to the other replica too, until they are overdue: ours would put our config back.
    if not is_urgent and snapshot.now < schedule.overdue(leaf) and (wait := change.contested(why)):
        return wait.looking_again(schedule.overdue(leaf))
    write = case.issuing(goal, IssuerReason.CONFIG_CHANGED, why, clock, change.record(snapshot.now).notes)
    return replace(write, is_urgent=is_urgent)


def _difference(case: TargetCase, pair: Pair, *, compares_names: bool) -> str | None:
    """What the config asks for that the Secret is not."""
    target, secret, leaf, info = case.present.target, case.present.item, pair.leaf, pair.info
    groups = {part.value for part in leaf.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)}
    recorded = annotations.annotation(secret, annotations.CERT_CONFIG)
    allowed = {usage for usage, extended in EXTENDED_USAGES.items() if allows(leaf, extended)}
    # An adopted leaf may allow more than the usual, unless `usages` is or was spelled out.
    is_exact = target.usages or annotations.annotation(secret, annotations.USAGES)
    of_names = {
        "usage": allowed == set(target.purposes) if is_exact else allowed >= set(target.purposes),
        "set of names": set(info.names) == set(target.hostnames)
        and all(covers(leaf, host) for host in target.hostnames),
        "subject": not target.user
        or (annotations.common_name(leaf.subject), groups) == (target.user, set(target.groups)),
    }
    agreement = (of_names if compares_names else {}) | {
        "key type": info.key_type == target.profile.key,
        "lifetime or refresh": recorded in (None, annotations.cert_config(case.profile))
        and info.not_after <= case.snapshot.now + case.profile.lifetime + CLOCK_SKEW
        and not case.present.has_a_last_leaf,
        "identity": annotations.label(secret, IDENTITY_LABEL) in (None, case.snapshot.identity),
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)

"""A target's next step: to switch to its goal, to be renewed, or to have the rest brought up to date."""

from dataclasses import replace
from datetime import datetime, timedelta

from reloader.durations import brief_duration
from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Usage
from reloader.issuer.rules import schedule, target_refusals
from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.goals import Goal, Goals
from reloader.issuer.rules.leaf_names import EXTENDED_USAGES, keeping_called_hosts, subject_of
from reloader.issuer.rules.schedule import CLOCK_SKEW
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Rest, Step, Wait, Write, immutable, writing
from reloader.issuer.rules.switch import Allowed, Switch
from reloader.issuer.rules.target_writes import TargetWrites
from reloader.issuer.stored.annotations import (
    CERT_CONFIG,
    annotation,
    cert_config,
    is_same,
    label,
)
from reloader.issuer.stored.ca_names import is_generated
from reloader.issuer.stored.records import digest
from reloader.issuer.stored.targets import IDENTITY_LABEL, USAGES
from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair


def plan_target(goals: Goals, target: TargetObject, goal: Goal) -> Step:
    if refusal := target_refusals.wrong_type(target):
        return refusal
    writes = TargetWrites(goals, target, goal)
    if target.contents.is_signed_by(goal.ca) and not (goal.backup or goal.is_last):
        return _keep_its_ca(writes, _at_rest(writes))
    if refusal := target_refusals.of_a_new_leaf(goals.snapshot, target, goal):
        return refusal
    switch = Switch(goals, target, goal)
    verdict = switch.verdict()
    if isinstance(verdict, Allowed):
        return _switch(writes, verdict)
    return _keep_its_ca(replace(writes, switching=switch.record), verdict) if writes.trust.works else verdict


def renewal_time(snapshot: Snapshot, target: TargetObject) -> datetime | None:
    """Return when the leaf is renewed, or None if it is foreign."""
    ca = target.signer_among(snapshot.state.own if snapshot.state else ())
    if not (ca and target.leaf):
        return None
    due = schedule.leaf_renewal(target.leaf, ca, target.profile_in_force, snapshot.lead)
    return min(due, snapshot.expiry(target.leaf))


def _switch(writes: TargetWrites, verdict: Allowed) -> Step:
    goal, pair = writes.goal, writes.target.pair
    if goal.backup:
        write = writes.restore(goal.backup)
    elif wait := _until_it_may_sign(writes.snapshot, goal.ca):
        return wait
    elif isinstance(pair, Fault):
        write = writes.new_leaf(goal, pair.reason, pair.cause)
    else:
        write = writes.new_leaf(goal, verdict.reason, verdict.why)
    return target_refusals.of_any_write(writes) or replace(write, is_progress=writes.trust.works)


def _keep_its_ca(writes: TargetWrites, otherwise: Step) -> Step:
    """Renew or repair the target without a switch. `otherwise` is its step if it needs no write."""
    step = _renew(writes) or _update(writes) or otherwise
    if isinstance(step, Write):
        step = target_refusals.of_any_write(writes) or step
    due = renewal_time(writes.snapshot, writes.target)
    step = replace(step, peer=otherwise.peer, wants_search=otherwise.wants_search)
    return step.looking_again(otherwise.look_again, due if due and due > writes.snapshot.now else None)


def _at_rest(writes: TargetWrites) -> Step:
    definition, profile = writes.snapshot.definition, writes.target.spec.profile
    if config_lacks_a_host := keeping_called_hosts(writes.trust)[1]:
        return config_lacks_a_host
    if definition.hand_back:
        return Wait(IssuerReason.HANDING_BACK, "it keeps its leaf until the signer has a last CA")
    rest = writes.why_foreign_cas_are_kept or Rest(Reason.UP_TO_DATE)
    if profile.lifetime <= definition.profile.lifetime or profile.is_default or definition.is_external:
        return rest
    warning = (
        f"its `lifetime` is {brief_duration(profile.lifetime)}, but no leaf outlives its CA, "
        f"which lasts {brief_duration(definition.profile.lifetime)}; raise the signer's `lifetime`"
    )
    return replace(rest, warning=warning)


def _renew(writes: TargetWrites) -> Step | None:
    """The CA that signed the leaf also renews it, if the signer still has that CA's key."""
    snapshot, target, state, pair = writes.snapshot, writes.target, writes.goals.state, writes.target.pair
    ca = next(
        (ca for ca in (state.newest, state.current) if target.contents.is_signed_by(ca.certificate)), None
    )
    if ca is None:
        return None
    if wait := _until_it_may_sign(snapshot, ca.certificate):
        return None if writes.switching else wait
    goal = writes.goals.leaf_from(ca, target)
    step: Step | None = None
    if isinstance(pair, Fault):
        step = writes.new_leaf(goal, pair.reason, pair.cause)
    elif pair.leaf.not_before > snapshot.now + CLOCK_SKEW:
        step = writes.new_leaf(goal, Reason.NOT_YET_VALID, "it is not valid yet")
    elif difference := _difference(snapshot, target, pair, compares_names=goal.spec == target.spec):
        step = _reconfigure(writes, goal, pair, f"its {difference} is not the config's")
    elif (due := renewal_time(snapshot, target)) and snapshot.now >= due:
        why = f"the leaf {pair.info} is due for renewal"
        step = replace(writes.new_leaf(goal, IssuerReason.DUE, why), is_progress=True)
    return (
        (target_refusals.of_a_new_leaf(snapshot, target, goal) or step) if isinstance(step, Write) else step
    )


def _update(writes: TargetWrites) -> Step | None:
    target, after = writes.target, writes.same_leaf()
    assert target.item is not None
    has_new_data = after.get("data") != target.item.get("data")
    if has_new_data and target.is_immutable:
        return immutable()
    if is_same(after, target.item):
        return None
    note = writes.backup_note if has_new_data else ""
    if writes.switching in (None, target.switching):
        message = f"its CAs, labels or annotations are out of date; updating them{note}"
        return writing(IssuerReason.OUT_OF_DATE, message, after)
    what = "adding the new CA to its CAs" if has_new_data else "noting which stores have the new CA"
    write = writing(IssuerReason.PUBLISHED, what + note, after)
    return replace(write, is_progress=target.switching is not None and not has_new_data)


def _until_it_may_sign(snapshot: Snapshot, ca: Certificate) -> Wait | None:
    """A CA signs only within its dates. A generated one may come from a replica whose clock is ahead."""
    start = ca.not_before - (CLOCK_SKEW if is_generated(ca) else timedelta(0))
    if start <= snapshot.now and not snapshot.has_expired(ca):
        return None
    look_again = start if snapshot.now < start else None
    return Wait(Reason.WAITING, "it stays as it is until a CA may sign", look_again=look_again)


def _reconfigure(writes: TargetWrites, goal: Goal, pair: Pair, why: str) -> Step:
    snapshot, item, spec, leaf = writes.snapshot, writes.target.item, writes.target.spec, pair.leaf
    stored = digest(  # It equals `ours` in the process that issued the leaf.
        sorted(pair.info.names),
        pair.info.subject,
        annotation(item, USAGES) or "",
        annotation(item, CERT_CONFIG),
        pair.info.key_type,
        label(item, IDENTITY_LABEL),
    )
    ours = digest(
        sorted(spec.hostnames),
        subject_of(spec).rfc4514_string(),
        ",".join(spec.usages),
        cert_config(spec.profile),
        spec.profile.key,
        snapshot.identity,
    )
    change = ConfigChange(snapshot, writes.target.address, stored, ours)
    may_serve = leaf.allows(EXTENDED_USAGES[Usage.SERVER])
    called = (slot.host for _, slot in snapshot.calls if goal.spec.serves(slot.host))
    is_urgent = any(not (may_serve and leaf.covers(host)) for host in called)
    # Renewals are left to the other replica too, until they are overdue: ours would put our config back.
    if not is_urgent and snapshot.now < schedule.overdue(leaf) and (wait := change.contested(why)):
        return wait.looking_again(schedule.overdue(leaf))
    write = writes.new_leaf(goal, IssuerReason.CONFIG_CHANGED, why, change.annotations(snapshot.now))
    return replace(write, is_urgent=is_urgent)


def _difference(snapshot: Snapshot, target: TargetObject, pair: Pair, *, compares_names: bool) -> str | None:
    """Name the first thing in which the leaf is not as the config asks."""
    spec, item, profile, leaf, info = target.spec, target.item, target.profile_in_force, pair.leaf, pair.info
    allowed = {usage for usage, extended in EXTENDED_USAGES.items() if leaf.allows(extended)}
    # An adopted leaf may allow more than the default usage, unless `usages` is or was spelled out.
    is_exact = spec.usages or annotation(item, USAGES)
    names = {
        "usage": allowed == set(spec.purposes) if is_exact else allowed >= set(spec.purposes),
        "set of names": set(info.names) == set(spec.hostnames)
        and all(leaf.covers(host) for host in spec.hostnames),
        "subject": not spec.user
        or (leaf.common_name, set(leaf.organizations)) == (spec.user, set(spec.groups)),
    }
    agreement = (names if compares_names else {}) | {
        "key type": info.key_type == spec.profile.key,
        "lifetime or refresh": annotation(item, CERT_CONFIG) in (None, cert_config(profile))
        and info.not_after <= snapshot.now + profile.lifetime + CLOCK_SKEW
        and not target.has_a_last_leaf,
        "identity": label(item, IDENTITY_LABEL) in (None, snapshot.identity),
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)

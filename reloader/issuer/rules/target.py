"""Whether a target Secret needs a write. `CHECKS` has the rules in order, and `guards.py` the vetoes."""

from dataclasses import replace
from datetime import datetime, timedelta

from cryptography import x509

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Address, Usage
from reloader.issuer.rules import guards, keeping, previous_ca, schedule
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.leaves import EXTENDED_USAGES, TargetCase, keeping_called_hosts, subject_of
from reloader.issuer.rules.objects import TargetObject
from reloader.issuer.rules.schedule import CLOCK_SKEW
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import IssuerReason, Step, Write, contested, first_step, settling
from reloader.issuer.stored import annotations, custody
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.predecessor import digest
from reloader.issuer.stored.targets import IDENTITY_LABEL
from reloader.pki.go.certificate import Parsed
from reloader.pki.go.pool import certificates_in
from reloader.pki.info import allows, covers, rfc3339
from reloader.pki.pair import Pair, issued_by


def plan_target(
    snapshot: Snapshot, present: TargetObject, now: datetime, returning: Parsed | None = None
) -> Step:
    if refusal := guards.has_the_wrong_type(present):
        return refusal
    state = snapshot.state
    wanted, fault = keeping_called_hosts(snapshot, present)
    if state is None:
        return _awaiting_a_ca(state, fault, now)
    case = TargetCase(snapshot, present, state, wanted, now, returning)
    step = (first_step(CHECKS, case) or _at_rest(case)) if _may_sign(state, now) else ca_key_lacks_ours(case)
    if step is None:
        return _awaiting_a_ca(state, fault, now)
    if step.write:
        step = guards.veto(case, step) or step
    return replace(
        step, fault=step.fault or fault, goal=(state.current, state.target_bundle, returning, fault)
    )


def has_no_usable_pair(case: TargetCase) -> Step | None:
    pair = case.present.pair
    return case.issue(pair.reason, pair.cause) if isinstance(pair, Fault) else None


def ca_key_lacks_ours(case: TargetCase) -> Step | None:
    """With `keepPreviousCa`. Those who go by the `ca` key must know our CA before they meet its leaf."""
    return rest_is_out_of_date(case) if _has_their_leaf(case) and _held_since(case) is None else None


def ca_key_has_not_settled(case: TargetCase) -> Step | None:
    since = _held_since(case)
    if not (since and _has_their_leaf(case)):
        return None
    until = min(
        since + case.snapshot.definition.settle, schedule.last_call(case.pair.parsed[0], is_blocked=False)
    )
    message = f"it keeps its leaf until our CA has settled in its {case.wanted.keys.ca}, at {rfc3339(until)}"
    return settling(message, until) if case.now < until else None


def is_from_an_unknown_ca(case: TargetCase) -> Step | None:
    if _is_from_the_current_ca(case) or any(issued_by(case.pair.leaf, ca) for ca in case.state.retired):
        return None
    return case.issue(Reason.UNTRUSTED, "its CA is not the signer's")


def is_from_the_future(case: TargetCase) -> Step | None:
    if case.pair.info.not_before > case.now + CLOCK_SKEW:
        return case.issue(Reason.NOT_YET_VALID, "it is not valid yet")
    return None


def config_has_changed(case: TargetCase) -> Step | None:
    if not (difference := _difference(case)):
        return None
    why = f"its {difference} is not the config's"
    change = ConfigChange(
        case.snapshot, Address.of(case.wanted.secret), _shown_config(case), _our_config(case)
    )
    is_urgent = _lacks_a_called_host(case)
    until = None if is_urgent else change.yields_until(case.now)
    # Renewals are left to the other replica too, until they are overdue: ours would put our config back.
    if until and case.now < (overdue := schedule.overdue(case.pair.leaf)):
        return contested(why, min(until, overdue))
    return case.issue(
        IssuerReason.CONFIG_CHANGED, why, is_urgent=is_urgent, notes=change.record(case.now).notes
    )


def is_from_a_retired_ca(case: TargetCase) -> Step | None:
    return None if _is_from_the_current_ca(case) else case.issue(IssuerReason.NEW_SIGNER, "its CA is retired")


def is_due(case: TargetCase) -> Step | None:
    if case.now < _renewal(case):
        return None
    return case.issue(IssuerReason.DUE, f"the leaf {case.pair.info} is due for renewal")


def rest_is_out_of_date(case: TargetCase) -> Step | None:
    if case.with_its_own_pair == case.present.item:
        return None
    message = f"its CAs, labels or annotations are out of date; updating them{keeping.describe(case.copied)}"
    return Step(IssuerReason.OUT_OF_DATE, message, Write(lambda _key, _now: case.with_its_own_pair))


def keeps_their_ca_for_a_while(case: TargetCase) -> Step | None:
    if not case.theirs or case.returning or case.theirs in case.present.cas_with_keys:
        return None
    until = previous_ca.has_followed_by(case.snapshot, case.present, case.now)
    return settling(f"its {case.wanted.keys.ca} keeps the previous CA until {rfc3339(until)}", until)


CHECKS = (
    has_no_usable_pair,
    ca_key_lacks_ours,
    ca_key_has_not_settled,
    is_from_an_unknown_ca,
    is_from_the_future,
    config_has_changed,
    is_from_a_retired_ca,
    is_due,
    rest_is_out_of_date,
    keeps_their_ca_for_a_while,
)


def _at_rest(case: TargetCase) -> Step:
    return Step(Reason.UP_TO_DATE, look_again=_renewal(case), has_our_config=not case.keeps_names)


def _has_their_leaf(case: TargetCase) -> bool:
    present = case.present
    is_kept = case.wanted.keep_previous_ca and case.theirs and present.needs(case.theirs, case.now)
    return bool(is_kept) and isinstance(present.pair, Pair)


def _held_since(case: TargetCase) -> datetime | None:
    """Since when the `ca` key has had the first of the CAs that we put there."""
    return case.present.held_since.get(certificates_in(case.state.target_bundle)[0])


def _may_sign(state: CaState, now: datetime) -> bool:
    if state.current is None:
        return False
    info = state.current.pair.info
    return info.not_before <= now + _allowance(state) and now < info.not_after


def _allowance(state: CaState) -> timedelta:
    """A CA of ours may come from a replica whose clock is a little ahead."""
    return CLOCK_SKEW if custody.is_generated(state.stored_ca.certificate) else timedelta(0)


def _awaiting_a_ca(state: CaState | None, fault: Fault | None, now: datetime) -> Step:
    step = Step(Reason.WAITING, "it stays as it is until a CA may sign", fault=fault)
    if state and state.current and now + _allowance(state) < (start := state.current.pair.info.not_before):
        return replace(step, look_again=start - _allowance(state))
    return step


def _is_from_the_current_ca(case: TargetCase) -> bool:
    leaf, ca = case.pair.leaf, case.state.stored_ca.certificate
    return leaf != ca and issued_by(leaf, ca)


def _renewal(case: TargetCase) -> datetime:
    due = schedule.leaf_renewal(case.pair.leaf, case.state.stored_ca.certificate, case.wanted.profile)
    return min(due, case.pair.info.not_after)


def _lacks_a_called_host(case: TargetCase) -> bool:
    hosts = {slot.host for bundle in case.snapshot.bundles.values() for slot in bundle.slots if slot.host}
    leaf = case.pair.leaf
    may_serve = allows(leaf, EXTENDED_USAGES[Usage.SERVER])
    return any(case.wanted.serves(host) and not (may_serve and covers(leaf, host)) for host in hosts)


def _our_config(case: TargetCase) -> str:
    target = case.present.target
    return digest(
        sorted(target.hostnames),
        subject_of(target).rfc4514_string(),
        ",".join(target.usages),
        annotations.cert_config(target.profile),
        target.profile.key,
        case.snapshot.identity,
    )


def _shown_config(case: TargetCase) -> str:
    """Equal to `_our_config` in the process that issued the leaf."""
    secret, info = case.present.item, case.pair.info
    return digest(
        sorted(info.names),
        info.subject,
        annotations.annotation(secret, annotations.USAGES) or "",
        annotations.annotation(secret, annotations.CERT_CONFIG),
        info.key_type,
        annotations.label(secret, IDENTITY_LABEL),
    )


def _difference(case: TargetCase) -> str | None:
    """What the config asks for that the Secret is not."""
    target, secret, leaf, info = case.present.target, case.present.item, case.pair.leaf, case.pair.info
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
    agreement = ({} if case.keeps_names else of_names) | {
        "key type": info.key_type == target.profile.key,
        "lifetime or refresh": recorded in (None, annotations.cert_config(target.profile))
        and info.not_after - info.not_before <= target.profile.lifetime + 2 * CLOCK_SKEW,
        "identity": annotations.label(secret, IDENTITY_LABEL) in (None, case.snapshot.identity),
    }
    return next((what for what, agrees in agreement.items() if not agrees), None)

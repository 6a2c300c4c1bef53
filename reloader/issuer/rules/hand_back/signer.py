"""A hand-back from one phase to the next. `CHECKS` has the rules in their order."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from reloader.errors import Reason
from reloader.issuer.config.definitions import Address, Profile
from reloader.issuer.rules import distrust, rotation, schedule, signer
from reloader.issuer.rules.config_change import ConfigChange
from reloader.issuer.rules.hand_back.objects import LAST_CA_LEFT, bundle_as_left, has_returned, must_leave
from reloader.issuer.rules.hand_back.ways import YEAR, WayBack, is_ours, on_record, way_back
from reloader.issuer.rules.objects import ClusterObject, TargetObject
from reloader.issuer.rules.replicas import CURE, Replica
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import (
    IssuerReason,
    Step,
    blocked,
    contested,
    first_step,
    settling,
    waiting_briefly,
)
from reloader.issuer.rules.transitions import NewCa, SignerCase
from reloader.issuer.stored import hand_back, targets
from reloader.issuer.stored.ca_state import CaState
from reloader.issuer.stored.hand_back import Phase, Progress
from reloader.issuer.stored.predecessor import digest
from reloader.pki.go.certificate import Parsed
from reloader.pki.info import rfc3339

_ROTATOR = "a rotator will replace those at once, and calls will fail until its replicas have followed"


@dataclass(frozen=True)
class _HandBack:
    case: SignerCase
    progress: Progress | None
    #: Each target that is still ours, with its way back if it has one.
    ways: list[tuple[TargetObject, WayBack | None]]

    @property
    def phase(self) -> Phase | None:
        return self.progress.phase if self.progress else None

    @property
    def since(self) -> datetime:
        assert self.progress is not None
        return self.progress.since

    @cached_property
    def joining(self) -> list[Parsed]:
        recorded = on_record(self.case.state)
        return list(dict.fromkeys(way.ca for _, way in self.ways if way and way.ca in recorded))

    @property
    def warning(self) -> str:
        without = [str(present.target.secret) for present, way in self.ways if way is None]
        if not without:
            return ""
        more = f" and {len(without) - 1} more" if len(without) > 1 else ""
        cause = f"Secret {without[0]}{more} has no copy to go back to"
        return f"{cause}, and keeps a CA and leaf of ours for a year; {_ROTATOR}"

    def enter(self, phase: Phase, message: str, state: CaState | None = None) -> Step:
        case = self.case
        notes = Progress(phase, case.now).notes | _change(case.snapshot, begins=True).record(case.now).notes
        return case.store(IssuerReason.HANDING_BACK, message, state or case.state, notes=notes)


def plan_signer(snapshot: Snapshot, now: datetime) -> Step:
    stored, progress = snapshot.signer.content, snapshot.signer.hand_back
    if not snapshot.definition.hand_back:
        return _call_off(snapshot, now)
    if progress and progress.phase is Phase.DONE:
        return _done(snapshot, now)
    ours = [present for present in snapshot.targets.values() if targets.is_marked(present.item)]
    if not isinstance(stored, CaState):
        if ours or snapshot.signer.item:
            return blocked(
                "it is no intact signer, so nothing can be handed back", "remove `handBack` until it is"
            )
        return Step(IssuerReason.HANDED_BACK, "it does not exist, and nothing is ours")

    case = SignerCase.of(snapshot, stored, now)
    if progress and progress.phase is Phase.LEAVING:
        return _leave(_HandBack(case, progress, []))
    ways = [(present, way_back(snapshot, case.state, present, now)) for present in ours]
    if any(way is None for _, way in ways):
        case = replace(case, other_profile=Profile(YEAR, YEAR, case.profile.key))
    state = _HandBack(case, progress, ways)
    step = (
        first_step(signer.FIRST_CHECKS, case)
        or _their_cas_are_unrecorded(state)
        or first_step(
            (distrust.has_finished, rotation.ca_is_staged, _last_ca_is_missing, signer.ca_is_due), case
        )
        or first_step(CHECKS, state)
        or _replicas_follow(state)
    )
    return replace(step, warning=state.warning)


def _their_cas_are_unrecorded(state: _HandBack) -> Step | None:
    """As inherited CAs, they reach each bundle by the usual rules."""
    inherited = dict(state.case.state.inherited)
    for bundle in state.case.snapshot.bundles.values():
        if cas := tuple(dict.fromkeys([*inherited.get(str(bundle), ()), *state.joining])):
            inherited[str(bundle)] = cas
    # A time that is still ahead by more than any skew is a wrong clock's.
    has_begun = state.progress and state.since <= state.case.now + schedule.CLOCK_SKEW
    if has_begun and inherited == state.case.state.inherited:
        return None
    message = f"handing back: {state.warning or 'the earlier CAs join the bundles and the targets'}"
    return state.enter(Phase.JOINING, message, replace(state.case.state, inherited=inherited))


def _last_ca_is_missing(case: SignerCase) -> Step | None:
    if not case.other_profile or case.state.stored_ca.pair.info.not_after >= case.now + LAST_CA_LEFT:
        return None
    return case.store(IssuerReason.HANDING_BACK, "staging a last CA, of a year", case.state, NewCa.STAGED)


def an_object_lacks_their_cas(state: _HandBack) -> Step | None:
    snapshot = state.case.snapshot
    lagging: list[ClusterObject] = [
        bundle for bundle in snapshot.bundles.values() if not all(map(bundle.holds, state.joining))
    ]
    lagging += (
        present for present, way in state.ways if way and present.target.keys.ca and way.ca not in present.cas
    )
    lagging += (
        found for found in (*snapshot.bundles.values(), *snapshot.targets.values()) if found.unreadable
    )
    if not lagging:
        return None
    if state.phase is not Phase.JOINING:
        return state.enter(Phase.JOINING, f"{_name(lagging[0])} has lost an earlier CA; starting again")
    return _awaiting(lagging, "to have the earlier CAs")


def their_cas_have_not_settled(state: _HandBack) -> Step | None:
    if state.phase is Phase.JOINING:
        return state.enter(Phase.SETTLING, "every object has the earlier CAs; letting them settle")
    if state.phase is not Phase.SETTLING:
        return None
    bundles = state.case.snapshot.bundles.values()
    regained = filter(None, (bundle.regained(ca) for bundle in bundles for ca in state.joining))
    until = max([state.since, *regained]) + state.case.snapshot.definition.settle
    if state.case.now < until:
        return settling(f"the targets get their leaves back at {rfc3339(until)}", until)
    return state.enter(Phase.RETURNING, "the earlier CAs have settled; giving the targets their leaves back")


def a_target_has_not_returned(state: _HandBack) -> Step | None:
    snapshot, now = state.case.snapshot, state.case.now
    lagging: list[ClusterObject] = [
        present for present, way in state.ways if not has_returned(snapshot, present, way, now)
    ]
    if state.phase is Phase.FOLLOWING:
        return (
            state.enter(Phase.RETURNING, f"{_name(lagging[0])} has lost its leaf again") if lagging else None
        )
    if lagging:
        return _awaiting(lagging, "to have its leaf back")
    return state.enter(Phase.FOLLOWING, "every target has its leaf back; waiting for the replicas")


CHECKS = (an_object_lacks_their_cas, their_cas_have_not_settled, a_target_has_not_returned)


def _replicas_follow(state: _HandBack) -> Step:
    """Peers that verify each other are not dialled, so they get the settle time in any case."""
    snapshot, now = state.case.snapshot, state.case.now
    seen, definition = snapshot.round, snapshot.definition
    if now < (until := state.since + definition.settle):
        return settling(f"our CAs stay until {rfc3339(until)} at least", until)
    deadline = state.since + definition.follow_within
    unseen = waiting_briefly(
        f"our CAs stay until the replicas have followed; unseen, until {rfc3339(deadline)}", deadline
    )
    if not snapshot.entries_to_dial:
        return (
            unseen
            if now < deadline
            else state.enter(Phase.LEAVING, "the replicas have had their time; leaving")
        )
    if seen is None or seen.began < (deadline if now >= deadline else until):
        return Step(Reason.WAITING, "looking at what the replicas serve", round_at=now)
    replica = next(
        (replica for replica in seen.replicas if _needs_a_ca_that_leaves(snapshot, replica, now)), None
    )
    if (replica or seen.gap) and now < deadline:
        return replace(unseen, round_at=seen.next_poll(state.since))
    if replica:
        return blocked(f"our CAs stay, since {replica.name} still serves a leaf of ours", CURE)
    why = "have had their time" if seen.gap else "need no CA of ours"
    return state.enter(Phase.LEAVING, f"the replicas {why}; leaving")


def _needs_a_ca_that_leaves(snapshot: Snapshot, replica: Replica, now: datetime) -> bool:
    cas = snapshot.bundles[Address.of(replica.place)].cas
    return replica.needs_one_of(cas, [ca for ca in cas if not must_leave(snapshot, ca, now)], now)


def _leave(state: _HandBack) -> Step:
    snapshot, now = state.case.snapshot, state.case.now
    lagging: list[ClusterObject] = [
        bundle
        for bundle in snapshot.bundles.values()
        if bundle.unreadable or bundle_as_left(snapshot, bundle, now)
    ]
    lagging += (
        found for found in snapshot.targets.values() if found.unreadable or targets.is_marked(found.item)
    )
    if lagging:
        return _awaiting(lagging, "to be rid of our CAs and marks")
    return state.enter(Phase.DONE, "all is handed back; turn the earlier manager on now", snapshot.state)


def _done(snapshot: Snapshot, now: datetime) -> Step:
    step = Step(IssuerReason.HANDED_BACK, "all is handed back, and this Secret may be deleted")
    for present in snapshot.targets.values():
        if present.leaf and present.anchor and is_ours(snapshot, present.anchor):
            until = rfc3339(present.leaf.not_after)
            return replace(
                step,
                warning=f"Secret {present.target.secret} has a CA and leaf of ours until {until}; {_ROTATOR}",
            )
    return step


def _call_off(snapshot: Snapshot, now: datetime) -> Step:
    """For a config without `handBack`. The takeover starts again, by its usual rules."""
    stored = snapshot.signer.content
    if not isinstance(stored, CaState) or stored.is_external:
        return signer.plan_signer(snapshot, now)
    if until := _change(snapshot, begins=False).yields_until(now):
        return contested("it is being handed back", until)
    case = SignerCase.of(snapshot, stored, now)
    until = now + case.profile.lifetime if case.state.inherited and case.state.current else None
    state = replace(case.state, inherited_until=until, inherited_since=None)
    notes = dict.fromkeys((hand_back.PHASE, hand_back.SINCE))
    return case.store(IssuerReason.CONFIG_CHANGED, "`handBack` is off; taking over again", state, notes=notes)


def _change(snapshot: Snapshot, *, begins: bool) -> ConfigChange:
    address = Address.of(snapshot.definition.signer)
    return ConfigChange(
        snapshot, address, before=digest("handBack", not begins), after=digest("handBack", begins)
    )


def _awaiting(lagging: list[ClusterObject], goal: str) -> Step:
    for found in lagging:
        if found.fault:
            return blocked(f"the hand-back waits for {_name(found)}: {found.fault}")
    return Step(Reason.WAITING, f"waiting for {_name(lagging[0])} {goal}")


def _name(found: ClusterObject) -> str:
    return f"Secret {found.target.secret}" if isinstance(found, TargetObject) else str(found)

"""Summarise one definition from one reading of the cluster. The fields are those of `-o json`."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from reloader.errors import ReloaderError
from reloader.issuer.agenda import Agenda
from reloader.issuer.config.definitions import Definition, ObjectKey
from reloader.issuer.overview import DefinitionState, state_of
from reloader.issuer.reading import ClusterReader
from reloader.issuer.rules import signer, target
from reloader.issuer.rules.cluster_objects import TargetObject
from reloader.issuer.rules.replicas import CURE, stale_replicas
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.rules.step import Blocked, IssuerReason, Rest, Step, Wait
from reloader.issuer.stored.ca_state import CaState


@dataclass(frozen=True)
class Replicas:
    seen: int
    #: How many of them serve the target's present leaf.
    current: int


@dataclass(frozen=True)
class Row:
    object: str
    #: One of rest, wait, blocked or write.
    step: str
    reason: str
    message: str
    warning: str
    #: The end of a wait that has one.
    until: datetime | None
    expires: datetime | None = None
    renews: datetime | None = None
    replicas: Replicas | None = None


@dataclass(frozen=True)
class Summary:
    state: DefinitionState
    #: Whether no object needs more than the drop of a CA, and no replica is behind.
    at_rest: bool = False
    objects: list[Row] = field(default_factory=list)
    behind: list[str] = field(default_factory=list)
    #: How to drop the CAs that only wait for that. Before all is at rest, that would fail admissions.
    to_drop: str | None = None
    #: Why not every replica is seen, and why not every caller can be listed.
    unseen: str | None = None
    unlisted: str | None = None
    #: Why there is no plan.
    error: str | None = None


async def summarise(reader: ClusterReader, definition: Definition, identity: str) -> Summary:
    try:
        agenda = await reader.agenda(definition, identity)
        await reader.search(agenda)
    except ReloaderError as error:
        return Summary(DefinitionState.FAILING, error=str(error))
    _plan(agenda)
    # A rest that our own handshakes turn into a write is a drop. The issuer may not see as much as we do.
    was_at_rest = agenda.is_at_rest
    state = state_of(agenda, is_failing=False, has_stale_replicas=False)
    if state is not DefinitionState.HANDED_BACK and agenda.memory.snapshot.entries_to_dial:
        agenda.observed(agenda.memory.now, await reader.served(agenda))
        _plan(agenda)

    snapshot, steps = agenda.memory.snapshot, agenda.steps
    seen, forbidden = snapshot.round, snapshot.search.forbidden
    behind = stale_replicas(seen, snapshot.calls, timedelta(0)) if seen else []
    is_failing = any(isinstance(step, Blocked) for step in steps.values())
    if is_failing or behind or not was_at_rest:
        state = state_of(agenda, is_failing=is_failing, has_stale_replicas=bool(behind))
    at_rest = (was_at_rest or agenda.is_at_rest) and not (behind or is_failing)
    return Summary(
        state,
        at_rest=at_rest,
        objects=[_row(snapshot, address, step) for address, step in steps.items()],
        # One look cannot tell for how long a replica has been behind.
        behind=[str(replica).replace(CURE, f"if that lasts, {CURE}") for replica in behind],
        to_drop=_to_drop(agenda) if at_rest else None,
        unseen=str(seen.gap) if seen and seen.gap else None,
        unlisted=str(forbidden) if forbidden else None,
    )


def _plan(agenda: Agenda) -> None:
    """Plan every object. No write is made, so each write remains its object's step."""
    while (due := agenda.look_again()) and due <= agenda.memory.now:
        agenda.review()


def _to_drop(agenda: Agenda) -> str | None:
    definition = agenda.memory.definition
    stays = any(isinstance(step, Rest) and step.message for step in agenda.steps.values())
    if not stays or definition.hand_back or definition.is_external:
        return None
    return (
        f"the issuer drops the earlier CAs by itself; `reloader rotate --distrust {definition.signer}` drops "
        "them now and for good, but admissions may fail briefly, and no hand-back can return to them"
    )


def _row(snapshot: Snapshot, address: ObjectKey, step: Step) -> Row:
    row = Row(
        f"{address.resource.kind.lower()}/{address.path}",
        type(step).__name__.lower(),
        step.reason,
        step.message,
        step.warning,
        until=step.look_again if isinstance(step, Wait) and step.is_timed else None,
    )
    found, state = snapshot[address], snapshot.signer.content
    is_renewed = step.reason is not IssuerReason.HANDED_BACK
    if isinstance(found, TargetObject) and found.leaf:
        renews = target.renewal_time(snapshot, found) if is_renewed else None
        return replace(row, expires=found.leaf.not_after, renews=renews, replicas=_replicas(snapshot, found))
    if found is snapshot.signer and isinstance(state, CaState):
        is_renewed = is_renewed and not (state.is_external or state.staged)
        renews = signer.renewal_time(snapshot, state) if is_renewed else None
        return replace(row, expires=state.current.certificate.not_after, renews=renews)
    return row


def _replicas(snapshot: Snapshot, present: TargetObject) -> Replicas | None:
    replicas = snapshot.round.replicas if snapshot.round else ()
    its_own = [replica for replica in replicas if present.spec.serves(replica.host)]
    seen, behind = {one.name for one in its_own}, {one.name for one in its_own if one.behind_since}
    return Replicas(len(seen), len(seen - behind)) if seen else None

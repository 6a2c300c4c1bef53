"""One word for how a whole definition stands, for `/status` and the dashboard."""

from enum import StrEnum, auto

from reloader.issuer.agenda import Agenda
from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.ca_state import CaState


class DefinitionState(StrEnum):
    """A definition has the first of these states that applies."""

    FAILING = auto()
    HANDED_BACK = auto()
    HANDING_BACK = auto()
    STALE_REPLICAS = auto()
    ROTATING = auto()
    #: An object has yet to be read, to be written, or to appear.
    WAITING = auto()
    #: The earlier manager's CAs are still trusted.
    TAKING_OVER = auto()
    UP_TO_DATE = auto()


def state_of(agenda: Agenda, *, is_failing: bool, has_stale_replicas: bool) -> DefinitionState:
    signer = agenda.memory.snapshot.signer.content
    applies = {
        DefinitionState.FAILING: is_failing,
        DefinitionState.HANDED_BACK: agenda.steps[agenda.signer].reason is IssuerReason.HANDED_BACK,
        DefinitionState.HANDING_BACK: agenda.memory.definition.hand_back,
        DefinitionState.STALE_REPLICAS: has_stale_replicas,
        DefinitionState.ROTATING: isinstance(signer, CaState) and signer.staged is not None,
        DefinitionState.WAITING: not agenda.is_at_rest,
        DefinitionState.TAKING_OVER: isinstance(signer, CaState) and bool(signer.inherited),
    }
    return next((state for state, does in applies.items() if does), DefinitionState.UP_TO_DATE)

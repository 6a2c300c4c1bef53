"""The result of checking one link between a Secret and a trusted handshake."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason
from reloader.survey.findings import State


class Link(StrEnum):
    RBAC = auto()
    SECRET = auto()
    FILES = auto()
    SERVED = auto()
    CABUNDLE = auto()
    EXPIRY = auto()
    SERVICE = auto()


@dataclass(frozen=True)
class Check:
    link: Link
    state: State
    message: str
    reason: Reason | None = None
    fix: str | None = None
    #: If the fix has commands, this is the audit that prints them.
    commands: tuple[str, ...] = ()

    @classmethod
    def of(cls, link: Link, fault: Fault, state: State = State.BROKEN) -> Self:
        return cls(link, state, fault.cause, fault.reason, fault.fix)

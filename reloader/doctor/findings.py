"""What the doctor has to say about one link."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason


class Link(StrEnum):
    RBAC = auto()
    SECRET = auto()
    FILES = auto()
    SERVED = auto()
    CABUNDLE = auto()
    EXPIRY = auto()
    SERVICE = auto()


class State(StrEnum):
    OK = auto()
    WARNING = auto()
    BROKEN = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class Finding:
    link: Link
    state: State
    message: str
    reason: Reason | None = None
    fix: str | None = None
    #: The audit that prints the fix's commands, if it has any.
    commands: tuple[str, ...] = ()

    @classmethod
    def of(cls, link: Link, fault: Fault, state: State = State.BROKEN) -> Self:
        return cls(link, state, fault.cause, fault.reason, fault.fix)

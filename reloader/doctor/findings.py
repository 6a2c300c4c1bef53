"""What the doctor has to say about one link."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Reason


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

    @classmethod
    def broken(cls, link: Link, reason: Reason, message: str) -> Self:
        """Our messages end with their remedy, after a semicolon."""
        cause, separator, fix = message.rpartition("; ")
        if not separator:
            cause, fix = message, "try again, and check the API server if this lasts"
        return cls(link, State.BROKEN, cause, reason, fix)

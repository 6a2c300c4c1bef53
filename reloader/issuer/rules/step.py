"""What a rule says about one object: a write, a wait, a refusal, or that all is well."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import TypeVar

from reloader.errors import Fault, Reason
from reloader.kube.resources import Object
from reloader.pki.info import rfc3339
from reloader.pki.keys import KeyType, PrivateKey

_Case = TypeVar("_Case")


class IssuerReason(StrEnum):
    """The reasons that only the issuer gives."""

    ADOPTED = auto()
    INHERITED = auto()
    DUE = auto()
    REQUESTED = auto()
    DISTRUSTED = auto()
    CONFIG_CHANGED = auto()
    PUBLISHED = auto()
    SETTLED = auto()
    FORCED = auto()
    BLOCKED = auto()
    NEW_SIGNER = auto()
    OUT_OF_DATE = auto()
    CONTESTED = auto()
    PAUSED = auto()
    HANDING_BACK = auto()
    HANDED_BACK = auto()


@dataclass(frozen=True)
class Write:
    #: Gives the whole object as it is to be stored. It takes the new key, if there is one, and the time.
    build: Callable[[PrivateKey | None, datetime], Object]
    #: The kind of key that it needs. Making one can take seconds, so that is left to the writer.
    new_key: KeyType | None = None
    #: Whether admissions may be failing until the write, so that it must not be slowed much.
    is_urgent: bool = False
    #: Whether it puts a new CA or leaf to use.
    rotates: bool = False
    #: Who undid our last write, if this one only restores it.
    undone_by: str | None = None
    #: Whether it only notes progress for those who wait, so that its failure is no fault.
    is_only_a_note: bool = False


@dataclass(frozen=True)
class Step:
    reason: Reason | IssuerReason
    message: str = ""
    write: Write | None = None
    #: When the step may change although no object has.
    look_again: datetime | None = None
    #: Whether time alone will soon end the wait, so that `--once` sits through it.
    is_timed: bool = False
    #: When the signer wants a round of handshakes, which it then waits for.
    round_at: datetime | None = None
    #: Why the definition is not complete. The work may go on all the same.
    fault: Fault | None = None
    #: Nothing has failed, but not all is as the config asks.
    warning: str = ""
    #: What the object is meant to hold. To reach the same goal again is a repair. None is never one.
    goal: Hashable = None
    #: Whether the object is as our own config asks, once any write is done.
    has_our_config: bool = False

    @property
    def issues(self) -> bool:
        """Whether it brings a new key and certificate."""
        return self.write is not None and self.write.new_key is not None

    @property
    def is_at_rest(self) -> bool:
        """Whether only the signer, the time or a change to the object itself can alter it."""
        return self.reason in (Reason.UP_TO_DATE, IssuerReason.HANDED_BACK) and not self.fault


def first_step(checks: Iterable[Callable[[_Case], Step | None]], case: _Case) -> Step | None:
    """What the first check that has an answer says."""
    return next((step for check in checks if (step := check(case))), None)


def blocked(cause: str, remedy: str = "", look_again: datetime | None = None) -> Step:
    fault = Fault(Reason.WAITING, cause, remedy)
    return Step(IssuerReason.BLOCKED, str(fault), look_again=look_again, fault=fault)


def immutable() -> Step:
    return blocked("it is immutable", "name another object in the config, since this one is never deleted")


def settling(message: str, until: datetime) -> Step:
    return Step(Reason.SETTLING, message, look_again=until, is_timed=True)


def waiting_briefly(message: str, until: datetime) -> Step:
    return Step(Reason.WAITING, message, look_again=until, is_timed=True)


def contested(why: str, until: datetime) -> Step:
    message = f"{why}, since a replica with another config rewrote it; leaving it until {rfc3339(until)}"
    return Step(IssuerReason.CONTESTED, message, look_again=until)


def earliest(*dates: datetime | None) -> datetime | None:
    return min((date for date in dates if date), default=None)

"""What a rule says about one object: all is well, it waits, it is blocked, or it is to be written."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import ObjectKey
from reloader.kube.resources import Object
from reloader.pki.keys import KeyType, PrivateKey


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
    NEW_SIGNER = auto()
    OUT_OF_DATE = auto()
    CONTESTED = auto()
    HANDING_BACK = auto()
    HANDED_BACK = auto()


@dataclass(frozen=True)
class _Step:
    reason: Reason | IssuerReason
    message: str = ""
    _: KW_ONLY
    #: A warning says that nothing has failed, but that not all is as the config asks.
    warning: str = ""

    # The step may change at this time, when that target changes, after a round of handshakes that is due at
    # `round_at`, or after a search for callers.
    look_again: datetime | None = None
    peer: ObjectKey | None = None
    round_at: datetime | None = None
    wants_search: bool = False

    def looking_again(self, *dates: datetime | None) -> Self:
        return replace(self, look_again=earliest(self.look_again, *dates))


@dataclass(frozen=True)
class Rest(_Step):
    """There is nothing to do. If there is a message, it tells of a CA that only waits to be dropped."""


@dataclass(frozen=True, kw_only=True)
class Wait(_Step):
    #: Whether the wait ends by itself and soon, so that `--once` sits through it.
    is_timed: bool = False


@dataclass(frozen=True, kw_only=True)
class Blocked(_Step):
    """Nothing happens until a person mends the fault."""

    fault: Fault

    @classmethod
    def by(cls, fault: Fault, look_again: datetime | None = None) -> Self:
        return cls(fault.reason, str(fault), fault=fault, look_again=look_again)


@dataclass(frozen=True, kw_only=True)
class Write(_Step):
    #: Given the new key, if one is needed, and the time, this returns the whole object to store.
    build: Callable[[PrivateKey | None, datetime], Object]
    #: The kind of key that `build` needs. Generating one can take seconds, so the controller does that.
    new_key: KeyType | None = None
    #: Whether admissions may be failing until the write, so that it must not be slowed much.
    is_urgent: bool = False
    #: Whether it puts a new CA or leaf to use.
    rotates: bool = False
    #: Whether it is the next step of our own work. The limiter does not count that as a repair.
    is_progress: bool = False
    #: Whether it only tells `reloader rotate --wait` of progress, so that its failure is no fault.
    is_only_a_note: bool = False
    #: The writer who undid our last write, if this one is a repair.
    undone_by: str | None = None


Step = Rest | Wait | Blocked | Write

HANDED_BACK = Rest(IssuerReason.HANDED_BACK, "it is no longer ours")


def blocked(cause: str, remedy: str = "", look_again: datetime | None = None) -> Blocked:
    return Blocked.by(Fault(Reason.WAITING, cause, remedy), look_again)


def immutable(remedy: str = "name another object in the config, since this one is never deleted") -> Blocked:
    return Blocked.by(Fault(Reason.IMMUTABLE, "it is immutable", remedy))


def waiting(message: str, until: datetime, reason: Reason = Reason.WAITING) -> Wait:
    return Wait(reason, message, look_again=until, is_timed=True)


def writing(reason: Reason | IssuerReason, message: str, item: Object, *, is_urgent: bool = False) -> Write:
    return Write(reason, message, build=lambda _key, _now: item, is_urgent=is_urgent)


def earliest(*dates: datetime | None) -> datetime | None:
    return min((date for date in dates if date), default=None)

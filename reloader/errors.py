"""What can go wrong, in the words that logs, metrics, `/status` and `doctor` share.

A `Fault` is the value: decisions return it, and objects keep it. A `ReloaderError` is a fault on its way up
the stack. `error.fault` and `ReloaderError.of(fault)` go from one to the other. A variable is named `fault`
or `error` after its type.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Self


class Reason(StrEnum):
    # A directory follows its source.
    UP_TO_DATE = auto()
    WAITING = auto()
    NO_MATCH = auto()

    # A pair cannot be served.
    MISSING = auto()
    EMPTY = auto()
    TRUNCATED = auto()
    DOUBLE_BASE64 = auto()
    ENCRYPTED = auto()
    MALFORMED = auto()
    TOO_LARGE = auto()
    CHAIN_TOO_LONG = auto()
    KEY_MISMATCH = auto()
    TOO_WEAK = auto()
    UNSUPPORTED_KEY = auto()
    EXPIRED = auto()
    NOT_YET_VALID = auto()
    NOT_FOR_SERVERS = auto()
    WRONG_NAMES = auto()

    # The API server may not accept a leaf yet.
    UNTRUSTED = auto()
    SETTLING = auto()
    BUNDLE_UNREADABLE = auto()
    BUNDLE_EMPTY = auto()
    UNVERIFIABLE = auto()
    ENDING = auto()

    # The API server cannot reach the server.
    NO_SERVICE = auto()
    WRONG_PORT = auto()
    NO_ENDPOINTS = auto()

    # Only the API server can reach the server.
    CONTROL_PLANE = auto()

    # The issuer cannot write an object.
    IMMUTABLE = auto()

    # Only the audit finds these.
    HEADLESS = auto()
    UNAVAILABLE = auto()
    NOT_VERIFIED = auto()
    COVERS_ITSELF = auto()
    NOT_RENEWED = auto()
    CALLS_FAIL = auto()
    UNANSWERED = auto()
    EXCLUDED = auto()

    # An object in the cluster has a form that we did not foresee.
    NOT_UNDERSTOOD = auto()

    # The API server did not give what was asked.
    UNREACHABLE = auto()
    UNAUTHORIZED = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    CONFLICT = auto()
    GONE = auto()
    THROTTLED = auto()
    API_ERROR = auto()
    STALLED = auto()
    ENDED_EARLY = auto()

    # The pod is at fault.
    BAD_CONFIG = auto()
    DISK_ERROR = auto()
    LOCKED = auto()
    PORT_BUSY = auto()
    OUT_OF_DATE = auto()
    NOTIFY_FAILED = auto()
    NOT_LISTENING = auto()
    HANDSHAKE_FAILED = auto()
    SERVES_OTHER = auto()


#: Why a pair cannot be served.
PAIR_REASONS = (
    Reason.MISSING,
    Reason.EMPTY,
    Reason.TRUNCATED,
    Reason.DOUBLE_BASE64,
    Reason.ENCRYPTED,
    Reason.MALFORMED,
    Reason.TOO_LARGE,
    Reason.CHAIN_TOO_LONG,
    Reason.KEY_MISMATCH,
    Reason.TOO_WEAK,
    Reason.UNSUPPORTED_KEY,
    Reason.EXPIRED,
    Reason.NOT_YET_VALID,
    Reason.NOT_FOR_SERVERS,
    Reason.WRONG_NAMES,
)


@dataclass(frozen=True)
class Fault:
    """What is wrong. Neither of its texts quotes a key or a token."""

    reason: Reason
    #: Names the object, and what is wrong with it.
    cause: str
    #: What to do about it. Empty if there is nothing to do but wait.
    remedy: str = ""

    @property
    def fix(self) -> str:
        """Return the remedy, or a general one, for a report that needs one for every fault."""
        return self.remedy or "try again, and check the API server if this lasts"

    def about(self, subject: str) -> Self:
        return replace(self, cause=f"{subject}: {self.cause}")

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}" if self.remedy else self.cause


class ReloaderError(Exception):
    """A fault that was foreseen. Loops retry these; any other exception ends the process."""

    #: The seconds in the reply's Retry-After header.
    retry_after: float = 0
    #: Whether the API server is down, as opposed to refusing this request.
    is_outage: bool = False

    def __init__(self, reason: Reason, message: str, remedy: str = "") -> None:
        """`message` is the cause. The error's text is the cause and then the remedy."""
        self.reason, self.cause, self.remedy = reason, message, remedy
        super().__init__(str(self.fault))

    @classmethod
    def of(cls, fault: Fault) -> Self:
        return cls(fault.reason, fault.cause, fault.remedy)

    @property
    def fault(self) -> Fault:
        return Fault(self.reason, self.cause, self.remedy)

    def __reduce__(self) -> tuple[object, ...]:
        return Exception.__new__, (type(self), *self.args), self.__dict__ | {"args": self.args}


class CertificateError(ReloaderError):
    """A certificate or key cannot be used. `reason` is a stable word for why."""


class ConfigError(ReloaderError):
    """A setting is wrong, and trying again will not help. Commands exit 2."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(Reason.BAD_CONFIG, message, remedy)

    @classmethod
    def of(cls, fault: Fault) -> Self:
        """Make an error with the reason `bad_config`, whatever the fault's reason was."""
        return cls(fault.cause, fault.remedy)


class InvalidValue(ValueError):
    """Text that a parser refuses. Its caller knows which setting that was, and reports it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


@contextmanager
def interpreting(subject: object) -> Iterator[None]:
    """Turn an unexpected exception into a fault of one object, so that an odd object cannot end the process.

    The error says where the exception was raised. It leaves out the exception's text, which may quote a key.
    """
    try:
        yield
    except ReloaderError:
        raise
    except Exception as error:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        place = f"{type(error).__name__} in {frame.f_globals.get('__name__')}, line {line}"
        cause = f"{subject} has a form that we cannot understand ({place})"
        raise ReloaderError(Reason.NOT_UNDERSTOOD, cause, "please report it, with the object") from None

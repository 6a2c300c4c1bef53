"""What a decision about one object says."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from reloader.errors import Reason

IMMUTABLE = "it is immutable; name another object in the config, since this one is never deleted"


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


@dataclass(frozen=True)
class Decision:
    reason: Reason | IssuerReason
    message: str = ""
    #: Whether the object is to be written.
    writes: bool = False
    #: Whether that write brings a new key and certificate.
    issues: bool = False
    #: Whether the object was made under a config other than ours. None where that is not known.
    differs: bool | None = None
    look_again: datetime | None = None
    #: Whether admissions may be failing until the write, so that it must not be slowed much.
    is_urgent: bool = False
    #: Whether the message is a warning: nothing has failed, but not all is as the config asks.
    warns: bool = False
    #: What is wrong even while the work goes on.
    fault: str = ""

    @property
    def failure(self) -> str:
        """Why the definition is not complete, if it is for this object."""
        return self.message if self.reason is IssuerReason.BLOCKED else self.fault

"""What a decision about one object says."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from reloader.errors import Reason


class IssuerReason(StrEnum):
    """The reasons that only the issuer gives."""

    ADOPTED = auto()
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

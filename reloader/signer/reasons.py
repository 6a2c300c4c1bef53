"""Why a request gets no certificate. The words appear in logs, metrics and `/status`."""

from enum import StrEnum, auto

_LONGEST_QUOTE = 100


class Objection(StrEnum):
    # The request breaks the policy, whoever approves it.
    MALFORMED = auto()
    TOO_LARGE = auto()
    BAD_KEY = auto()
    BAD_SIGNATURE = auto()
    ASKS_FOR_CA = auto()
    WRONG_USAGES = auto()
    WRONG_SUBJECT = auto()
    WRONG_GROUPS = auto()
    WRONG_NAMES = auto()
    SYSTEM_IDENTITY = auto()

    # It fits the policy, but someone else has to approve it.
    APPROVAL_OFF = auto()
    NOT_IN_GROUP = auto()
    GAINS_GROUPS = auto()
    NODE_EXISTS = auto()


#: The objections that a manual approval overrules.
UNAPPROVED = (Objection.APPROVAL_OFF, Objection.NOT_IN_GROUP, Objection.GAINS_GROUPS, Objection.NODE_EXISTS)


class Breach(Exception):
    """A request breaks the policy. Its spec cannot change, so trying again will not help."""

    def __init__(self, reason: Objection, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def quoted(text: str) -> str:
    """Make a requester's text safe and short enough for an Event, a condition or a log line."""
    return repr(text[:_LONGEST_QUOTE]) + ("..." if len(text) > _LONGEST_QUOTE else "")

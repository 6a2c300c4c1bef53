"""Count the API server's calls to a webhook, and say whether they are failing."""

from dataclasses import dataclass
from enum import Enum, auto

#: A webhook is failing if this many calls, and this share, failed between two reads. Fewer are noise.
LEAST_FAILED, LEAST_SHARE = 3, 0.1

#: The API server counts by `admit`, `validating` or `conversion`, and the webhook's or the CRD's name.
CounterKey = tuple[str, str]
CONVERSION = "conversion"


@dataclass(frozen=True)
class CallCount:
    """A denial counts as answered. A call that its own client gave up on is not counted."""

    failed: int = 0
    answered: int = 0
    #: This many of the failed calls got a 404 from the server.
    not_found: int = 0

    def __add__(self, other: "CallCount") -> "CallCount":
        return CallCount(
            self.failed + other.failed, self.answered + other.answered, self.not_found + other.not_found
        )

    def since(self, earlier: "CallCount") -> "CallCount":
        return self + CallCount(-earlier.failed, -earlier.answered, -earlier.not_found)

    @property
    def calls(self) -> int:
        return self.failed + self.answered


class CallStatus(Enum):
    FAILING = auto()
    #: Some calls failed, and none was answered.
    UNANSWERED = auto()
    #: Calls were answered, and none failed.
    WORKING = auto()
    #: There was no call, or there were a few failures among answers.
    UNDECIDED = auto()


@dataclass(frozen=True)
class Calls:
    #: The total runs from the start of the API server that was read.
    total: CallCount = CallCount()
    #: These calls fell between the last two reads, which were `seconds` apart.
    recent: CallCount = CallCount()
    seconds: float = 0
    #: These calls fell in the last such span that had any.
    latest: CallCount = CallCount()
    #: Whether the calls may be to another server, since another webhook has the same name.
    is_shared: bool = False

    def followed_by(self, total: CallCount, seconds: float) -> "Calls":
        recent = total.since(self.total)
        return Calls(total, recent, seconds, recent if recent.calls else self.latest)

    @property
    def call_status(self) -> CallStatus:
        spans = self.latest, self.total
        if self.is_shared:
            return CallStatus.UNDECIDED
        if self.recent.failed >= max(LEAST_FAILED, LEAST_SHARE * self.recent.calls):
            return CallStatus.FAILING
        if any(span.failed and not span.answered for span in spans):
            return CallStatus.UNANSWERED
        if any(span.answered and not span.failed for span in spans):
            return CallStatus.WORKING
        return CallStatus.UNDECIDED

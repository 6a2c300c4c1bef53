"""What the API server itself tells of a webhook: how its calls went, and whether it reaches a pod. Pure."""

from dataclasses import dataclass
from enum import Enum, auto

#: Calls fail if this many did between two reads, and this share. Fewer are the noise of a healthy cluster.
LEAST_FAILED, LEAST_SHARE = 3, 0.1

#: What the API server counts by: `admit`, `validating` or `conversion`, and the webhook's or the CRD's name.
CountedAs = tuple[str, str]
CONVERSION = "conversion"


@dataclass(frozen=True)
class Tally:
    """A denial is an answer. A call that its own client gave up on is neither."""

    failed: int = 0
    answered: int = 0
    #: Of those that failed, how many the server answered with 404.
    not_found: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.failed + other.failed, self.answered + other.answered, self.not_found + other.not_found
        )

    def since(self, earlier: "Tally") -> "Tally":
        return self + Tally(-earlier.failed, -earlier.answered, -earlier.not_found)

    @property
    def calls(self) -> int:
        return self.failed + self.answered


class Outlook(Enum):
    FAILING = auto()
    #: Some calls failed, and none was answered.
    UNANSWERED = auto()
    #: Calls were answered, and none failed.
    WORKING = auto()
    #: There was no call, or there were a few failures among answers.
    UNDECIDED = auto()


@dataclass(frozen=True)
class Calls:
    """One API server's calls to a webhook."""

    #: Since that API server started.
    total: Tally = Tally()
    #: Between its last two reads, which were `seconds` apart.
    recent: Tally = Tally()
    seconds: float = 0
    #: The last such span that had any call. Silence is no news.
    latest: Tally = Tally()
    #: Whether they may be to another server, since another entry has the same name.
    is_shared: bool = False

    def followed_by(self, total: Tally, seconds: float) -> "Calls":
        recent = total.since(self.total)
        return Calls(total, recent, seconds, recent if recent.calls else self.latest)

    @property
    def outlook(self) -> Outlook:
        spans = self.latest, self.total
        if self.is_shared:
            return Outlook.UNDECIDED
        if self.recent.failed >= max(LEAST_FAILED, LEAST_SHARE * self.recent.calls):
            return Outlook.FAILING
        if any(span.failed and not span.answered for span in spans):
            return Outlook.UNANSWERED
        if any(span.answered and not span.failed for span in spans):
            return Outlook.WORKING
        return Outlook.UNDECIDED


@dataclass(frozen=True)
class Reach:
    """What came of the API server's own request to a pod, by its pod proxy."""

    #: None if the request failed in a way that says neither.
    is_reached: bool | None
    #: The API server's error, unless it got there.
    words: str = ""

    @property
    def was_refused(self) -> bool:
        return self.is_reached is False and "connection refused" in self.words

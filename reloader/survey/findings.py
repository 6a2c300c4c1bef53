"""What the audit has to say about one webhook."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.kube.resources import Resource
from reloader.pki.info import CertInfo
from reloader.survey.evidence import Calls, CountedAs, Reach
from reloader.survey.managers import Manager
from reloader.survey.webhooks import Writer
from reloader.webhooks.routes import Endpoint

_NEVER = datetime.max.replace(tzinfo=UTC)


class State(StrEnum):
    """Worst first."""

    BROKEN = auto()
    UNKNOWN = auto()
    WARNING = auto()
    OK = auto()
    SKIPPED = auto()

    @property
    def rank(self) -> int:
        return list(State).index(self)


class Impact(StrEnum):
    """What becomes of requests while the webhook is broken. Worst first."""

    BLOCKS = auto()
    SKIPS = auto()
    NONE = auto()


@dataclass(frozen=True, kw_only=True)
class Script:
    """Shell commands that carry a fix out."""

    #: These open the webhooks that would refuse the repair, and `undo` closes them again.
    lift: tuple[str, ...] = ()
    repair: tuple[str, ...] = ()
    undo: tuple[str, ...] = ()
    #: The kinds of object that the repair writes, or has a controller write.
    writes: frozenset[Resource] = frozenset()
    #: Whether it replaces the CA, so that even a webhook that works fails until its pods have restarted.
    interrupts: bool = False

    @property
    def commands(self) -> tuple[str, ...]:
        return *self.lift, *self.repair, *self.undo

    def __add__(self, other: "Script") -> "Script":
        """One after the other, with each command once."""
        return Script(
            lift=tuple(dict.fromkeys(self.lift + other.lift)),
            repair=tuple(dict.fromkeys(self.repair + other.repair)),
            undo=tuple(dict.fromkeys(self.undo + other.undo)),
            writes=self.writes | other.writes,
            interrupts=self.interrupts or other.interrupts,
        )


@dataclass(frozen=True)
class Fix:
    text: str
    script: Script = Script()


@dataclass(frozen=True)
class Finding:
    state: State
    fault: Fault
    #: It names the webhook's own object, so findings that differ only in this are still shown as one.
    script: Script = field(default=Script(), compare=False)

    @classmethod
    def of(cls, state: State, reason: Reason, cause: str, fix: Fix) -> Self:
        return cls(state, Fault(reason, cause, fix.text), fix.script)

    def with_fix(self, fix: Fix) -> Self:
        return self.of(self.state, self.fault.reason, self.fault.cause, fix)

    def about(self, subject: str) -> Self:
        return type(self)(self.state, self.fault.about(subject), self.script)


@dataclass(frozen=True)
class Replica:
    endpoint: Endpoint
    leaf: CertInfo | None
    #: The worst that is wrong with it. Its cause does not name the endpoint.
    finding: Finding | None
    reach: Reach | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """On a webhook, or on an object that could not be read."""

    reference: Reference
    webhook: str = ""
    #: Worst first.
    findings: tuple[Finding, ...]
    replicas: tuple[Replica, ...] = ()
    #: The earliest end of a chain in service, its CA included.
    expires: datetime | None = None
    failure_policy: str | None = None
    impact: Impact | None = None
    #: Why nothing calls it, if its impact is none.
    idle: str | None = None
    manager: Manager | None = None
    renews: bool | None = None
    secret: str | None = None
    writer: Writer | None = None
    #: Whether the API server has shown that it gets through, and not only our handshakes.
    is_confirmed: bool = False
    #: Whether some of its calls pass while it is broken.
    is_partial: bool = False
    #: Whether it is broken for the API server's next connection, while the one that it has still works.
    is_hidden: bool = False
    #: None if the API server's counters could not be read, or it has none for this kind.
    calls: Calls | None = field(default=None, compare=False)
    counted_as: CountedAs | None = field(default=None, compare=False)
    #: What is worth knowing, and changes no state.
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def state(self) -> State:
        return self.findings[0].state if self.findings else State.OK

    @property
    def fault(self) -> Fault | None:
        return self.findings[0].fault if self.findings else None

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the most harmful first, and then the soonest to end."""
        impact = list(Impact).index(self.impact) if self.impact and self.state is not State.OK else 0
        can_recover = (State.BROKEN, Reason.COVERS_ITSELF) not in [
            (finding.state, finding.fault.reason) for finding in self.findings
        ]
        harm = self.state.rank, impact, can_recover, self.is_partial
        return *harm, self.expires or _NEVER, str(self.reference)

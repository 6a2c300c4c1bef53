"""What the audit has to say about one webhook."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.pki.info import CertInfo
from reloader.survey.evidence import Calls, Reach
from reloader.survey.fixes.script import Fix, Script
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


@dataclass(frozen=True)
class Finding:
    state: State
    fault: Fault
    #: It names the webhook's own object, so findings that differ only in this are still shown as one.
    script: Script | None = field(default=None, compare=False)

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
    manager: str | None = None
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
    #: What is worth knowing, and changes no state.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: The command that audits it again, which its fixes run before they change anything.
    audit: str = field(default="", compare=False)

    def commands(self, finding: Finding) -> tuple[str, ...]:
        return finding.script.commands(self.audit) if finding.script else ()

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

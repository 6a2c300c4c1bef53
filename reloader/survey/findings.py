"""The audit's verdict on one webhook."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Self

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.pki.info import CertInfo
from reloader.survey.call_counts import Calls
from reloader.survey.fixes.script import Fix, Script
from reloader.survey.observations import ProxyResult
from reloader.survey.webhooks import Writer
from reloader.webhooks.routes import Endpoint

_NEVER = datetime.max.replace(tzinfo=UTC)


class State(StrEnum):
    """The worst state comes first."""

    BROKEN = auto()
    UNKNOWN = auto()
    WARNING = auto()
    OK = auto()
    SKIPPED = auto()

    @property
    def rank(self) -> int:
        return list(State).index(self)


class Impact(StrEnum):
    """The impact says what becomes of requests while the webhook is broken. The worst comes first."""

    BLOCKS = auto()
    SKIPS = auto()
    NONE = auto()


@dataclass(frozen=True)
class Finding:
    state: State
    fault: Fault
    #: The script names the webhook's object, so findings that differ only in it are still shown as one.
    script: Script | None = field(default=None, compare=False)

    @classmethod
    def of(cls, state: State, reason: Reason, cause: str, fix: Fix) -> Self:
        return cls(state, Fault(reason, cause, fix.text), fix.script)

    def with_fix(self, fix: Fix) -> Self:
        return self.of(self.state, self.fault.reason, self.fault.cause, fix)

    def as_warning(self) -> Self:
        return replace(self, state=State.WARNING)

    def about(self, subject: str) -> Self:
        return replace(self, fault=self.fault.about(subject))


@dataclass(frozen=True)
class ReplicaVerdict:
    endpoint: Endpoint
    leaf: CertInfo | None
    #: This is the replica's worst finding. Its cause does not name the endpoint.
    finding: Finding | None
    proxied: ProxyResult | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The verdict on a webhook, or on an object that could not be read."""

    reference: Reference
    webhook: str = ""
    #: The worst finding comes first.
    findings: tuple[Finding, ...]
    replicas: tuple[ReplicaVerdict, ...] = ()
    #: The first chain in service expires at this time, counting its CA.
    expires: datetime | None = None
    failure_policy: str | None = None
    impact: Impact | None = None
    #: If the impact is none, this says why nothing calls the webhook.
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
    #: It is None if the API server's counters could not be read, or it has none for this kind.
    calls: Calls | None = field(default=None, compare=False)
    #: Notes change no state.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: This command audits the webhook again. Its fixes run that before they change anything.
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
        """Return a key that sorts the most harmful first, and then the soonest to expire."""
        impact = list(Impact).index(self.impact) if self.impact and self.state is not State.OK else 0
        can_recover = (State.BROKEN, Reason.COVERS_ITSELF) not in [
            (finding.state, finding.fault.reason) for finding in self.findings
        ]
        harm = self.state.rank, impact, can_recover, self.is_partial
        return *harm, self.expires or _NEVER, str(self.reference)

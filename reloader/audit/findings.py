"""What the audit has to say about one webhook."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum, auto

from reloader.audit.managers import Manager
from reloader.audit.webhooks import Writer
from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.pki.info import CertInfo
from reloader.webhooks.routes import Endpoint

_NEVER = datetime.max.replace(tzinfo=UTC)


class State(StrEnum):
    """Worst first."""

    BROKEN = auto()
    UNKNOWN = auto()
    WARNING = auto()
    OK = auto()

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


@dataclass(frozen=True)
class Replica:
    endpoint: Endpoint
    leaf: CertInfo | None
    #: The worst that is wrong with it. Its cause does not name the endpoint.
    finding: Finding | None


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
    manager: Manager | None = None
    renews: bool | None = None
    secret: str | None = None
    writer: Writer | None = None

    @property
    def state(self) -> State:
        return self.findings[0].state if self.findings else State.OK

    @property
    def fault(self) -> Fault | None:
        return self.findings[0].fault if self.findings else None

    @property
    def is_partial(self) -> bool:
        """Whether some replica that takes calls is not broken."""
        ready = [each.finding for each in self.replicas if each.endpoint.is_ready]
        return len({bool(each and each.state is State.BROKEN) for each in ready}) > 1

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the most harmful first, and then the soonest to end."""
        impact = list(Impact).index(self.impact) if self.impact and self.state is not State.OK else 0
        can_recover = (State.BROKEN, Reason.COVERS_ITSELF) not in [
            (each.state, each.fault.reason) for each in self.findings
        ]
        harm = self.state.rank, impact, can_recover, self.is_partial
        return *harm, self.expires or _NEVER, str(self.reference)

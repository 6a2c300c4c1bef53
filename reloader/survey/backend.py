"""What stands behind a webhook's entry."""

from dataclasses import dataclass

from reloader.errors import Fault
from reloader.survey.pods import Pod
from reloader.survey.secrets import Secret
from reloader.webhooks.routes import Route


@dataclass(frozen=True, kw_only=True)
class Backend:
    route: Route
    #: Why the route could not be read. It is then empty.
    unseen: Fault | None = None
    #: Those that the Service selects, newest first; or else the workloads that would make them.
    #: None if there is no selector, or we may not look.
    pods: tuple[Pod, ...] | None = None
    #: Every Secret that those use.
    secrets: tuple[Secret, ...] = ()

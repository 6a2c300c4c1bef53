"""The audit's settings."""

from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase

from reloader.kube.cabundles import Entry, Reference
from reloader.runtime.settings import RoleSettings
from reloader.survey.observations import Options
from reloader.survey.shell import Shell


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """Without `namespace` or `objects`, every webhook is audited."""

    objects: tuple[Reference, ...] = ()
    exclude: tuple[str, ...] = ()
    handshake_only: bool = False
    warn_within: timedelta | None = None

    @property
    def options(self) -> Options:
        return Options(Shell(self.context, self.kubeconfig), self.handshake_only, self.warn_within)

    def includes(self, entry: Entry) -> bool:
        return not self.namespace or (entry.service is not None and entry.service.namespace == self.namespace)

    def excluded_by(self, reference: Reference) -> str | None:
        """Return the first pattern that matches the object's name or its KIND/NAME."""
        names = reference.name, str(reference), f"{reference.kind.short_name}/{reference.name}"
        return next((one for one in self.exclude if any(fnmatchcase(name, one) for name in names)), None)

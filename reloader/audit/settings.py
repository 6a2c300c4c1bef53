"""The audit's settings."""

from dataclasses import dataclass
from datetime import timedelta

from reloader.kube.cabundles import Entry, Reference
from reloader.runtime.settings import RoleSettings


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """With no `namespace` or no `objects`, all are audited."""

    objects: tuple[Reference, ...] = ()
    warn_within: timedelta | None = None

    def includes(self, entry: Entry) -> bool:
        return not self.namespace or (entry.service is not None and entry.service.namespace == self.namespace)

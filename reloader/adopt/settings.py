"""The settings of `reloader adopt`."""

from dataclasses import dataclass

from reloader.kube.cabundles import Reference
from reloader.survey.shell import Shell


@dataclass(frozen=True, kw_only=True)
class Settings:
    objects: tuple[Reference, ...]
    #: Print the chart's values instead of a config file.
    values: bool = False
    #: The issuer's.
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    @property
    def issuer_namespace(self) -> str | None:
        """Where the chart's issuer and the signers go. None puts each signer beside its first target."""
        return self.namespace or ("certs" if self.values else None)

    @property
    def shell(self) -> Shell:
        return Shell(self.context, self.kubeconfig)

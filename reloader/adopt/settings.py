"""The settings of `reloader adopt`."""

from dataclasses import dataclass

from reloader.kube.cabundles import Reference


@dataclass(frozen=True, kw_only=True)
class Settings:
    objects: tuple[Reference, ...]
    #: Print the chart's values instead of a config file.
    values: bool = False
    #: For the signer. None: that of its first target.
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

"""How a survey looks at a cluster."""

from dataclasses import dataclass
from datetime import timedelta

from reloader.durations import format_duration


@dataclass(frozen=True, kw_only=True)
class Settings:
    context: str | None = None
    kubeconfig: str | None = None
    #: Leave out the request through the API server's pod proxy.
    handshake_only: bool = False
    #: None warns of a chain's end once its renewal is late.
    warn_within: timedelta | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        within = () if self.warn_within is None else (f"--warn-within={format_duration(self.warn_within)}",)
        return ("--handshake-only", *within) if self.handshake_only else within

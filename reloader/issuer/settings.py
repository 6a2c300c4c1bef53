"""The issuer's settings."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from reloader.runtime.settings import RoleSettings


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """The options of `reloader issue`."""

    config: Path
    identity: str
    #: None for the default, which shrinks to fit a short signer.
    settle: timedelta | None
    watched_targets: int

"""How far a hand-back has come. An annotation on the signer holds it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Self

from reloader.issuer.stored import annotations
from reloader.kube.resources import Object

PHASE = "webhook-cert-reloader/hand-back"
SINCE = "webhook-cert-reloader/hand-back-since"


class Phase(StrEnum):
    #: Their CAs join the bundles and the targets' `ca` keys.
    JOINING = auto()
    SETTLING = auto()
    #: Each target gets its leaf back.
    RETURNING = auto()
    #: The replicas take up those leaves.
    FOLLOWING = auto()
    #: Our CAs and our marks go.
    LEAVING = auto()
    DONE = auto()


@dataclass(frozen=True)
class Progress:
    phase: Phase
    since: datetime

    @classmethod
    def read(cls, signer: Object | None) -> Self | None:
        with suppress(ValueError):
            if since := annotations.time(signer, SINCE):
                return cls(Phase(annotations.annotation(signer, PHASE) or ""), since)
        return None

    @property
    def notes(self) -> dict[str, str | None]:
        return {PHASE: self.phase, SINCE: self.since.isoformat()}

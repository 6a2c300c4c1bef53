"""The record of a config change, which tells a process that starts with the old config to hold back."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from reloader.issuer.stored import annotations
from reloader.kube.resources import Object
from reloader.pki.info import rfc3339

ANNOTATION = "webhook-cert-reloader/previous-config"


def digest(*settings: object) -> str:
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Predecessor:
    #: The digest of the config that was replaced.
    config: str
    #: The end and the length of its back-off.
    until: datetime
    length: timedelta

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
            fields = json.loads(annotations.annotation(item, ANNOTATION) or "")
            until = datetime.fromisoformat(fields["until"]).astimezone(UTC)
            return cls(fields["config"], until, timedelta(seconds=max(fields["seconds"], 0)))
        return None

    @property
    def notes(self) -> dict[str, str]:
        seconds = int(self.length.total_seconds())
        fields = {"config": self.config, "seconds": seconds, "until": rfc3339(self.until)}
        return {ANNOTATION: json.dumps(fields, separators=(",", ":"))}

"""The JSON annotations in which the issuer records a change of CA or of config. A damaged one is ignored."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from reloader.issuer.stored.annotations import annotation, compact_json, ignoring_damage
from reloader.kube.resources import Object
from reloader.pki.info import rfc3339

SWITCHING = "webhook-cert-reloader/switching"
SWITCHED = "webhook-cert-reloader/switched"
PREVIOUS_CONFIG = "webhook-cert-reloader/previous-config"


def tag(value: bytes) -> str:
    """Return the short hash that stands for a CA, an issuer's name or a trust store in an annotation."""
    return hashlib.sha256(value).hexdigest()[:12]


def digest(*settings: object) -> str:
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Switching:
    """A target has waited to switch to `ca` since `began`, and `stores` have all had that CA since `held`."""

    ca: str
    began: datetime
    stores: frozenset[str]
    held: datetime

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with ignoring_damage():
            fields = json.loads(annotation(item, SWITCHING) or "")
            stores = frozenset(fields["stores"].split())
            return cls(str(fields["ca"]), _time(fields["began"]), stores, _time(fields["held"]))
        return None

    def __str__(self) -> str:
        stores, began, held = " ".join(sorted(self.stores)), self.began.isoformat(), self.held.isoformat()
        return compact_json(ca=self.ca, began=began, stores=stores, held=held)


@dataclass(frozen=True)
class Switched:
    """A target's leaf has changed its CA at this time."""

    at: datetime
    #: The tag of the leaf's issuer, if a hand-back put that leaf there.
    issuer: str
    #: The tags of the foreign CAs that stay in the `ca` key until they can be dropped.
    kept: frozenset[str] = frozenset()

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with ignoring_damage():
            fields = json.loads(annotation(item, SWITCHED) or "")
            return cls(_time(fields["at"]), str(fields["issuer"]), frozenset(fields["kept"].split()))
        return None

    def __str__(self) -> str:
        return compact_json(at=self.at.isoformat(), issuer=self.issuer, kept=" ".join(sorted(self.kept)))


def switch_annotations(switching: Switching | None, switched: Switched | None) -> dict[str, str | None]:
    return {SWITCHING: str(switching) if switching else None, SWITCHED: str(switched) if switched else None}


@dataclass(frozen=True)
class PreviousConfig:
    """A config was replaced, and a process that still has it must leave the object alone `until` then."""

    digest: str
    until: datetime
    length: timedelta

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with ignoring_damage():
            fields = json.loads(annotation(item, PREVIOUS_CONFIG) or "")
            return cls(fields["config"], _time(fields["until"]), timedelta(seconds=max(fields["seconds"], 0)))
        return None

    @property
    def annotations(self) -> dict[str, str]:
        seconds = int(self.length.total_seconds())
        return {PREVIOUS_CONFIG: compact_json(config=self.digest, seconds=seconds, until=rfc3339(self.until))}


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)

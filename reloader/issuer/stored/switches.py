"""A target's two records of a change of CA: the one that it waits for, and the one that it has made."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from reloader.issuer.stored import annotations
from reloader.kube.resources import Object

SWITCHING = "webhook-cert-reloader/switching"
SWITCHED = "webhook-cert-reloader/switched"

_DAMAGED = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError


def tag(named: bytes) -> str:
    """A short name for a CA's DER, an issuer's name or a store's."""
    return hashlib.sha256(named).hexdigest()[:12]


@dataclass(frozen=True)
class Switching:
    """The clock of a switch."""

    ca: str
    began: datetime
    #: These stores have all held the CA since then.
    stores: frozenset[str]
    held: datetime

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with suppress(*_DAMAGED):
            fields = json.loads(annotations.annotation(item, SWITCHING) or "")
            stores = frozenset(fields["stores"].split())
            return cls(str(fields["ca"]), _time(fields["began"]), stores, _time(fields["held"]))
        return None

    def __str__(self) -> str:
        stores = " ".join(sorted(self.stores))
        return _json(ca=self.ca, began=self.began.isoformat(), stores=stores, held=self.held.isoformat())


@dataclass(frozen=True)
class Switched:
    at: datetime
    #: Of the leaf that the target had from then on.
    issuer: str
    #: Others' CAs that stay in the `ca` key until they can be dropped.
    kept: frozenset[str] = frozenset()

    @classmethod
    def read(cls, item: Object | None) -> Self | None:
        with suppress(*_DAMAGED):
            fields = json.loads(annotations.annotation(item, SWITCHED) or "")
            return cls(_time(fields["at"]), str(fields["issuer"]), frozenset(fields["kept"].split()))
        return None

    def __str__(self) -> str:
        return _json(at=self.at.isoformat(), issuer=self.issuer, kept=" ".join(sorted(self.kept)))


def notes(switching: Switching | None, switched: Switched | None) -> dict[str, str | None]:
    return {SWITCHING: str(switching) if switching else None, SWITCHED: str(switched) if switched else None}


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _json(**fields: str) -> str:
    return json.dumps(fields, separators=(",", ":"))

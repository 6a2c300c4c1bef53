"""A pair that could be published: a matching Secret's, or one that outlived its Secret."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.checks import serving_fault
from reloader.pki.pair import CERT, Pair, PartNames, read_pair
from reloader.sidecar.wording import VARIABLES, Wording
from reloader.trust.chain import Chain

_KEYS_SHOWN = 10
_NO_DATE = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Candidate:
    #: The pair, or why the Secret holds none.
    content: Pair | Fault
    #: `namespace/name` of the Secret that it came from. None for a pair that was found in the store.
    secret: str | None = None
    created: datetime = _NO_DATE
    #: What its certificate is called there.
    cert_name: str = CERT

    @classmethod
    def read(cls, secret: Object, keys: PartNames, wording: Wording = VARIABLES) -> Self:
        created = datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
        return cls(_content(secret_data(secret), keys, wording), key_of(secret), created, keys.cert)

    @property
    def pair(self) -> Pair:
        """Only for a candidate that holds one."""
        assert isinstance(self.content, Pair)
        return self.content

    @cached_property
    def chain(self) -> Chain:
        return Chain.of(self.pair)

    @property
    def recency(self) -> tuple[datetime, datetime, str]:
        """The greatest is the newest. Creation times are whole seconds, so they can tie."""
        begins = self.content.info.not_before if isinstance(self.content, Pair) else _NO_DATE
        return self.created, begins, self.secret or ""

    def has_same_pair(self, other: "Candidate | None") -> bool:
        return other is not None and self.content == other.content

    def refusal(self, now: datetime, hostnames: Iterable[str]) -> Fault | None:
        """Why it cannot be served now, if it cannot."""
        if isinstance(self.content, Fault):
            return self.content
        return serving_fault(self.content, now, hostnames, self.cert_name)


def _content(data: Mapping[str, bytes], keys: PartNames, wording: Wording) -> Pair | Fault:
    try:
        with interpreting("it"):
            return read_pair(data, keys)
    except ReloaderError as error:
        fault = error.fault
    has_other_keys = bool(data) and not (keys.cert in data and keys.key in data)
    if fault.reason is not Reason.MISSING or not has_other_keys:
        return fault
    shown = ", ".join(sorted(data)[:_KEYS_SHOWN]) + (", ..." if len(data) > _KEYS_SHOWN else "")
    cause = f"{fault.cause} (it has the keys {shown})"
    return Fault(fault.reason, cause, f"{fault.remedy}, or name the right keys in {wording.secret_keys}")

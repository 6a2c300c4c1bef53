"""A pair that could be published: a matching Secret's, or one that outlived its Secret."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from reloader.errors import CertificateError, Reason
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.checks import check_servable
from reloader.pki.pair import CERT, Pair, PartNames, read_pair
from reloader.trust.chain import Chain

_KEYS_SHOWN = 10
_NO_DATE = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Candidate:
    #: The pair, or why the Secret holds none.
    content: Pair | CertificateError
    #: `namespace/name` of the Secret that it came from. None for a pair that was found on disk.
    secret: str | None = None
    created: datetime = _NO_DATE
    #: What its certificate is called there.
    cert_name: str = CERT

    @classmethod
    def read(cls, secret: Object, keys: PartNames) -> Self:
        content: Pair | CertificateError
        data = secret_data(secret)
        try:
            content = read_pair(data, keys)
        except CertificateError as error:  # A copy, since its traceback would pin the Secret's data.
            content = CertificateError(error.reason, error.cause, error.remedy)
            if error.reason is Reason.MISSING and data and not data.keys() >= {keys.cert, keys.key}:
                has = ", ".join(sorted(data)[:_KEYS_SHOWN]) + (", ..." if len(data) > _KEYS_SHOWN else "")
                remedy = f"{error.remedy}, or name the right keys in RELOADER_SECRET_KEYS"
                content = CertificateError(error.reason, f"{error.cause} (it has the keys {has})", remedy)
        created = datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
        return cls(content, key_of(secret), created, keys.cert)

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
        begins = self.content.parsed[0].not_before if isinstance(self.content, Pair) else _NO_DATE
        return self.created, begins, self.secret or ""

    def is_like(self, other: "Candidate | None") -> bool:
        return other is not None and self.content == other.content

    def refusal(self, now: datetime, hostnames: Iterable[str]) -> CertificateError | None:
        """Why it cannot be served now, if it cannot."""
        if isinstance(self.content, Pair):
            return refusal_of(self.content, now, hostnames, self.cert_name)
        return self.content


def refusal_of(
    pair: Pair, now: datetime, hostnames: Iterable[str], name: str = CERT
) -> CertificateError | None:
    try:
        check_servable(pair, now, hostnames, name)
    except CertificateError as error:
        return error.with_traceback(None)
    return None

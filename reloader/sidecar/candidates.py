"""A matching Secret, read as a pair."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from reloader.errors import CertificateError
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.checks import check_servable
from reloader.pki.pair import Pair, read_pair


@dataclass(frozen=True, eq=False)
class Candidate:
    #: `namespace/name`.
    secret: str
    created: datetime
    #: The pair, or why the Secret holds none.
    content: Pair | CertificateError

    @classmethod
    def read(cls, secret: Object) -> Self:
        content: Pair | CertificateError
        try:
            content = read_pair(secret_data(secret))
        except CertificateError as error:
            content = CertificateError(error.reason, str(error))  # A traceback would pin the Secret's data.
        return cls(key_of(secret), datetime.fromisoformat(secret["metadata"]["creationTimestamp"]), content)

    @property
    def rank(self) -> tuple[datetime, datetime, str]:
        """The greatest is the newest. Creation times are whole seconds, so they can tie."""
        if isinstance(self.content, Pair):
            return self.created, self.content.leaf.not_valid_before_utc, self.secret
        return self.created, datetime.min.replace(tzinfo=UTC), self.secret

    def usable(self, now: datetime, hostnames: Iterable[str]) -> Pair | CertificateError:
        """The pair if it can be served now, or why not."""
        return servable(self.content, now, hostnames) if isinstance(self.content, Pair) else self.content


def servable(pair: Pair, now: datetime, hostnames: Iterable[str]) -> Pair | CertificateError:
    try:
        check_servable(pair, now, hostnames)
    except CertificateError as error:
        return error.with_traceback(None)
    return pair

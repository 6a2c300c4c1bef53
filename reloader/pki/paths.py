"""The ways from a served chain to the CAs of a caBundle. They do not depend on the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.pki.pem import read_ca_bundle
from reloader.pki.verify import anchors


@dataclass(frozen=True)
class Path:
    #: The CA that it ends at, as `cas_in` gives it.
    ca: bytes
    #: When every certificate on it, the CA included, is in date.
    not_before: datetime
    not_after: datetime
    #: False if it passes through something that we cannot judge. The API server may take it, or not.
    is_certain: bool = True


@dataclass(frozen=True)
class Paths:
    found: tuple[Path, ...]
    #: With none found: why, if that is more than "no CA there signed it".
    obstacle: str | None = None


def cas_in(ca_bundle: bytes) -> tuple[bytes, ...]:
    """The DER of each CA that the API server finds in a caBundle."""
    return tuple(ca.public_bytes(Encoding.DER) for ca in read_ca_bundle(ca_bundle))


def find_paths(chain: Sequence[x509.Certificate], cas: Sequence[bytes]) -> Paths:
    """Every path that a server's chain can take. The host name is a question for `info.covers`."""
    found = []
    for der in cas:
        ca = x509.load_der_x509_certificate(der)
        start = max(each.not_valid_before_utc for each in (*chain, ca))
        if anchors(chain, [ca], start):
            found.append(Path(der, start, min(each.not_valid_after_utc for each in (*chain, ca))))
    return Paths(tuple(found))

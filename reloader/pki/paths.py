"""The ways from a served chain to the CAs of a caBundle. They do not depend on the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.pki.info import dns_names, extension, ip_addresses
from reloader.pki.pair import Pair, issued_by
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


def refused_anywhere(chain: Sequence[x509.Certificate]) -> str | None:
    """Why Go refuses this leaf whatever the caBundle and the host, as "cause; remedy"."""
    if not (dns_names(chain[0]) or ip_addresses(chain[0])):
        return "the leaf has no subject alternative name; issue it with the host as one"
    return None


def same_signer(one: Pair, other: Pair, cas: Sequence[bytes]) -> bool:
    """Whether one key signed both leaves. An issuer's name alone proves nothing."""
    known = (*map(x509.load_der_x509_certificate, cas), *one.chain, *other.chain, *one.ca, *other.ca)
    for ca in known:
        if any(signed := [issued_by(pair.leaf, ca) for pair in (one, other)]):
            return all(signed)
    ids = [extension(pair.leaf, x509.AuthorityKeyIdentifier) for pair in (one, other)]
    return ids[0] is not None and ids[0] == ids[1] and one.leaf.issuer == other.leaf.issuer


def own_chain_end(pair: Pair) -> datetime:
    """When the longest-lived path ends, going by the pair's own `ca.crt`, or else by its chain."""
    paths = find_paths(pair.chain, cas_in(pair.files.get("ca.crt", b""))).found
    return max((path.not_after for path in paths), default=min(c.not_valid_after_utc for c in pair.chain))

"""A certificate chain with its key, in one canonical form."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Self

from reloader.errors import CertificateError, InvalidValue, Reason
from reloader.pki import pem
from reloader.pki.certificate import Certificate
from reloader.pki.go.verify import MAX_SIGNATURE_CHECKS
from reloader.pki.info import CertInfo
from reloader.pki.keys import PrivateKey, check_strength, is_intact
from reloader.pki.loading import UNPARSABLE, check_loadable

CERT = "tls.crt"
KEY = "tls.key"
CA = "ca.crt"

MAX_CHAIN = 10


def data_key(name: str) -> str:
    """Return `name`, or raise InvalidValue if it will not do as a Secret's key and as a file's name."""
    if not re.fullmatch(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}", name):
        remedy = "use letters, digits, '-', '_' and '.', and do not start with '..'"
        raise InvalidValue(f"{name[:80]!r} cannot name a Secret's key or a file", remedy)
    return name


@dataclass(frozen=True)
class PartNames:
    """What a pair's parts are called: a Secret's keys, or a directory's files."""

    cert: str = CERT
    key: str = KEY
    #: None to neither read nor write a CA.
    ca: str | None = CA

    @classmethod
    def checked(cls, cert: str, key: str, ca: str | None = None) -> Self:
        """Check a user's names, which must do as a Secret's keys and as files. Raises InvalidValue."""
        names = [cert, key] if ca is None else [cert, key, ca]
        for name in names:
            data_key(name)
            if names.count(name) > 1:
                raise InvalidValue(f"{name!r} is there twice", "give each part a name of its own")
        return cls(cert, key, ca)


STANDARD = PartNames()


@dataclass(frozen=True)
class Pair:
    """A chain and its key. Two are equal if their certificates are, since the leaf fixes the key."""

    #: The leaf, then its issuers.
    chain: tuple[Certificate, ...]
    key: PrivateKey = field(repr=False, compare=False)
    #: What `ca.crt` holds. It passes through, whether or not cryptography or Go could parse it.
    ca: tuple[Certificate, ...] = ()

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    @cached_property
    def info(self) -> CertInfo:
        return CertInfo.of(self.leaf)

    @cached_property
    def cert_pem(self) -> bytes:
        return pem.write_certificates(self.chain)

    @cached_property
    def key_pem(self) -> bytes:
        return pem.write_key(self.key)

    def parts(self, names: PartNames = STANDARD) -> dict[str, bytes]:
        """Return each part as canonical PEM, under its name. The key is in PKCS#8."""
        parts = {names.cert: self.cert_pem, names.key: self.key_pem}
        return parts | {names.ca: pem.write_certificates(self.ca)} if self.ca and names.ca else parts


def read_pair(values: Mapping[str, bytes], names: PartNames = STANDARD, *, as_ca: bool = False) -> Pair:
    """Read a Secret's data or a directory's files. The key is proved to work; dates are not looked at.

    With `as_ca` the pair is one to sign with, so what it has signed may lie beside it.
    """
    cert, key = names.cert, names.key
    in_cert = pem.read(values.get(cert, b""), cert)
    in_key = pem.read(values.get(key, b""), key)
    certificates = list(dict.fromkeys(in_cert.certificates + in_key.certificates))
    keys = in_key.keys or in_cert.keys
    if not certificates:
        raise pem.absent(values.get(cert), cert, "certificate")
    if not keys:
        raise pem.absent(values.get(key), key, "private key")

    matches = [(each, its_key) for each in certificates for its_key in keys if is_key_of(each, its_key)]
    if not matches:
        raise _mismatch(certificates, cert, key)
    # A renewal may reuse the key, and be appended to the file.
    leaf, private = max(matches, key=lambda m: (not m[0].is_ca, m[0].not_after, m[0].signature))
    if not as_ca and _is_above_a_leaf(leaf, certificates, cert):
        raise CertificateError(
            Reason.KEY_MISMATCH,
            f"{key} is the key of the CA {leaf} in {cert}",
            "store the leaf's key instead",
        )
    check_strength(leaf.key.key, cert)
    if not is_intact(private):
        raise CertificateError(Reason.MALFORMED, f"{key} is damaged and cannot sign", "copy it again")
    chain = _chain(leaf, certificates, cert)
    ca = _read_ca(values.get(names.ca, b""), names.ca) if names.ca else ()
    return Pair(tuple(_loadable(chain, cert)), private, ca)


def is_key_of(certificate: Certificate, key: PrivateKey) -> bool:
    with suppress(*UNPARSABLE):
        return certificate.key.key == key.public_key()
    return False


def _mismatch(certificates: Sequence[Certificate], cert: str, key: str) -> CertificateError:
    if (first := certificates[0].key).key is None and first.defect:
        return CertificateError(
            Reason.MALFORMED, f"{cert} has {first.defect}", "issue it again with a new key"
        )
    return CertificateError(
        Reason.KEY_MISMATCH, f"{key} does not match {cert}", "store the two from the same issuance"
    )


def _is_above_a_leaf(ca: Certificate, certificates: Sequence[Certificate], name: str) -> bool:
    # OpenSSL marks a server's certificate CA:TRUE by default, so a leaf is also told by its names.
    leaves = (each for each in certificates if each.key_info != ca.key_info)
    leaves = (each for each in leaves if each.extensions.names or not each.is_ca)
    return ca.is_ca and any(ca in _chain(each, certificates, name) for each in islice(leaves, MAX_CHAIN))


def _loadable(chain: Sequence[Certificate], name: str) -> Iterator[Certificate]:
    """Leave out a root that only cryptography cannot read. A client that trusts it has its own copy."""
    for each in chain:
        try:
            check_loadable(each, name)
        except CertificateError:
            if each is chain[0] or each.defect or not each.is_issued_by(each):
                raise
        else:
            yield each


def _read_ca(data: bytes, name: str) -> tuple[Certificate, ...]:
    try:
        return pem.read_cas(data, name) if data else ()
    except CertificateError as error:
        if error.reason is Reason.EMPTY:  # Issuers that do not know their root leave it so.
            return ()
        raise


def _chain(leaf: Certificate, pool: Iterable[Certificate], name: str) -> list[Certificate]:
    """Order the leaf and its issuers, cross-signed ones too, and drop the rest of the pool."""
    by_subject: dict[bytes, list[Certificate]] = defaultdict(list)
    for each in pool:
        by_subject[each.subject].append(each)
    chain, checks = [leaf], 0
    for child in chain:
        named = [each for each in by_subject[child.issuer] if each not in chain]
        checks += len(named)
        if checks <= MAX_SIGNATURE_CHECKS and not (named and child.is_issued_by(child)):
            chain += sorted((each for each in named if child.is_issued_by(each)), key=lambda c: c.signature)
        if len(chain) > MAX_CHAIN or checks > MAX_SIGNATURE_CHECKS:
            raise CertificateError(
                Reason.CHAIN_TOO_LONG,
                f"{name} has a chain of over {MAX_CHAIN} certificates",
                "keep the leaf and its intermediates",
            )
    return chain

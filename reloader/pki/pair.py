"""A certificate chain with its key, in one canonical form."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from reloader.errors import CertificateError, Reason
from reloader.pki import pem
from reloader.pki.info import CertInfo, is_ca
from reloader.pki.keys import PrivateKey, check_strength, works_with

CERT = "tls.crt"
KEY = "tls.key"
CA = "ca.crt"
FILE_NAMES = (CERT, KEY, CA)

MAX_CHAIN = 10
MAX_SIGNATURE_CHECKS = 100  # Go's own limit when it builds a chain.


@dataclass(frozen=True)
class Pair:
    """Equal when the certificates are: the leaf fixes the key."""

    #: The leaf, then its issuers.
    chain: tuple[x509.Certificate, ...]
    key: PrivateKey = field(repr=False, compare=False)
    ca: tuple[x509.Certificate, ...] = ()

    @property
    def leaf(self) -> x509.Certificate:
        return self.chain[0]

    @cached_property
    def info(self) -> CertInfo:
        return CertInfo.of(self.leaf)

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """Canonical PEM by file name. The key is PKCS#8."""
        files = {CERT: pem.write_certificates(self.chain), KEY: pem.write_key(self.key)}
        return files | {CA: pem.write_certificates(self.ca)} if self.ca else files


def read_pair(values: Mapping[str, bytes], *, cert: str = CERT, key: str = KEY) -> Pair:
    """Read a Secret's data or a directory's files. The key is proved to work; dates are not looked at."""
    in_cert = pem.read(values.get(cert, b""), cert)
    in_key = pem.read(values.get(key, b""), key)
    certificates = list(dict.fromkeys(in_cert.certificates + in_key.certificates))
    keys = in_key.keys or in_cert.keys
    if not certificates:
        raise pem.absent(values.get(cert), cert, "certificate")
    if not keys:
        raise pem.absent(values.get(key), key, "private key")

    matches = [(each, its_key) for each in certificates for its_key in keys if _is_for(each, its_key)]
    if not matches:
        raise CertificateError(
            Reason.KEY_MISMATCH, f"{key} does not match {cert}; store the two from the same issuance"
        )
    # A renewal may reuse the key, and be appended to the file.
    leaf, private = max(matches, key=lambda m: (not is_ca(m[0]), m[0].not_valid_after_utc, m[0].signature))
    if not works_with(private, check_strength(leaf.public_key(), cert)):
        raise CertificateError(Reason.MALFORMED, f"{key} is damaged and cannot sign; copy it again")
    chain = _chain(leaf, certificates, cert) if len(certificates) > 1 else (leaf,)
    return Pair(chain, private, _read_ca(values.get(CA, b"")))


def issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    """Whether the names link up and the signature is the issuer's."""
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, *pem.UNPARSABLE):
        return False
    return True


def _is_for(certificate: x509.Certificate, key: PrivateKey) -> bool:
    with suppress(*pem.UNPARSABLE):
        return certificate.public_key() == key.public_key()
    return False


def _read_ca(data: bytes) -> tuple[x509.Certificate, ...]:
    try:
        return tuple(pem.read_certificates(data, CA))
    except CertificateError as error:
        if error.reason is Reason.EMPTY:  # Issuers that do not know their root leave it so.
            return ()
        raise


def _chain(
    leaf: x509.Certificate, pool: Iterable[x509.Certificate], name: str
) -> tuple[x509.Certificate, ...]:
    """The leaf and all that leads up from it, cross-signed issuers too. The rest is dropped."""
    by_subject: dict[x509.Name, list[x509.Certificate]] = defaultdict(list)
    for each in pool:
        by_subject[each.subject].append(each)
    chain, checks = [leaf], 0
    for child in chain:
        named: Sequence[x509.Certificate] = [each for each in by_subject[child.issuer] if each not in chain]
        checks += len(named)
        if checks <= MAX_SIGNATURE_CHECKS and not (named and issued_by(child, child)):
            chain += sorted((each for each in named if issued_by(child, each)), key=lambda c: c.signature)
        if len(chain) > MAX_CHAIN or checks > MAX_SIGNATURE_CHECKS:
            raise CertificateError(
                Reason.CHAIN_TOO_LONG,
                f"{name} has a chain of over {MAX_CHAIN} certificates; keep the leaf and its intermediates",
            )
    return tuple(chain)

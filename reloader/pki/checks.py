"""Whether a pair that parses can be served now."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from reloader.errors import CertificateError, Reason
from reloader.pki.info import allows, covers, extension, rfc3339
from reloader.pki.keys import check_strength
from reloader.pki.pair import CERT, Pair
from reloader.pki.pem import UNPARSABLE

_WEAK_DIGESTS = {"md5": "MD5", "sha1": "SHA-1"}
_KNOWN_TO_GO = ("sha256", "sha384", "sha512", "ed25519")


def check_servable(pair: Pair, now: datetime, hostnames: Iterable[str] = ()) -> None:
    """Raise CertificateError unless a TLS server can present the pair for all of `hostnames`."""
    _check_algorithms(pair)
    _check_usage(pair.leaf)
    if missing := [host for host in hostnames if not covers(pair.leaf, host)]:
        raise CertificateError(
            Reason.WRONG_NAMES,
            f"{CERT} does not cover {', '.join(missing)}, only {', '.join(pair.info.names[:10]) or 'no name'}"
            "; issue it again with these subject alternative names",
        )
    # Last, so that `not_yet_valid` means that waiting is enough.
    check_dates(pair, now)


def check_dates(pair: Pair, now: datetime) -> None:
    leaf = pair.leaf
    intermediates = [each for each in pair.chain[1:] if each.subject == leaf.issuer != each.issuer]
    expiries = {CERT: leaf.not_valid_after_utc}
    if intermediates:
        expiries[f"the intermediate in {CERT}"] = max(each.not_valid_after_utc for each in intermediates)
    for what, expiry in expiries.items():
        if now > expiry:
            raise CertificateError(Reason.EXPIRED, f"{what} expired at {rfc3339(expiry)}; renew it")
    if now < leaf.not_valid_before_utc:
        raise CertificateError(
            Reason.NOT_YET_VALID,
            f"{CERT} is not valid until {rfc3339(leaf.not_valid_before_utc)}; "
            "it will be used then, so check the clocks if that is a surprise",
        )


def has_sound_signature(certificate: x509.Certificate) -> bool:
    return _digest(certificate) in _KNOWN_TO_GO


def _digest(certificate: x509.Certificate) -> str | None:
    if certificate.signature_algorithm_oid == x509.SignatureAlgorithmOID.ED25519:
        return "ed25519"
    with suppress(*UNPARSABLE):
        if algorithm := certificate.signature_hash_algorithm:
            return algorithm.name
    return None


def _check_algorithms(pair: Pair) -> None:
    """OpenSSL refuses to load these, or Go to verify them. Nobody checks a root's own signature."""
    for each in pair.chain:
        digest = _digest(each)
        if digest in _KNOWN_TO_GO or (digest and each.subject == each.issuer):
            continue
        if weak := _WEAK_DIGESTS.get(digest or ""):
            raise CertificateError(
                Reason.TOO_WEAK, f"{CERT} is signed with {weak}, which is too weak; sign it with SHA-256"
            )
        raise CertificateError(
            Reason.UNSUPPORTED_KEY,
            f"{CERT} has a kind of signature that Go cannot verify; sign it with SHA-256",
        )
    for issuer in pair.chain[1:]:
        try:
            check_strength(issuer.public_key(), f"an issuer in {CERT}")
        except UNPARSABLE:
            raise CertificateError(
                Reason.MALFORMED, f"{CERT} holds a damaged issuer; copy it again"
            ) from None


def _check_usage(leaf: x509.Certificate) -> None:
    usage = extension(leaf, x509.KeyUsage)
    handshakes = usage is None or usage.digital_signature or usage.key_encipherment
    if not (handshakes and allows(leaf, ExtendedKeyUsageOID.SERVER_AUTH)):
        raise CertificateError(
            Reason.NOT_FOR_SERVERS,
            f"{CERT} is not for server use; issue it with the usages `digital signature` and `server auth`",
        )

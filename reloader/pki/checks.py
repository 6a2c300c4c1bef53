"""Whether a pair that parses can be served now."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from reloader.errors import CertificateError, Fault, Reason
from reloader.pki.certificate import SERVER_AUTH, Certificate
from reloader.pki.go.extensions import DIGITAL_SIGNATURE, KEY_ENCIPHERMENT
from reloader.pki.go.signatures import refused_signature, scheme_of
from reloader.pki.go.verify import MAX_MESSAGE_BYTES, message_bytes
from reloader.pki.info import rfc3339
from reloader.pki.keys import check_strength
from reloader.pki.pair import CERT, Pair

_WEAK_DIGESTS = ("md5", "sha1")


def check_servable(pair: Pair, now: datetime, hostnames: Iterable[str] = (), name: str = CERT) -> None:
    """Raise CertificateError unless a TLS server can present the pair for all of `hostnames`.

    Errors call its certificate `name`.
    """
    chain = pair.chain
    _check_size(chain, name)
    _check_encoding(chain, name)
    _check_algorithms(chain, name)
    _check_usage(chain[0], name)
    if missing := [host for host in hostnames if not pair.leaf.covers(host)]:
        covered = ", ".join(pair.info.names[:10]) or "no name"
        raise CertificateError(
            Reason.WRONG_NAMES,
            f"{name} does not cover {', '.join(missing)}, only {covered}",
            "issue it again with these subject alternative names",
        )
    # Last, so that `not_yet_valid` means that waiting is enough.
    _check_dates(pair, now, name)


def serving_fault(pair: Pair, now: datetime, hostnames: Iterable[str] = (), name: str = CERT) -> Fault | None:
    """Return the fault that `check_servable` would raise, or None."""
    try:
        check_servable(pair, now, hostnames, name)
    except CertificateError as error:
        return error.fault
    return None


def _check_dates(pair: Pair, now: datetime, name: str) -> None:
    leaf, *issuers = pair.chain
    expiries = {name: leaf.not_after}
    signers = [each for each in issuers if each.subject == leaf.issuer]
    if any(not each.is_self_issued and now > each.not_after for each in signers):
        # One copy in date will do: an expired cross-certificate often comes with its valid root.
        signers += filter(leaf.is_issued_by, pair.ca)
        expiries[f"the intermediate in {name}"] = max(each.not_after for each in signers)
    for what, expiry in expiries.items():
        if now > expiry:
            raise CertificateError(Reason.EXPIRED, f"{what} expired at {rfc3339(expiry)}", "renew it")
    if now < leaf.not_before:
        raise CertificateError(
            Reason.NOT_YET_VALID,
            f"{name} is not valid until {rfc3339(leaf.not_before)}",
            "it will be used then, so check the clocks if that is a surprise",
        )


def _check_size(chain: Sequence[Certificate], name: str) -> None:
    if message_bytes(chain) > MAX_MESSAGE_BYTES:
        raise CertificateError(
            Reason.TOO_LARGE,
            f"the chain in {name} is over the 256 KiB that Go reads in a handshake",
            "issue it with fewer names or extensions",
        )


def _check_encoding(chain: Sequence[Certificate], name: str) -> None:
    """Refuse a chain with any certificate that Go cannot parse, since Go then ends the handshake."""
    for each in chain:
        if each.defect:
            which = name if each is chain[0] else f"the issuer {each} in {name}"
            remedy = "issue it again without that"
            if "explicit EC" in each.defect:
                remedy = "convert its key with `openssl ec -param_enc named_curve`, and issue it again"
            raise CertificateError(
                Reason.MALFORMED, f"{which} has {each.defect}, which Go cannot parse", remedy
            )
    if not chain[0].key.is_usable:
        raise CertificateError(
            Reason.UNSUPPORTED_KEY,
            f"{name} has a key that Go does not use, such as one for RSA-PSS only",
            "use plain RSA, or ECDSA",
        )


def _check_algorithms(chain: Sequence[Certificate], name: str) -> None:
    """Refuse signatures and keys that OpenSSL or Go would. Nobody checks a root's own signature."""
    for each in chain:
        scheme = scheme_of(each.algorithm)
        if each.is_self_issued or (scheme and scheme.has_sound_digest):
            continue
        kind = refused_signature(each.algorithm)
        if scheme and scheme.digest.name in _WEAK_DIGESTS:
            raise CertificateError(
                Reason.TOO_WEAK, f"{name} is signed with {kind}, which is too weak", "sign it with SHA-256"
            )
        raise CertificateError(
            Reason.UNSUPPORTED_KEY,
            f"{name} has a kind of signature that Go cannot verify",
            "sign it with SHA-256",
        )
    for issuer in chain[1:]:
        check_strength(issuer.key.key, f"an issuer in {name}")


def _check_usage(leaf: Certificate, name: str) -> None:
    handshakes = leaf.extensions.allows_key_usage(DIGITAL_SIGNATURE | KEY_ENCIPHERMENT)
    if not (handshakes and leaf.allows(SERVER_AUTH)):
        raise CertificateError(
            Reason.NOT_FOR_SERVERS,
            f"{name} is not for server use",
            "issue it with the usages `digital signature` and `server auth`",
        )

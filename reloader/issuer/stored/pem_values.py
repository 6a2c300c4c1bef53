"""Find the certificates and keys in a Secret's value, which anyone may have written. Nothing here raises."""

from contextlib import suppress

from reloader.errors import CertificateError, Reason
from reloader.pki import pem
from reloader.pki.certificate import Certificate
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import is_key_of

#: No key of any kind fits in less, so anything shorter is a placeholder.
SHORTEST_KEY_BYTES = 32


def readable_certificates(value: bytes) -> list[Certificate]:
    """Return the certificates in any form that we read. `pki/go/pool.py` reads as the API server does."""
    with suppress(CertificateError):
        return pem.read(value, "", keys=False).certificates
    return []


def readable_keys(value: bytes) -> list[PrivateKey]:
    with suppress(CertificateError):
        return pem.read(value, "").keys
    return []


def key_for(certificate: Certificate, value: bytes) -> PrivateKey | None:
    return next((key for key in readable_keys(value) if is_key_of(certificate, key)), None)


def holds_a_key(value: bytes) -> bool:
    """Whether the value has a private key, usable or not."""
    if b"PRIVATE KEY" in value.replace(b"\0", b""):  # UTF-16 has a zero beside each letter.
        return True
    try:
        return bool(pem.read(value, "").keys)
    except CertificateError as error:
        return error.reason in (Reason.ENCRYPTED, Reason.UNSUPPORTED_KEY)


def may_hold_a_key(value: bytes) -> bool:
    return len(value) >= SHORTEST_KEY_BYTES and not value.isspace()  # A raw key may begin with a space.


def is_junk(key: bytes) -> bool:
    """Whether the value is junk or a fragment, as opposed to a key in a form that we cannot use."""
    try:
        return not pem.read(key, "").keys
    except CertificateError as error:
        return error.reason in (Reason.MALFORMED, Reason.TRUNCATED)


def appended(value: bytes, more: bytes) -> bytes:
    """Return the value with `more` on a new line, unless it has that already."""
    if more in value:
        return value
    return value + (b"\n" if value and not value.endswith(b"\n") else b"") + more

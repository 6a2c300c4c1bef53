"""The one reader of certificates and keys, in whatever form a tool or an editor saved them."""

import binascii
import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from reloader.errors import CertificateError, Reason
from reloader.pki.keys import PrivateKey, supported

MAX_BYTES = 1024 * 1024  # What fits in a Secret.
MAX_KEYS = 16

#: What cryptography raises for a certificate that it cannot make sense of, some of it lazily.
UNPARSABLE = (
    ValueError,
    TypeError,
    KeyError,
    InternalError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)

_MARKER = re.compile(rb"-----(BEGIN|END)\s([A-Z0-9\s]{1,64})-----")
_COMMENT = re.compile(rb"^[ \t]*#[^\r\n]*", re.MULTILINE)
_JSON_ESCAPE = re.compile(rb"\\u00([0-7][0-9a-fA-F])")
# White space, also as JSON escapes it, no-break spaces, and YAML's line continuations.
_FILLER = re.compile(rb"\\[nrt]|[\s\\]|\xc2?\xa0")
_GO_BLOCK = re.compile(rb"^-----BEGIN CERTIFICATE-----[ \t]*\r?\n([^-]*)^-----END CERTIFICATE-----", re.M)
_CERTIFICATE_LABELS = {b"CERTIFICATE", b"X509 CERTIFICATE", b"TRUSTED CERTIFICATE"}
_PKCS12_VERSION = b"\x02\x01\x03\x30"


@dataclass
class Contents:
    certificates: list[x509.Certificate] = field(default_factory=list)
    keys: list[PrivateKey] = field(default_factory=list, repr=False)


def read(data: bytes, name: str, *, keys: bool = True) -> Contents:
    """Every certificate and private key in a value, without duplicates. Errors call the value `name`."""
    if len(data) > MAX_BYTES:
        raise CertificateError(Reason.TOO_LARGE, f"{name} is larger than 1 MiB; keep only the PEM blocks")
    text = _to_ascii(data)
    found = Contents()
    if _MARKER.search(text):
        for label, body in dict.fromkeys(_blocks(_COMMENT.sub(b"", text) if b"#" in text else text, name)):
            if keys or not label.endswith(b"PRIVATE KEY"):
                _read_block(label, body, name, found)
    elif data[:1] == b"\x30" and not data.isascii():
        _read_der(data, name, found)
    elif text.strip():
        raise _explain(text, name)
    found.certificates = list(dict.fromkeys(found.certificates))
    return found


def read_certificates(data: bytes, name: str) -> list[x509.Certificate]:
    """The certificates in a CA file: at least one. A key among them is dropped."""
    certificates = read(data, name, keys=False).certificates
    if not certificates:
        raise absent(data, name, "certificate")
    return certificates


def read_ca_bundle(data: bytes) -> list[x509.Certificate]:
    """The certificates that the API server finds in a caBundle.

    This does not forgive, since Go does not: it takes clean PEM blocks and passes over the rest.
    """
    certificates = []
    for body in _GO_BLOCK.findall(data):
        with suppress(*UNPARSABLE):
            der = binascii.a2b_base64(b"".join(body.split()), strict_mode=True)
            certificates.append(_load_certificate(der))
    return list(dict.fromkeys(certificates))


def write_certificates(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def write_key(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def absent(data: bytes | None, name: str, what: str) -> CertificateError:
    """The error for a value that should hold a `what` and does not."""
    remedy = f"put the {what} there, as PEM"
    if data is None:
        return CertificateError(Reason.MISSING, f"{name} is missing; {remedy}")
    if not _to_ascii(data).strip():
        return CertificateError(Reason.EMPTY, f"{name} is empty; {remedy}")
    return CertificateError(Reason.MISSING, f"{name} holds no {what}; {remedy}")


def _to_ascii(data: bytes) -> bytes:
    """Undo UTF-16, which PowerShell writes, and byte order marks, which `cat` leaves mid-file."""
    for mark in (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        data = data.replace(mark, b"")
    return data.replace(b"\0", b"")


def _blocks(text: bytes, name: str) -> Iterator[tuple[bytes, bytes]]:
    markers = _MARKER.finditer(text)
    position = 0
    for begin in markers:
        end = next(markers, None)
        label = begin[2].split()
        if begin[1] != b"BEGIN" or end is None or end[1] != b"END" or end[2].split() != label:
            raise _cut_short(name)
        position = end.end()
        yield b" ".join(label), text[begin.end() : end.start()]
    if b"-----B" in text[position:]:
        raise _cut_short(name)


def _read_block(label: bytes, body: bytes, name: str, found: Contents) -> None:
    if label in _CERTIFICATE_LABELS:
        # OpenSSL's TRUSTED CERTIFICATE carries its trust settings after the certificate.
        der = _first_element(_decode(body, name), name)
        try:
            found.certificates.append(_load_certificate(der))
        except UNPARSABLE:
            raise _damaged(name, "certificate") from None
    elif label == b"PKCS7":
        found.certificates += _load_pkcs7(_decode(body, name), name)
    elif label.endswith(b"PRIVATE KEY"):
        if label.startswith(b"ENCRYPTED") or b"Proc-Type:" in body:
            raise _encrypted(name)
        if label.startswith(b"OPENSSH"):
            raise CertificateError(Reason.UNSUPPORTED_KEY, f"{name} is an SSH key; use the TLS key")
        _add_key(_first_element(_decode(body, name), name), name, found)


def _read_der(data: bytes, name: str, found: Contents) -> None:
    if _PKCS12_VERSION in data[2:10]:
        raise CertificateError(
            Reason.MALFORMED, f"{name} is a PKCS#12 archive; unpack it with `openssl pkcs12 -nodes`"
        )
    while data.strip():
        der = _first_element(data, name)
        data = data[len(der) :]
        try:
            found.certificates.append(_load_certificate(der))
        except UNPARSABLE:
            if b"\x06" in der[2:5]:  # Of these forms, only PKCS#7 opens with an object identifier.
                found.certificates += _load_pkcs7(der, name)
            else:
                _add_key(der, name, found)


def _decode(body: bytes, name: str) -> bytes:
    letters = b"".join(body.split())
    if b"\\" in body or not body.isascii():
        letters = _FILLER.sub(b"", _JSON_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), body))
    try:
        return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except binascii.Error:
        raise _damaged(name, "PEM block") from None


def _first_element(der: bytes, name: str) -> bytes:
    """The DER element at the start, by its own length."""
    if len(der) < 2:
        raise _cut_short(name)
    if der[0] != 0x30:
        raise _damaged(name, "block")
    header, length = 2, der[1]
    if length & 0x80:
        header += length & 0x7F
        length = int.from_bytes(der[2:header])
    if header + length > len(der):
        raise _cut_short(name)
    return der[: header + length]


def _load_certificate(der: bytes) -> x509.Certificate:
    certificate = x509.load_der_x509_certificate(der)
    # These are parsed on first use. Fail here, not in the middle of a decision.
    _ = certificate.extensions, certificate.subject, certificate.issuer, certificate.not_valid_after_utc
    return certificate


def _load_pkcs7(der: bytes, name: str) -> list[x509.Certificate]:
    from cryptography.hazmat.primitives.serialization import pkcs7  # Rare, and it imports `email`.

    try:
        listed = pkcs7.load_der_pkcs7_certificates(der)
        return [_load_certificate(each.public_bytes(serialization.Encoding.DER)) for each in listed]
    except UNPARSABLE:
        raise _damaged(name, "PKCS#7 bundle") from None


def _add_key(der: bytes, name: str, found: Contents) -> None:
    if len(found.keys) == MAX_KEYS:
        raise CertificateError(Reason.TOO_LARGE, f"{name} holds over {MAX_KEYS} keys; keep only the leaf's")
    try:
        # OpenSSL's check of an RSA key tests its primes, which takes 100 times longer than all the rest
        # of a rotation. `keys.works_with` checks the key's arithmetic and a signature instead.
        key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    except TypeError:
        raise _encrypted(name) from None
    except UnsupportedAlgorithm:
        key = None
    except UNPARSABLE:
        raise _damaged(name, "key or certificate") from None
    found.keys.append(supported(key, name))


def _explain(text: bytes, name: str) -> CertificateError:
    """Why a value with no PEM block in it is not usable."""
    if b"-----B" in text:
        return _cut_short(name)
    with suppress(binascii.Error):
        decoded = binascii.a2b_base64(_FILLER.sub(b"", text).strip(b"\"'") + b"==")
        if b"-----BEGIN" in _to_ascii(decoded) or decoded.startswith((b"\x30\x81", b"\x30\x82", b"LS0t")):
            return CertificateError(
                Reason.DOUBLE_BASE64,
                f"{name} is base64-encoded twice; encode it once under `data`, or not at all in `stringData`",
            )
    return CertificateError(Reason.MALFORMED, f"{name} is neither PEM nor DER; store the file's contents")


def _cut_short(name: str) -> CertificateError:
    return CertificateError(Reason.TRUNCATED, f"{name} is cut short; copy it again, from BEGIN to END")


def _damaged(name: str, what: str) -> CertificateError:
    return CertificateError(Reason.MALFORMED, f"{name} holds a damaged {what}; copy it again from its source")


def _encrypted(name: str) -> CertificateError:
    return CertificateError(Reason.ENCRYPTED, f"{name} is encrypted; remove the password with `openssl pkey`")

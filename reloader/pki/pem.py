"""The one reader of certificates and keys, in whatever form a tool or an editor saved them."""

import binascii
import codecs
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from reloader.errors import CertificateError, Reason
from reloader.pki.go.certificate import UTF8_STRING, AnyCertificate, Parsed, attributes, parse
from reloader.pki.go.der import Malformed
from reloader.pki.go.pool import certificates_in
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

# Go takes a serial number of 0, as old kubeadm CAs have, and names of any length. `catch_warnings` would
# be narrower in time, but it is not safe with threads.
warnings.filterwarnings("ignore", "Parsed a serial number|Attribute's length", module=r"reloader\.pki\.")

_MARKER = re.compile(rb"-----(BEGIN|END)\s([A-Z0-9\s]{1,64})-----")
_COMMENT = re.compile(rb"^[ \t]*#[^\r\n]*", re.MULTILINE)
_JSON_ESCAPE = re.compile(rb"\\u00([0-7][0-9a-fA-F])")
# White space, also as JSON escapes it, no-break spaces, and YAML's line continuations.
_FILLER = re.compile(rb"\\[nrt]|[\s\\]|\xc2?\xa0")
_CERTIFICATE_LABELS = {b"CERTIFICATE", b"X509 CERTIFICATE", b"TRUSTED CERTIFICATE"}
#: What only cryptography minds in an extension: `CA:FALSE` with a path length, or spelled out.
_HARMLESS = ("path_length must be None", "EncodedDefault")
_PKCS12_VERSION = b"\x02\x01\x03\x30"


@dataclass
class Contents:
    certificates: list[Parsed] = field(default_factory=list)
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


def read_cas(data: bytes, name: str) -> tuple[Parsed, ...]:
    """The certificates in a CA file, whatever is inside them: at least one. A key among them is dropped."""
    certificates = read(data, name, keys=False).certificates
    if not certificates:
        raise absent(data, name, "certificate")
    return tuple(certificates)


def read_certificates(data: bytes, name: str) -> list[x509.Certificate]:
    """The same, for a caller that needs cryptography to read each."""
    return [load(each, name) for each in read_cas(data, name)]


def load(certificate: Parsed, name: str) -> x509.Certificate:
    """As cryptography's object. Use the `extensions` of `Parsed`: these raise for some that Go takes."""
    try:
        loaded = x509.load_der_x509_certificate(certificate.der)
        _ = loaded.subject, loaded.issuer  # Parsed on first use. Fail here, not in the middle of a decision.
        _check_extensions(loaded)
    except UNPARSABLE as error:
        raise _not_standard(certificate, name, error) from None
    return loaded


def _check_extensions(certificate: x509.Certificate) -> None:
    """OpenSSL will not serve a certificate with a malformed extension, even one that Go passes over."""
    try:
        _ = certificate.extensions
    except x509.UnsupportedGeneralNameType:
        pass
    except ValueError as error:
        if not any(words in str(error) for words in _HARMLESS):
            raise


def read_ca_bundle(data: bytes) -> list[x509.Certificate]:
    """Those of a caBundle's CAs that cryptography can read. `paths.cas_in` gives them all."""
    certificates = []
    for each in certificates_in(data):
        with suppress(CertificateError):
            certificates.append(load(each, "caBundle"))
    return certificates


def write_certificates(certificates: Iterable[AnyCertificate]) -> bytes:
    lines = []
    for each in certificates:
        der = parse(each).der
        body = (binascii.b2a_base64(der[at : at + 48]) for at in range(0, len(der), 48))
        lines += [b"-----BEGIN CERTIFICATE-----\n", *body, b"-----END CERTIFICATE-----\n"]
    return b"".join(lines)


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
            found.certificates.append(parse(der))
        except Malformed:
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
            found.certificates.append(parse(der))
        except Malformed:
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


def _load_pkcs7(der: bytes, name: str) -> list[Parsed]:
    from cryptography.hazmat.primitives.serialization import pkcs7  # Rare, and it imports `email`.

    try:
        listed = pkcs7.load_der_pkcs7_certificates(der)
        return [parse(each) for each in listed]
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


def _not_standard(certificate: Parsed, name: str, error: Exception) -> CertificateError:
    """Name what cryptography objects to in a certificate that is whole."""
    if certificate.fault:
        fault, remedy = f"{certificate.fault}, which Go cannot parse", "without that"
    elif "EncodedDefault" in str(error):
        fault, remedy = "a default spelled out, such as `critical FALSE`", "with a tool that writes DER"
    elif any(
        tag != UTF8_STRING and (not text.isascii() or "&" in text or "*" in text)
        for _, tag, text in attributes(certificate.subject) + attributes(certificate.issuer)
    ):
        fault = "a name that its type of string cannot hold, such as `&` or `*` in a PrintableString"
        remedy = "with UTF8String names, its CA's too (`string_mask = utf8only`)"
    else:
        fault, remedy = "a version, date or extension that RFC 5280 rules out", "with a current tool"
    return CertificateError(
        Reason.MALFORMED, f"the certificate {certificate} in {name} has {fault}; issue it again {remedy}"
    )


def _cut_short(name: str) -> CertificateError:
    return CertificateError(Reason.TRUNCATED, f"{name} is cut short; copy it again, from BEGIN to END")


def _damaged(name: str, what: str) -> CertificateError:
    return CertificateError(Reason.MALFORMED, f"{name} holds a damaged {what}; copy it again from its source")


def _encrypted(name: str) -> CertificateError:
    return CertificateError(Reason.ENCRYPTED, f"{name} is encrypted; remove the password with `openssl pkey`")

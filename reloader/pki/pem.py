"""The one reader of certificates and keys, in whatever form a tool or an editor saved them."""

import binascii
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from reloader.errors import CertificateError, Reason
from reloader.pki.certificate import Certificate, parse
from reloader.pki.go.der import SEQUENCE, CutShort, Malformed, Reader
from reloader.pki.keys import PrivateKey, supported
from reloader.pki.loading import UNPARSABLE

MAX_BYTES = 1024 * 1024  # What fits in a Secret.
MAX_KEYS = 16

_MARKER = re.compile(r"-----(BEGIN|END)\s([A-Z0-9\s]{1,64})-----")
_COMMENT = re.compile(r"^[ \t\ufeff]*#[^\r\n]*", re.MULTILINE)
_JSON_ESCAPE = re.compile(r"\\u00([0-7][0-9a-fA-F])")
# White space, also as JSON escapes it, and YAML's line continuations.
_FILLER = re.compile(r"\\[nrt]|[\s\\]")
_CERTIFICATE_LABELS = {"CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE"}
_PKCS12_VERSION = b"\x02\x01\x03\x30"


@dataclass
class PemObjects:
    certificates: list[Certificate] = field(default_factory=list)
    keys: list[PrivateKey] = field(default_factory=list, repr=False)


def read(data: bytes, name: str, *, keys: bool = True) -> PemObjects:
    """Read every certificate and private key in a value, without duplicates. Errors call it `name`."""
    if len(data) > MAX_BYTES:
        raise CertificateError(Reason.TOO_LARGE, f"{name} is larger than 1 MiB", "keep only the PEM blocks")
    text, found = _text(data), PemObjects()
    # Or else the blocks in one of the two would pass for text, as after PowerShell's `>>`.
    if b"-\0B\0E\0G\0I\0N" in data and b"-BEGIN" in data:
        raise CertificateError(
            Reason.MALFORMED, f"{name} mixes UTF-16 with another encoding", "save all of it as UTF-8"
        )
    if _MARKER.search(text):
        for label, body in dict.fromkeys(_blocks(_COMMENT.sub("", text) if "#" in text else text, name)):
            if keys or not label.endswith("PRIVATE KEY"):
                _read_block(label, body, name, found)
    elif data[:1] == b"\x30" and not data.isascii():
        _read_der(data, name, found)
    elif text.strip():
        raise _explain(text, name)
    found.certificates = list(dict.fromkeys(found.certificates))
    return found


def read_cas(data: bytes, name: str) -> tuple[Certificate, ...]:
    """Read the certificates in a CA file, which must have one. A key among them is dropped."""
    certificates = read(data, name, keys=False).certificates
    if not certificates:
        raise absent(data, name, "certificate")
    return tuple(certificates)


def write_certificates(certificates: Iterable[Certificate]) -> bytes:
    return b"".join(each.pem for each in certificates)


def write_key(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def absent(data: bytes | None, name: str, what: str) -> CertificateError:
    """Make the error for a value that should hold a `what` and does not."""
    remedy = f"put the {what} there, as PEM"
    if data is None:
        return CertificateError(Reason.MISSING, f"{name} is missing", remedy)
    if not _text(data).strip():
        return CertificateError(Reason.EMPTY, f"{name} is empty", remedy)
    return CertificateError(Reason.MISSING, f"{name} holds no {what}", remedy)


def _text(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell writes. Other bytes can only stand between the blocks."""
    return data.decode(json.detect_encoding(data), errors="ignore")


def _blocks(text: str, name: str) -> Iterator[tuple[str, str]]:
    markers = _MARKER.finditer(text)
    position = 0
    for begin in markers:
        end = next(markers, None)
        label = begin[2].split()
        if begin[1] != "BEGIN" or end is None or end[1] != "END" or end[2].split() != label:
            raise _cut_short(name)
        position = end.end()
        yield " ".join(label), text[begin.end() : end.start()]
    if "-----B" in text[position:]:
        raise _cut_short(name)


def _read_block(label: str, body: str, name: str, found: PemObjects) -> None:
    """As in Go, a key's label need not tell its form: cryptography finds that out."""
    if label in _CERTIFICATE_LABELS:
        try:
            found.certificates.append(parse(_decode(body, name)))
        except Malformed:
            raise _damaged(name, "certificate") from None
    elif label == "PKCS7":
        if not (listed := _load_pkcs7(_decode(body, name))):
            raise _damaged(name, "PKCS#7 bundle")
        found.certificates += listed
    elif label.startswith("OPENSSH"):
        raise CertificateError(Reason.UNSUPPORTED_KEY, f"{name} is an SSH key", "use the TLS key")
    elif label.endswith("PRIVATE KEY"):
        if label.startswith("ENCRYPTED") or "Proc-Type:" in body:
            raise _encrypted(name)
        _add_key(_decode(body, name), name, found)


def _read_der(data: bytes, name: str, found: PemObjects) -> None:
    if _PKCS12_VERSION in data[2:10]:
        raise CertificateError(
            Reason.MALFORMED, f"{name} is a PKCS#12 archive", "unpack it with `openssl pkcs12 -nodes`"
        )
    while data.strip():
        der = _first_element(data, name)
        data = data[len(der) :]
        try:
            found.certificates.append(parse(der))
        except Malformed:
            if listed := _load_pkcs7(der):
                found.certificates += listed
            else:
                _add_key(der, name, found)


def _decode(body: str, name: str) -> bytes:
    """Decode a block's first element. OpenSSL's TRUSTED CERTIFICATE has trust settings after it."""
    letters = "".join(body.split())
    if "\\" in body:
        letters = _FILLER.sub("", _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), body))
    try:
        der = binascii.a2b_base64(letters + "=" * (-len(letters) % 4), strict_mode=True)
    except ValueError:
        raise _damaged(name, "PEM block") from None
    return _first_element(der, name)


def _first_element(der: bytes, name: str) -> bytes:
    try:
        return Reader(der).element(SEQUENCE)
    except CutShort:
        raise _cut_short(name) from None
    except Malformed:
        raise _damaged(name, "block") from None


def _load_pkcs7(der: bytes) -> list[Certificate]:
    """Return the certificates in a PKCS#7 bundle, or none if it is something else."""
    from cryptography.hazmat.primitives.serialization import pkcs7  # Rare, and it imports `email`.

    try:
        listed = pkcs7.load_der_pkcs7_certificates(der)
        return [parse(each.public_bytes(serialization.Encoding.DER)) for each in listed]
    except UNPARSABLE:
        return []


def _add_key(der: bytes, name: str, found: PemObjects) -> None:
    if len(found.keys) == MAX_KEYS:
        raise CertificateError(Reason.TOO_LARGE, f"{name} holds over {MAX_KEYS} keys", "keep only the leaf's")
    try:
        # OpenSSL's check of an RSA key tests its primes, which takes 100 times longer than all the rest
        # of a rotation. `keys.is_intact` checks the key's arithmetic instead.
        key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    except TypeError:
        raise _encrypted(name) from None
    except UnsupportedAlgorithm:
        key = None
    except UNPARSABLE:
        raise _damaged(name, "key or certificate") from None
    found.keys.append(supported(key, name))


def _explain(text: str, name: str) -> CertificateError:
    """Say why a value with no PEM block in it is not usable."""
    if "-----B" in text:
        return _cut_short(name)
    with suppress(ValueError):
        decoded = binascii.a2b_base64(_FILLER.sub("", text).strip("\"'") + "==")
        if "-----BEGIN" in _text(decoded) or decoded.startswith((b"\x30\x81", b"\x30\x82", b"LS0t")):
            return CertificateError(
                Reason.DOUBLE_BASE64,
                f"{name} is base64-encoded twice",
                "encode it once under `data`, or not at all in `stringData`",
            )
    return CertificateError(Reason.MALFORMED, f"{name} is neither PEM nor DER", "store the file's contents")


def _cut_short(name: str) -> CertificateError:
    return CertificateError(Reason.TRUNCATED, f"{name} is cut short", "copy it again, from BEGIN to END")


def _damaged(name: str, what: str) -> CertificateError:
    return CertificateError(
        Reason.MALFORMED, f"{name} holds a damaged {what}", "copy it again from its source"
    )


def _encrypted(name: str) -> CertificateError:
    return CertificateError(
        Reason.ENCRYPTED, f"{name} is encrypted", "remove the password with `openssl pkey`"
    )

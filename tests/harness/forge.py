"""Certificates written byte by byte, for the forms that cryptography's builder will not make."""

import base64
import ipaddress
import itertools
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa

from reloader.pki.certificate import parse
from tests.harness.certs import HOUR, Cert, new_key

NULL, TRUE, FALSE = b"\x05\x00", b"\x01\x01\xff", b"\x01\x01\x00"
UTF8, PRINTABLE, T61, UNIVERSAL, BMP = 0x0C, 0x13, 0x14, 0x1C, 0x1E
SERVER_AUTH, CLIENT_AUTH, ANY_USAGE = "1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2", "2.5.29.37.0"
_ECDSA = {"sha1": "1", "sha224": "3.1", "sha256": "3.2", "sha384": "3.3", "sha512": "3.4"}
_RSA = {"md5": 4, "sha1": 5, "sha256": 11, "sha384": 12, "sha512": 13, "sha224": 14}
_DIGESTS = {"sha256": 1, "sha384": 2, "sha512": 3}
_serials = itertools.count(1)


def tlv(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8 or 1)
    return bytes([tag]) + (bytes([0x80 | len(size)]) if len(body) > 127 else b"") + size + body


def sequence(*parts):
    return tlv(0x30, *parts)


def integer(value, tag=0x02):
    return tlv(tag, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def oid(dotted):
    first, second, *rest = map(int, dotted.split("."))
    body = b""
    for arc in (40 * first + second, *rest):
        shifts = range((arc.bit_length() - 1) // 7 * 7 if arc else 0, -1, -7)
        body += bytes(arc >> shift & 0x7F | (0x80 if shift else 0) for shift in shifts)
    return tlv(0x06, body)


def name(text, tag=UTF8, kind="2.5.4.3"):
    value = text if isinstance(text, bytes) else text.encode()
    return sequence(tlv(0x31, sequence(oid(kind), tlv(tag, value))))


def extension(dotted, value, critical=b""):
    """`critical` is TRUE, or FALSE to spell out what DER leaves unsaid."""
    return sequence(oid(dotted), critical, tlv(0x04, value))


def dns(text):
    return tlv(0x82, text.encode())


def email(text):
    return tlv(0x81, text.encode())


def uri(text):
    return tlv(0x86, text.encode())


def ip(*addresses):
    """An address, or for a constraint an address and a mask."""
    return tlv(0x87, *(ipaddress.ip_address(each).packed for each in addresses))


def alternative_names(*names, critical=b""):
    return extension("2.5.29.17", sequence(*names), critical)


def basic_constraints(*fields, critical=TRUE):
    return extension("2.5.29.19", sequence(*fields), critical)


def key_usage(bits):
    return extension("2.5.29.15", tlv(0x03, bytes([0, bits])), TRUE)


def usages(*purposes):
    return extension("2.5.29.37", sequence(*map(oid, purposes)))


def name_constraints(permit=(), exclude=(), critical=TRUE):
    subtrees = (tlv(tag, *map(sequence, names)) for tag, names in ((0xA0, permit), (0xA1, exclude)) if names)
    return extension("2.5.29.30", sequence(*subtrees), critical)


def policies(*dotted):
    return extension("2.5.29.32", sequence(*(sequence(oid(each)) for each in dotted)))


def key_id(value, critical=b""):
    return extension("2.5.29.14", tlv(0x04, value), critical)


def authority_key_id(value, critical=b""):
    return extension("2.5.29.35", sequence(tlv(0x80, value)), critical)


def public_key_info(algorithm, key_bytes):
    return sequence(algorithm, tlv(0x03, b"\0", key_bytes))


def p256_info(key, *, explicit=False, form=forms.PublicFormat.UncompressedPoint):
    """`explicit` gives the curve's numbers in place of its name, as `-param_enc explicit` does."""
    curve = oid("1.2.840.10045.3.1.7")
    if explicit:
        prime = 2**256 - 2**224 + 2**192 + 2**96 - 1
        b = bytes.fromhex("5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b")
        base = ec.derive_private_key(1, ec.SECP256R1()).public_key().public_bytes(forms.Encoding.X962, form)
        curve = sequence(
            integer(1),
            sequence(oid("1.2.840.10045.1.1"), integer(prime)),
            sequence(tlv(0x04, (prime - 3).to_bytes(32)), tlv(0x04, b)),
            tlv(0x04, base),
            integer(0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551),
            integer(1),
        )
    point = key.public_key().public_bytes(forms.Encoding.X962, form)
    return public_key_info(sequence(oid("1.2.840.10045.2.1"), curve), point)


def block(der, label="CERTIFICATE"):
    text = base64.b64encode(der).decode()
    lines = (text[at : at + 64] for at in range(0, len(text), 64))
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"]).encode()


@dataclass(frozen=True)
class Forged:
    der: bytes
    subject: bytes
    key: object

    @property
    def parsed(self):
        """As the product's own type."""
        return parse(self.der)

    @property
    def pem(self):
        return block(self.der)

    @property
    def key_pem(self):
        return Cert(None, self.key).key_pem

    @property
    def files(self):
        return {"tls.crt": self.pem, "tls.key": self.key_pem}

    def leaf(self, *extensions, names=None, subject="leaf", **options):
        """A leaf for 127.0.0.1, unless `names` are given."""
        names = [ip("127.0.0.1")] if names is None else names
        listed = [alternative_names(*names)] if names else []
        return forge(subject, *listed, *extensions, issuer=self, **options)

    def ca(self, *extensions, subject="intermediate", **options):
        return root(*extensions, subject=subject, issuer=self, **options)


def root(*extensions, subject="root", path_length=None, critical=TRUE, **options):
    limit = b"" if path_length is None else integer(path_length)
    return forge(subject, basic_constraints(TRUE, limit, critical=critical), *extensions, **options)


def forge(
    subject,
    *extensions,
    issuer=None,
    key="ec",
    key_info=None,
    serial=None,
    version=3,
    start=-24 * HOUR,
    end=24 * HOUR,
    digest="sha256",
    salt=None,
    parameters=b"",
):
    """`start` and `end` are offsets from now, or DER. A `salt` length makes the signature RSA-PSS.

    `parameters` are added to the signature algorithm.
    """
    key = new_key(key) if isinstance(key, str) else key
    subject = name(subject) if isinstance(subject, str) else subject
    algorithm, sign = _signer(issuer.key if issuer else key, getattr(hashes, digest.upper())(), salt)
    algorithm = sequence(algorithm[2:], parameters) if parameters else algorithm
    signed = sequence(
        tlv(0xA0, integer(version - 1)) if version > 1 else b"",
        integer(next(_serials) if serial is None else serial),
        algorithm,
        issuer.subject if issuer else subject,
        sequence(_time(start), _time(end)),
        subject,
        key_info
        or key.public_key().public_bytes(forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo),
        tlv(0xA3, sequence(*extensions)) if extensions else b"",
    )
    return Forged(sequence(signed, algorithm, tlv(0x03, b"\0", sign(signed))), subject, key)


def _time(offset):
    if isinstance(offset, bytes):
        return offset
    return tlv(0x17, f"{datetime.now(UTC) + offset:%y%m%d%H%M%S}Z".encode())


def _signer(key, digest, salt):
    if isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey):
        return sequence(
            oid("1.3.101.113" if isinstance(key, ed448.Ed448PrivateKey) else "1.3.101.112")
        ), key.sign
    if not isinstance(key, rsa.RSAPrivateKey):
        algorithm = sequence(oid(f"1.2.840.10045.4.{_ECDSA[digest.name]}"))
        return algorithm, lambda data: key.sign(data, ec.ECDSA(digest))
    if salt is None:
        algorithm = sequence(oid(f"1.2.840.113549.1.1.{_RSA[digest.name]}"), NULL)
        return algorithm, lambda data: key.sign(data, padding.PKCS1v15(), digest)
    named = sequence(oid(f"2.16.840.1.101.3.4.2.{_DIGESTS[digest.name]}"), NULL)
    mask = sequence(oid("1.2.840.113549.1.1.8"), named)
    parameters = sequence(tlv(0xA0, named), tlv(0xA1, mask), tlv(0xA2, integer(salt)))
    algorithm = sequence(oid("1.2.840.113549.1.1.10"), parameters)
    return algorithm, lambda data: key.sign(data, padding.PSS(padding.MGF1(digest), salt), digest)

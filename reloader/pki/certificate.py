"""The one certificate type. It is parsed by the rules of parser.go in Go's crypto/x509."""

import binascii
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache

from cryptography import x509

from reloader.errors import CertificateError, Reason
from reloader.pki.go import der, names
from reloader.pki.go.der import FIELD, NESTED, Malformed, Reader
from reloader.pki.go.extensions import Extensions, read_extensions
from reloader.pki.go.signatures import PublicKeyInfo, is_signature_of, read_public_key

#: The extended key usages that we issue and verify.
SERVER_AUTH, CLIENT_AUTH = "1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2"

_ANY_PURPOSE = "2.5.29.37.0"
_COMMON_NAME, _ORGANIZATION = "2.5.4.3", "2.5.4.10"
UTF8_STRING = 0x0C
#: The types of string that Go takes in a name: each one's codec, and the characters that it may not hold.
_STRINGS = {
    UTF8_STRING: ("utf-8", None),
    0x12: ("ascii", re.compile(r"[^0-9 ]")),  # NumericString
    0x13: ("ascii", re.compile(r"[^A-Za-z0-9 '()+,./:=?*&-]")),  # PrintableString
    0x14: ("latin-1", None),  # T61String
    0x16: ("ascii", None),  # IA5String
    0x1E: ("utf-16-be", re.compile(r"[\ufdd0-\ufdef\ufffe-\U0010ffff]")),  # BMPString
}


@dataclass(frozen=True)
class Certificate:
    """An X.509 certificate, which may still have a `defect`. Two are equal if their bytes are.

    Its names, key and extensions are parsed only on demand, so a CA file's certificates pass through
    whatever they hold.
    """

    der: bytes = field(repr=False)
    version: int = field(compare=False)
    serial: int = field(compare=False)
    #: Names are DER, since Go compares them byte for byte.
    issuer: bytes = field(compare=False)
    subject: bytes = field(compare=False)
    not_before: datetime = field(compare=False)
    not_after: datetime = field(compare=False)
    key_info: bytes = field(compare=False, repr=False)
    #: What follows the key: unique identifiers and extensions.
    optional_fields: bytes = field(compare=False, repr=False)
    signed: bytes = field(compare=False, repr=False)
    algorithm: bytes = field(compare=False, repr=False)
    signature: bytes = field(compare=False, repr=False)

    @cached_property
    def extensions(self) -> Extensions:
        fields = Reader(self.optional_fields)
        try:
            for unique_id in (FIELD + 1, FIELD + 2):
                if self.version > 1 and fields.has(unique_id):
                    fields.read()
            if self.version == 3 and fields.has(NESTED + 3):
                return read_extensions(fields.enter(NESTED + 3).enter())
        except Malformed as error:
            return Extensions(defect=str(error))
        return Extensions()

    @cached_property
    def key(self) -> PublicKeyInfo:
        return read_public_key(self.key_info)

    @cached_property
    def defect(self) -> str | None:
        """Say what stops Go from parsing it, such as "a negative serial number"."""
        if not 1 <= self.version <= 3:
            return "an unknown version"
        if self.serial < 0:
            return "a negative serial number"
        try:
            Reader(self.algorithm).algorithm()
            attributes(self.issuer)
            attributes(self.subject)
        except Malformed as error:
            return str(error)
        return self.key.defect or self.extensions.defect

    @cached_property
    def as_x509(self) -> x509.Certificate:
        """Hand it to cryptography. That is safe for a pair's chain, which has passed `check_loadable`."""
        return x509.load_der_x509_certificate(self.der)

    @property
    def pem(self) -> bytes:
        body = (binascii.b2a_base64(self.der[at : at + 48]) for at in range(0, len(self.der), 48))
        return b"".join([b"-----BEGIN CERTIFICATE-----\n", *body, b"-----END CERTIFICATE-----\n"])

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.der).digest().hex(":")

    @property
    def common_name(self) -> str:
        return next(iter(self._in_subject(_COMMON_NAME)), "")

    @property
    def organizations(self) -> list[str]:
        return self._in_subject(_ORGANIZATION)

    def _in_subject(self, wanted: str) -> list[str]:
        try:
            return [text for kind, _, text in attributes(self.subject) if kind == wanted]
        except Malformed:
            return []

    @property
    def dns_names(self) -> list[str]:
        return [name.text for name in self.extensions.names if name.kind == names.DNS]

    @property
    def hosts(self) -> list[str]:
        """List its DNS names, and then its IP addresses."""
        return self.dns_names + [name.text for name in self.extensions.names if name.kind == names.IP]

    @property
    def is_ca(self) -> bool:
        return self.extensions.is_ca

    @property
    def is_self_issued(self) -> bool:
        return self.subject == self.issuer

    def in_date(self, now: datetime) -> bool:
        return self.not_before <= now <= self.not_after

    def allows(self, purpose: str) -> bool:
        """Whether its extended key usage, if it has one, includes `purpose`."""
        listed = self.extensions.purposes
        return not listed or purpose in listed or _ANY_PURPOSE in listed

    def covers(self, host: str) -> bool:
        """Match a host as Go does: by subject alternative name only, with a wildcard for one whole label."""
        return names.covers(self.extensions.names, host)

    def is_issued_by(self, issuer: "Certificate") -> bool:
        """Whether the names link up and the signature is the issuer's, even if Go refuses its kind."""
        return self.issuer == issuer.subject and is_signature_of(
            issuer.key.key, self.algorithm, self.signature, self.signed
        )

    def is_ca_besides(self, hosts: Iterable[str]) -> bool:
        """Whether it is a CA, and not a server's self-signed certificate for one of `hosts`.

        `openssl req -x509` marks those as CAs too.
        """
        return self.is_ca and not (any(map(self.covers, hosts)) and self.is_issued_by(self))

    def __str__(self) -> str:
        return repr(self.common_name[:64]) if self.common_name else "with no common name"


@lru_cache(maxsize=32)  # One CA is often in hundreds of caBundles.
def parse(data: bytes) -> Certificate:
    """Parse DER. Raise Malformed for what is no certificate at all; lesser faults become its `defect`."""
    whole = Reader(data)
    outer = whole.enter()
    signed, algorithm = outer.element(der.SEQUENCE), outer.element(der.SEQUENCE)
    fields = Reader(signed).enter()
    wrapper = fields.enter(NESTED) if fields.has(NESTED) else None
    version, serial = 1 if wrapper is None else wrapper.int64() + 1, fields.integer()
    if fields.element() != algorithm:
        raise Malformed("two signature algorithms that differ")
    if whole or wrapper:
        raise Malformed("bytes after its version or its end")
    issuer, validity = fields.element(der.SEQUENCE), fields.enter()
    return Certificate(
        der=data,
        version=version,
        serial=serial,
        issuer=issuer,
        not_before=validity.time(),
        not_after=validity.time(),
        subject=fields.element(der.SEQUENCE),
        key_info=fields.element(der.SEQUENCE),
        optional_fields=fields.rest(),
        signed=signed,
        algorithm=algorithm,
        signature=outer.aligned_bits(),
    )


def parse_chain(sent: Iterable[bytes]) -> tuple[Certificate, ...]:
    """Parse what a peer sent in a handshake. Raises CertificateError."""
    try:
        return tuple(map(parse, sent))
    except Malformed as error:
        cause = f"a certificate in the chain has {error}, which Go cannot parse"
        raise CertificateError(Reason.UNTRUSTED, cause, "issue it again") from None


def attributes(name: bytes) -> tuple[tuple[str, int, str], ...]:
    """Return the type, string type and text of each attribute of a name."""
    found = []
    for relative_name in Reader(name).enter().each(der.SET):
        for attribute in relative_name.each():
            kind, (tag, value) = attribute.oid(), attribute.tagged()
            found.append((kind, tag, _text(tag, value)))
    return tuple(found)


def _text(tag: int, value: bytes) -> str:
    if tag not in _STRINGS:
        raise Malformed("a name in a rare type of string, such as UniversalString")
    codec, forbidden = _STRINGS[tag]
    try:
        text = value.decode(codec)
    except UnicodeDecodeError:
        text = None
    if text is None or (forbidden and forbidden.search(text)):
        raise Malformed("a name with a character that its type of string does not allow")
    return text

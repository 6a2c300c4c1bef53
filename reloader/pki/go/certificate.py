"""Parse a certificate, and say whether Go would: crypto/x509's parser.go."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.pki.go import der
from reloader.pki.go.der import FIELD, NESTED, Malformed, Reader
from reloader.pki.go.extensions import Extensions, read_extensions
from reloader.pki.go.signatures import PublicKeyInfo, is_signature_of, read_public_key

_COMMON_NAME = "2.5.4.3"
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
class Parsed:
    """Anything with the outline of a certificate. Equal when the bytes are.

    The inside of its names, key and extensions is read only on demand, so a CA file's blocks pass through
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
        """What stops Go from parsing it, such as "a negative serial number"."""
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

    @property
    def is_self_issued(self) -> bool:
        return self.subject == self.issuer

    @property
    def common_name(self) -> str:
        try:
            return next((text for kind, _, text in attributes(self.subject) if kind == _COMMON_NAME), "")
        except Malformed:
            return ""

    def is_issued_by(self, issuer: "Parsed") -> bool:
        """Whether the names link up and the signature is the issuer's, even if Go refuses its kind."""
        return self.issuer == issuer.subject and is_signature_of(
            issuer.key.key, self.algorithm, self.signature, self.signed
        )

    def __str__(self) -> str:
        return repr(self.common_name[:64]) if self.common_name else "with no common name"


#: A certificate in any of the forms that callers hold one in.
AnyCertificate = Parsed | x509.Certificate | bytes


def parse(certificate: AnyCertificate) -> Parsed:
    """Raises Malformed for bytes that are no certificate at all. For all else, see `Parsed.defect`."""
    if isinstance(certificate, Parsed):
        return certificate
    return _parse(certificate if isinstance(certificate, bytes) else certificate.public_bytes(Encoding.DER))


@lru_cache(maxsize=32)  # Callers that hold cryptography's object or DER come here for each question.
def _parse(data: bytes) -> Parsed:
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
    return Parsed(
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


def attributes(name: bytes) -> tuple[tuple[str, int, str], ...]:
    """The type, string type and text of each attribute of a name."""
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

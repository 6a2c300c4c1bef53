"""Help OpenSSL choose among CAs that share a subject.

Go tries each of them. OpenSSL tries only the first whose key identifier does not contradict the certificate's
authority key identifier, so a CA that has none hides all that follow it.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

from reloader.pki.certificate import Certificate, parse
from reloader.pki.go import der
from reloader.pki.go.der import NESTED, Reader

_KEY_ID = bytes.fromhex("0603551d0e")  # The OID 2.5.29.14.


def for_openssl(cas: Sequence[Certificate]) -> list[Certificate]:
    """Return the same CAs, in the form and order in which OpenSSL finds the most issuers.

    A CA that shares its subject and has no key identifier comes twice. First comes a copy that has one, for
    certificates that name no key. The CA itself comes last, for those that name a key that no CA claims.
    """
    subjects = Counter(ca.subject for ca in cas)
    hiding = [ca for ca in cas if subjects[ca.subject] > 1 and not (ca.defect or ca.extensions.key_id)]
    return [*map(_with_key_id, hiding), *sorted(cas, key=hiding.__contains__)]


def _with_key_id(ca: Certificate) -> Certificate:
    """Copy a CA, with a key identifier. That voids its signature, but nobody checks a trust anchor's."""
    optional, key = Reader(ca.optional_fields), Reader(ca.key_info).enter()
    extensions = optional.enter(NESTED + 3).enter().rest() if optional.has(NESTED + 3) else b""
    if optional:  # The obsolete unique identifiers come before the extensions, which must not be lost.
        return ca
    key.element()
    key_id = hashlib.sha1(key.bits()[0], usedforsecurity=False).digest()  # RFC 5280, 4.2.1.2.
    extensions += _element(
        der.SEQUENCE, _KEY_ID + _element(der.OCTET_STRING, _element(der.OCTET_STRING, key_id))
    )
    fields = Reader(ca.signed).enter().rest().removesuffix(ca.optional_fields)
    signed = _element(der.SEQUENCE, fields + _element(NESTED + 3, _element(der.SEQUENCE, extensions)))
    return parse(_element(der.SEQUENCE, signed + Reader(ca.der).enter().rest().removeprefix(ca.signed)))


def _element(tag: int, body: bytes) -> bytes:
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8)
    return bytes([tag]) + (bytes([0x80 | len(size)]) if len(body) > 127 else b"") + size + body

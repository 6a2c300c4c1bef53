"""Find the certificates in a caBundle as `AppendCertsFromPEM` does. Unlike pem.py, it forgives nothing."""

import binascii
import re
from contextlib import suppress

from reloader.pki.certificate import Certificate, parse
from reloader.pki.go.der import Malformed

# All that Go's encoding/pem and CertPool take: each marker alone on its line, no headers, and full padding.
_BLOCK = re.compile(
    rb"^-----BEGIN CERTIFICATE-----[ \t]*\r?\n([A-Za-z0-9+/ \t\r\n]*(?:=[ \t\r\n]*){0,2})"
    rb"^-----END CERTIFICATE-----[ \t]*(?:\r?\n|\Z)",
    re.MULTILINE,
)


def certificates_in(ca_bundle: bytes) -> tuple[Certificate, ...]:
    """Return each certificate whose block Go reads, even if it has a `defect`."""
    found = []
    for body in _BLOCK.findall(ca_bundle):
        if len(letters := b"".join(body.split())) % 4 == 0:
            with suppress(Malformed):
                found.append(parse(binascii.a2b_base64(letters)))
    return tuple(found)


def cas_in(ca_bundle: bytes) -> tuple[Certificate, ...]:
    """Return the CAs that the API server takes from a caBundle. It skips the rest without a word."""
    return tuple(dict.fromkeys(ca for ca in certificates_in(ca_bundle) if not ca.defect))


def skipped_in(ca_bundle: bytes) -> str | None:
    """Say what the API server skips in a caBundle, for a user who can see that their CA is in it."""
    found = certificates_in(ca_bundle)
    if faulty := next((ca for ca in found if ca.defect), None):
        return f"the CA {faulty} has {faulty.defect}, which Go cannot parse"
    if ca_bundle.count(b"-----BEGIN") > len(found) or (ca_bundle and not found):
        return "Go skips what is not a plain CERTIFICATE block, with BEGIN and END each alone on a line"
    return None

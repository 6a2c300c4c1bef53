"""Find the certificates in a caBundle as `AppendCertsFromPEM` does. Unlike pem.py, it forgives nothing."""

import binascii
import re
from contextlib import suppress

from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.go.der import Malformed

# All that Go's encoding/pem and CertPool take: each marker alone on its line, no headers, and full padding.
_BLOCK = re.compile(
    rb"^-----BEGIN CERTIFICATE-----[ \t]*\r?\n([A-Za-z0-9+/ \t\r\n]*(?:=[ \t\r\n]*){0,2})"
    rb"^-----END CERTIFICATE-----[ \t]*(?:\r?\n|\Z)",
    re.MULTILINE,
)


def certificates_in(ca_bundle: bytes) -> tuple[Parsed, ...]:
    """Go goes on to drop each that has a `defect`."""
    found = []
    for body in _BLOCK.findall(ca_bundle):
        if len(letters := b"".join(body.split())) % 4 == 0:
            with suppress(Malformed):
                found.append(parse(binascii.a2b_base64(letters)))
    return tuple(found)

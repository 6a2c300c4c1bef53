"""A generated CA is named `NAMESPACE_SIGNER@UNIXTIME`, as in library-go. That tells who made it, and when."""

import re
from datetime import UTC, datetime

from reloader.issuer.config.definitions import Name
from reloader.pki.certificate import Certificate
from reloader.pki.issue import MAX_COMMON_NAME

_STAMP = re.compile(r"@(\d{10})\Z")


def ca_name(signer: Name, now: datetime) -> str:
    stamp = f"@{int(now.timestamp())}"
    return f"{signer.namespace}_{signer.name}"[: MAX_COMMON_NAME - len(stamp)] + stamp


def generated_at(ca: Certificate) -> datetime | None:
    stamp = _STAMP.search(ca.common_name)
    return datetime.fromtimestamp(int(stamp[1]), UTC) if stamp else None


def is_generated(ca: Certificate) -> bool:
    """Whether an issuer like this one made the CA to be rotated away, so that losing its key does no harm."""
    return generated_at(ca) is not None


def is_generated_for(signer: Name, ca: Certificate) -> bool:
    at = generated_at(ca)
    return at is not None and ca.common_name == ca_name(signer, at)


def signer_of(ca: Certificate) -> str | None:
    """Return the `NAMESPACE/NAME` of the signer that generated the CA."""
    signer, stamps = _STAMP.subn("", ca.common_name)
    return signer[:MAX_COMMON_NAME].replace("_", "/", 1) if stamps else None

"""Tell the CA keys that the issuer may drop from those that are someone else's, and keep the latter."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from reloader.errors import CertificateError, Reason
from reloader.issuer.config.definitions import Name
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed
from reloader.pki.issue import MAX_COMMON_NAME
from reloader.pki.keys import PrivateKey
from reloader.pki.pair import CERT, KEY, Pair, is_key_of

ADOPTED_CERT, ADOPTED_KEY = "adopted.crt", "adopted.key"
#: No key of any kind fits in less, so anything shorter is a placeholder.
SHORTEST_KEY_BYTES = 32

_STAMP = re.compile(r"@\d{10}\Z")


def ca_name(signer: Name, unix_time: int) -> str:
    """The common name of a new CA, as library-go forms it."""
    stamp = f"@{unix_time}"
    return f"{signer.namespace}_{signer.name}"[: MAX_COMMON_NAME - len(stamp)] + stamp


def is_generated(ca: Parsed) -> bool:
    """Whether it is named as the CAs are that this issuer and library-go make, to be rotated away."""
    return bool(_STAMP.search(ca.common_name))


def made_at(ca: Parsed) -> datetime | None:
    """By its name, if it is a generated one."""
    stamp = _STAMP.search(ca.common_name)
    return datetime.fromtimestamp(int(stamp[0][1:]), UTC) if stamp else None


def signer_of(ca: Parsed) -> str | None:
    """The `NAMESPACE/NAME` of the signer that generated it, by its name."""
    signer, stamps = _STAMP.subn("", ca.common_name)
    return signer[:MAX_COMMON_NAME].replace("_", "/", 1) if stamps else None


def is_generated_for(signer: Name, ca: Parsed) -> bool:
    stamp = _STAMP.search(ca.common_name)
    return stamp is not None and ca.common_name == ca_name(signer, int(stamp[0][1:]))


@dataclass(frozen=True, repr=False)
class Adopted:
    """The copies of CAs that someone else made, byte for byte, one after another."""

    certs: bytes = b""
    keys: bytes = b""

    @classmethod
    def read(cls, data: Mapping[str, bytes]) -> Self:
        return cls(data.get(ADOPTED_CERT, b""), data.get(ADOPTED_KEY, b""))

    def adding(self, cert: bytes, key: bytes) -> "Adopted":
        return Adopted(appended(self.certs, cert), appended(self.keys, key))

    def keeping(self, ca: Pair) -> "Adopted":
        """For a CA whose key is about to be dropped. One that an earlier release adopted has no copy yet."""
        if is_generated(ca.parsed[0]) or any(is_key_of(ca.parsed[0], key) for key in keys_in(self.keys)):
            return self
        return self.adding(ca.cert_pem, ca.key_pem)

    @cached_property
    def cas(self) -> list[Parsed]:
        """Those whose keys are here."""
        keys = keys_in(self.keys)
        return [ca for ca in readable_certificates(self.certs) if any(is_key_of(ca, key) for key in keys)]

    @property
    def latest(self) -> dict[str, bytes]:
        """The pair that was adopted last. If it is the only one, it is as it was found."""
        if len(self.cas) < 2:
            return {CERT: self.certs, KEY: self.keys} if self.cas else {}
        key = next(key for key in keys_in(self.keys) if is_key_of(self.cas[-1], key))
        return {CERT: pem.write_certificates(self.cas[-1:]), KEY: pem.write_key(key)}


def keys_in(value: bytes) -> list[PrivateKey]:
    with suppress(CertificateError):
        return pem.read(value, "").keys
    return []


def readable_certificates(value: bytes) -> list[Parsed]:
    """Those in any form that we read. For those that the API server reads, see `pki/go/pool.py`."""
    with suppress(CertificateError):
        return pem.read(value, "", keys=False).certificates
    return []


def holds_a_key(value: bytes) -> bool:
    """Whether a private key is in it, usable or not."""
    if b"PRIVATE KEY" in value.replace(b"\0", b""):  # UTF-16 has a zero beside each letter.
        return True
    try:
        return bool(pem.read(value, "").keys)
    except CertificateError as error:
        return error.reason in (Reason.ENCRYPTED, Reason.UNSUPPORTED_KEY)


def may_hold_a_key(value: bytes) -> bool:
    return len(value) >= SHORTEST_KEY_BYTES and not value.isspace()  # A raw key may begin with a space.


def is_beyond_repair(key: bytes) -> bool:
    """Whether it is junk or a fragment, as opposed to a key in a form that we cannot use."""
    try:
        return not pem.read(key, "").keys
    except CertificateError as error:
        return error.reason in (Reason.MALFORMED, Reason.TRUNCATED)


def appended(kept: bytes, more: bytes) -> bytes:
    if more in kept:
        return kept
    return kept + (b"\n" if kept and not kept.endswith(b"\n") else b"") + more

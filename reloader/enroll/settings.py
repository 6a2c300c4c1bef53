"""Enroll's settings, and the rules for what it may ask for."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.certdir import CertDir
from reloader.kube.csrs import parse_signer_name
from reloader.pki.keys import generate_key
from reloader.runtime.settings import RoleSettings

SHORTEST_LIFETIME = timedelta(minutes=10)  # The API server refuses a smaller expirationSeconds.
LONGEST_LIFETIME = timedelta(seconds=2**31 - 1)
_UNASSIGNED = x509.ObjectIdentifier("2.5.4.127")


@dataclass(frozen=True)
class CsrSpec:
    """The certificate to ask for."""

    subject: x509.Name
    signer_name: str
    lifetime: timedelta | None = None

    @classmethod
    def parse(cls, subject: str, signer_name: str, lifetime: timedelta | None) -> Self:
        return cls(
            parse_subject(subject), parse_signer_name(signer_name), lifetime and check_lifetime(lifetime)
        )


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """One field for each option of `reloader enroll`."""

    signer_name: str
    subject: x509.Name
    cert_dir: Path
    file_mode: int
    lifetime: timedelta | None
    exit_after: timedelta

    def directory(self) -> CertDir:
        return CertDir(self.cert_dir, self.file_mode)

    def wanted(self) -> CsrSpec:
        return CsrSpec(self.subject, self.signer_name, self.lifetime)


def parse_subject(text: str) -> x509.Name:
    """Read RFC 4514, with the spaces that people put after its commas. Raises ValueError."""
    with suppress(ValueError):
        name = _with_any_common_name(re.sub(r"(?<!\\),\s+", ",", text.strip()))
        if [bool(each.value) for each in name.get_attributes_for_oid(x509.NameOID.COMMON_NAME)] == [True]:
            return name
    raise ValueError(f"{text!r} is not a subject with one CN; write it like CN=agent-1,O=agents")


def _with_any_common_name(text: str) -> x509.Name:
    """Parse the CN under another OID, since cryptography refuses one of over 64 bytes, as a node's can be."""
    name = x509.Name.from_rfc4514_string(text, {"CN": _UNASSIGNED})
    return x509.Name(
        x509.RelativeDistinguishedName(
            _as_common_name(part) if part.oid == _UNASSIGNED else part for part in rdn
        )
        for rdn in name.rdns
    )


def _as_common_name(part: "x509.NameAttribute[str | bytes]") -> "x509.NameAttribute[str | bytes]":
    """Give an attribute the OID of a CN. cryptography allows that at any length only when it reads DER."""
    request = x509.CertificateSigningRequestBuilder(x509.Name([part])).sign(generate_key(), SHA256())
    der = request.public_bytes(Encoding.DER).replace(b"\x06\x03\x55\x04\x7f", b"\x06\x03\x55\x04\x03", 1)
    (common_name,) = x509.load_der_x509_csr(der).subject
    return common_name


def check_lifetime(lifetime: timedelta) -> timedelta:
    if not SHORTEST_LIFETIME <= lifetime <= LONGEST_LIFETIME:
        raise ValueError("Kubernetes takes a lifetime from 10m to 68 years; a signer may cap it lower")
    return lifetime

"""What a certificate says about itself."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID

from reloader.pki.keys import key_type

_Extension = TypeVar("_Extension", bound=x509.ExtensionType)


@dataclass(frozen=True)
class CertInfo:
    """The public facts of a leaf certificate. It never holds the key."""

    #: SHA-256 of the DER, as `openssl x509 -fingerprint -sha256` prints it, in lower case.
    fingerprint: str
    serial: int
    subject: str
    issuer: str
    #: The DNS names and IP addresses.
    names: tuple[str, ...]
    not_before: datetime
    not_after: datetime
    #: Such as `ecdsa-p256` or `rsa-3072`.
    key_type: str

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        return cls(
            fingerprint=certificate.fingerprint(hashes.SHA256()).hex(":"),
            serial=certificate.serial_number,
            subject=certificate.subject.rfc4514_string(),
            issuer=certificate.issuer.rfc4514_string(),
            names=(*dns_names(certificate), *map(str, ip_addresses(certificate))),
            not_before=certificate.not_valid_before_utc,
            not_after=certificate.not_valid_after_utc,
            key_type=key_type(certificate.public_key()),
        )

    def __str__(self) -> str:
        return f"{self.fingerprint[:11]} (expires {rfc3339(self.not_after)})"


def describe(info: CertInfo) -> dict[str, object]:
    """The same facts as JSON."""
    return vars(info) | {
        "serial": f"{info.serial:x}",
        "not_before": rfc3339(info.not_before),
        "not_after": rfc3339(info.not_after),
    }


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def extension(certificate: x509.Certificate, kind: type[_Extension]) -> _Extension | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def dns_names(certificate: x509.Certificate) -> list[str]:
    names = extension(certificate, x509.SubjectAlternativeName)
    return names.get_values_for_type(x509.DNSName) if names else []


def ip_addresses(certificate: x509.Certificate) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    names = extension(certificate, x509.SubjectAlternativeName)
    values = names.get_values_for_type(x509.IPAddress) if names else []
    return [each for each in values if isinstance(each, ipaddress.IPv4Address | ipaddress.IPv6Address)]


def is_ca(certificate: x509.Certificate) -> bool:
    constraints = extension(certificate, x509.BasicConstraints)
    return constraints is not None and constraints.ca


def signs_certificates(certificate: x509.Certificate) -> bool:
    """Whether it is a CA whose key usage, if it has one, includes signing certificates."""
    usage = extension(certificate, x509.KeyUsage)
    return is_ca(certificate) and (usage is None or usage.key_cert_sign)


def in_date(certificate: x509.Certificate, now: datetime) -> bool:
    return certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc


def allows(certificate: x509.Certificate, usage: x509.ObjectIdentifier) -> bool:
    """Whether its extended key usage, if it has one, includes `usage`."""
    usages = extension(certificate, x509.ExtendedKeyUsage)
    return usages is None or usage in usages or ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE in usages


def covers(certificate: x509.Certificate, host: str) -> bool:
    """Match a host as Go does: by subject alternative name only, with a wildcard for one whole label."""
    try:
        return ipaddress.ip_address(host.strip("[]")) in ip_addresses(certificate)
    except ValueError:
        host = host.lower().removesuffix(".")
    _, dot, parent = host.partition(".")
    return any(name.lower() in (host, dot and f"*.{parent}") for name in dns_names(certificate) if name)

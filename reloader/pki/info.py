"""What a certificate says about itself."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from reloader.pki.go import names
from reloader.pki.go.certificate import AnyCertificate, parse
from reloader.pki.keys import key_type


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
            serial=parse(certificate).serial,
            subject=certificate.subject.rfc4514_string(),
            issuer=certificate.issuer.rfc4514_string(),
            names=(*dns_names(certificate), *_names(certificate, names.IP)),
            not_before=certificate.not_valid_before_utc,
            not_after=certificate.not_valid_after_utc,
            key_type=key_type(parse(certificate).key.key),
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


def dns_names(certificate: AnyCertificate) -> list[str]:
    return _names(certificate, names.DNS)


def _names(certificate: AnyCertificate, kind: int) -> list[str]:
    return [name.text for name in parse(certificate).extensions.names if name.kind == kind]


def is_ca(certificate: AnyCertificate) -> bool:
    return parse(certificate).extensions.is_ca


def in_date(certificate: x509.Certificate, now: datetime) -> bool:
    return certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc


def allows(certificate: AnyCertificate, usage: x509.ObjectIdentifier) -> bool:
    """Whether its extended key usage, if it has one, includes `usage`."""
    return parse(certificate).extensions.allows(usage.dotted_string)


def covers(certificate: AnyCertificate, host: str) -> bool:
    """Match a host as Go does: by subject alternative name only, with a wildcard for one whole label."""
    return names.covers(parse(certificate).extensions.names, host)

"""What a certificate says about itself."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from reloader.pki.certificate import Certificate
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
    def of(cls, certificate: Certificate) -> Self:
        return cls(
            fingerprint=certificate.fingerprint,
            serial=certificate.serial,
            subject=certificate.as_x509.subject.rfc4514_string(),
            issuer=certificate.as_x509.issuer.rfc4514_string(),
            names=tuple(certificate.hosts),
            not_before=certificate.not_before,
            not_after=certificate.not_after,
            key_type=key_type(certificate.key.key),
        )

    def __str__(self) -> str:
        return f"{self.fingerprint[:11]} (expires {rfc3339(self.not_after)})"


def describe(info: CertInfo) -> dict[str, object]:
    """Return the facts as JSON values."""
    return vars(info) | {
        "serial": f"{info.serial:x}",
        "not_before": rfc3339(info.not_before),
        "not_after": rfc3339(info.not_after),
    }


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")

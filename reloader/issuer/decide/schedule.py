"""When a certificate is due, by its own dates."""

from datetime import datetime, timedelta

from cryptography import x509

from reloader.issuer.config.definitions import Profile
from reloader.pki.issue import backdate

LATEST_RENEWAL = 0.8
OVERDUE = 0.9


def leaf_renewal(leaf: x509.Certificate, ca: x509.Certificate, profile: Profile) -> datetime:
    if leaf.not_valid_after_utc < ca.not_valid_after_utc:
        return _renewal(leaf, profile)
    # It ends with its CA, and so would its successor. Renewing at 80% of what is left would never stop.
    return _issued_at(leaf, profile) + min(profile.refresh, profile.lifetime * LATEST_RENEWAL)


def overdue(leaf: x509.Certificate) -> datetime:
    """When a running replica would have renewed it, whatever its config."""
    return leaf.not_valid_before_utc + _validity(leaf) * OVERDUE


def ca_renewal(ca: x509.Certificate, profile: Profile, settle: timedelta) -> datetime:
    """When to stage a successor: early enough for it to settle."""
    return min(_renewal(ca, profile), ca.not_valid_after_utc - last_stretch(ca) - 1.5 * settle)


def last_stretch(ca: x509.Certificate) -> timedelta:
    """The time before a CA's end that its successor's leaves need to reach their servers."""
    return min(_validity(ca) / 20, timedelta(hours=1))


def _renewal(certificate: x509.Certificate, profile: Profile) -> datetime:
    return min(
        _issued_at(certificate, profile) + profile.refresh,
        certificate.not_valid_before_utc + _validity(certificate) * LATEST_RENEWAL,
    )


def _issued_at(certificate: x509.Certificate, profile: Profile) -> datetime:
    """notBefore is backdated. Counted from it, a short refresh would be due as soon as it is issued."""
    return certificate.not_valid_before_utc + backdate(profile.lifetime)


def _validity(certificate: x509.Certificate) -> timedelta:
    return certificate.not_valid_after_utc - certificate.not_valid_before_utc

"""When a certificate is due, by its own dates."""

from datetime import datetime, timedelta

from cryptography import x509

from reloader.issuer.config.definitions import Profile
from reloader.pki.go.certificate import AnyCertificate, parse
from reloader.pki.issue import backdate
from reloader.trust.expiry import warning_time

LATEST_RENEWAL = 0.8
OVERDUE = 0.9
#: How far ahead a certificate of ours may begin before it is replaced.
CLOCK_SKEW = timedelta(minutes=5)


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


def external_renewal(ca: x509.Certificate) -> datetime:
    """When its owner is reminded to replace it."""
    return ca.not_valid_after_utc - warning_time(_validity(ca))


def rotation_overdue(staged_since: datetime, settle: timedelta) -> datetime:
    """Long enough for the settle time to have started again twice."""
    return staged_since + 3 * settle + timedelta(seconds=5)


def last_call(certificate: AnyCertificate, *, is_blocked: bool) -> datetime:
    """When to stop waiting for a bundle, and move off a certificate that is about to expire.

    If no bundle is at fault, we were merely late, as after an outage. Then wait almost to the end.
    """
    return parse(certificate).not_after - last_stretch(certificate) / (1 if is_blocked else 10)


def last_stretch(ca: AnyCertificate) -> timedelta:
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


def _validity(certificate: AnyCertificate) -> timedelta:
    parsed = parse(certificate)
    return parsed.not_after - parsed.not_before

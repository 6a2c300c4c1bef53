"""When a certificate is due, by its own dates.

`lead` is how far the API server's clock is ahead of ours. A certificate begins, and so ages, by the earlier
of the two clocks. It ends by the server's.
"""

from datetime import datetime, timedelta

from reloader.issuer.config.definitions import Profile
from reloader.pki.certificate import Certificate
from reloader.pki.issue import backdate
from reloader.trust.expiry import warning_time

#: At these shares of its life, a certificate is renewed whatever its `refresh`, and counts as overdue.
LATEST_RENEWAL, OVERDUE = 0.8, 0.9
#: A certificate of ours that begins further ahead than this is replaced.
CLOCK_SKEW = timedelta(minutes=5)


def leaf_renewal(leaf: Certificate, ca: Certificate, profile: Profile, lead: timedelta) -> datetime:
    if leaf.not_after < ca.not_after:
        return _renewal(leaf, profile, lead)
    # It ends with its CA, and so would its successor. Renewing at 80% of what is left would never stop.
    return issued_at(leaf, profile.lifetime) + min(profile.refresh, profile.lifetime * LATEST_RENEWAL) + lead


def overdue(leaf: Certificate) -> datetime:
    """By this time any running issuer would have renewed the leaf, whatever its config."""
    return leaf.not_before + validity(leaf) * OVERDUE


def ca_renewal(ca: Certificate, profile: Profile, settle: timedelta, lead: timedelta) -> datetime:
    """Return when to stage the CA's successor, which is early enough for that to settle."""
    stretch = min(_last_stretch(ca), profile.lifetime / 10)
    return min(_renewal(ca, profile, lead), ca.not_after - stretch - 1.5 * settle)


def near_its_end(ca: Certificate) -> datetime:
    return ca.not_after - warning_time(validity(ca))


def last_call(certificate: Certificate, *, is_blocked: bool) -> datetime:
    """Return when to stop waiting for a trust store, and move off a certificate that is about to expire.

    If no store is at fault, we were merely late, as after an outage. Then the wait lasts almost to the end.
    """
    return certificate.not_after - _last_stretch(certificate) / (1 if is_blocked else 10)


def issued_at(certificate: Certificate, lifetime: timedelta) -> datetime:
    """notBefore is backdated. Counted from there, a short refresh would be due as soon as it is issued."""
    return certificate.not_before + backdate(lifetime)


def validity(certificate: Certificate) -> timedelta:
    return certificate.not_after - certificate.not_before


def _last_stretch(certificate: Certificate) -> timedelta:
    """New leaves need this long to reach their servers before the certificate ends."""
    return min(validity(certificate) / 20, timedelta(hours=1))


def _renewal(certificate: Certificate, profile: Profile, lead: timedelta) -> datetime:
    length = min(validity(certificate), profile.lifetime + backdate(profile.lifetime))
    return min(
        issued_at(certificate, profile.lifetime) + profile.refresh + lead,
        certificate.not_after - length * (1 - LATEST_RENEWAL),
    )

"""Decide whether a chain's expiry needs a warning. It does not if a manager will renew it in time."""

from contextlib import suppress
from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.issuer.rules.schedule import LATEST_RENEWAL
from reloader.issuer.stored.annotations import CERT_CONFIG, profile_in
from reloader.pki.info import rfc3339
from reloader.pki.paths import Validity
from reloader.survey.managers.row import Manager
from reloader.survey.managers.table import CERT_MANAGER, RELOADER
from reloader.survey.observations import Facts
from reloader.survey.secrets import Secret
from reloader.trust.chain import Chain
from reloader.trust.expiry import near_end, warning_time

#: A leaf this short-lived is not renewed by hand. Knative waits until 14 hours of its week are left.
_SHORT_LIFE, _SHORT_SHARE = timedelta(days=8), 0.05
#: A manager may renew this long after the time that it set itself.
_GRACE = timedelta(hours=1)


def expiry_warning(chain: Chain, facts: Facts, now: datetime) -> Fault | None:
    validity = facts.validity_of(chain)
    if facts.options.warn_within is not None:
        return near_end(chain, validity, now, facts.options.warn_within)
    due, name = renewal_time(chain, facts), facts.manager and facts.manager.name
    ends_with_leaf = validity.not_after == chain.leaf.not_after
    if due and validity.not_after < due and not ends_with_leaf:
        cause = (
            f"a CA above the leaf expires at {rfc3339(validity.not_after)}, and {name} will not "
            f"renew the leaf until {rfc3339(due)}"
        )
        return Fault(Reason.ENDING, cause)
    if due and is_overdue(chain, due, now):
        cause = (
            f"the leaf in service expires at {rfc3339(chain.leaf.not_after)}, and {name} was due to "
            f"renew it at {rfc3339(due)}"
        )
        return Fault(Reason.ENDING, cause)
    if due and ends_with_leaf:
        return None
    return near_end(chain, validity, now, _notice(validity, None if facts.is_manager_off else facts.manager))


def is_overdue(chain: Chain, due: datetime | None, now: datetime) -> bool:
    return due is not None and now > due + min(_GRACE, (chain.leaf.not_after - due) / 4)


def renewal_time(chain: Chain, facts: Facts) -> datetime | None:
    """Return when the manager means to renew this very leaf, if that is on record."""
    secret, certificate = facts.secret, facts.certificate
    if facts.manager is CERT_MANAGER and certificate and certificate.not_after == chain.leaf.not_after:
        return certificate.renewal
    if facts.manager is RELOADER and secret and secret.leaf == chain.leaf:
        return our_renewal_time(secret)
    return None


def our_issuer_is_overdue(secret: Secret, now: datetime) -> bool:
    return secret.chain is not None and is_overdue(secret.chain, our_renewal_time(secret), now)


def our_renewal_time(secret: Secret) -> datetime | None:
    """Return when the leaf is due, by the schedule that our issuer recorded on the Secret."""
    if secret.chain and secret.has_our_leaf and (profile := profile_in(secret.annotations.get(CERT_CONFIG))):
        with suppress(OverflowError):
            return secret.chain.leaf.not_before + min(profile.refresh, profile.lifetime * LATEST_RENEWAL)
    return None


def _notice(validity: Validity, manager: Manager | None) -> timedelta:
    life = validity.not_after - validity.not_before
    limits = [warning_time(life)]
    if manager and manager.late:
        limits.append(manager.late)
    if life <= _SHORT_LIFE and (manager is None or manager.renews):
        limits.append(life * _SHORT_SHARE)
    return min(limits)

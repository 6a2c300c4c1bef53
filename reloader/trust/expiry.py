"""When the end of a chain is near enough to warn of."""

from datetime import datetime, timedelta

from reloader.errors import Fault, Reason
from reloader.pki.info import rfc3339
from reloader.pki.paths import Validity
from reloader.trust.chain import Chain

#: An end is near with less than both of these left, so that a short life is no alarm by itself.
NEAR = timedelta(days=30)
NEAR_SHARE = 0.15


def warning_time(life: timedelta) -> timedelta:
    """Return how long before its expiry to warn of a certificate with this lifetime."""
    return min(NEAR, life * NEAR_SHARE)


def near_end(
    chain: Chain, validity: Validity, now: datetime, within: timedelta | None = None
) -> Fault | None:
    """Return a fault if `validity`, which ends the chain, is nearly over. `within` overrides both limits."""
    left = validity.not_after - now
    if within is None:
        within = warning_time(validity.not_after - validity.not_before)
    if left >= within:
        return None
    which = "the leaf" if validity.not_after == chain.info.not_after else "a CA above the leaf"
    ends = "expires" if left > timedelta(0) else "expired"
    cause = f"{which} in service {ends} at {rfc3339(validity.not_after)}"
    return Fault(Reason.ENDING, cause, "renew it, and see why its issuer has not")

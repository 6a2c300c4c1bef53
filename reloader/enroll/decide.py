"""When to renew. Pure."""

from datetime import datetime, timedelta

from reloader.pki.info import CertInfo

#: Renewal comes at a random point in this part of the lifetime, so that clients do not come all at once.
RENEWAL_WINDOW = (0.7, 0.9)
SHORTEST_WAIT = timedelta(seconds=1)


def renewal_time(info: CertInfo, share: float, received: datetime | None = None) -> datetime:
    """`received` is when a fresh certificate arrived.

    Backdating, a skewed clock or a CA near its end can put a fresh one past its renewal time already.
    It is then kept for half of what it has left, and never renewed in a busy loop.
    """
    due = info.not_before + (info.not_after - info.not_before) * share
    if received is None:
        return due
    return max(due, received + max((info.not_after - received) / 2, SHORTEST_WAIT))

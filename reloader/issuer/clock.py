"""The time that the issuer dates and judges by: the API server's, since that one verifies the leaves."""

from datetime import UTC, datetime, timedelta

from reloader.kube.client import Client

#: A `Date` header has whole seconds, and takes a while to arrive.
RESOLUTION = timedelta(seconds=2)


def cluster_time(client: Client) -> datetime:
    """Our own clock is finer, so it is used for as long as the API server's agrees with it."""
    ours, theirs = datetime.now(UTC), client.clock.now()
    return ours if theirs is None or theirs <= ours <= theirs + RESOLUTION else theirs

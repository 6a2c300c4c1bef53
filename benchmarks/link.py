"""The link from a laptop to a cluster: a loopback relay that delays each direction."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.harness.cluster import Cluster
from tests.harness.lagging import SlowRelay

ROUND_TRIP = 0.04


@contextmanager
def delayed(cluster: Cluster) -> Iterator[str]:
    """Yields the API server's URL through the link. A new connection's TCP handshake is delayed too."""
    with SlowRelay(cluster.port, request_delay=ROUND_TRIP / 2, delay=ROUND_TRIP / 2) as relay:
        yield f"https://127.0.0.1:{relay.port}"

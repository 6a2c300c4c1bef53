"""Requests a second through `reloader proxy` and through `kubectl proxy`.

The same client reads the same ConfigMap as the same ServiceAccount, over connections that it keeps open.
Ours also ends TLS, checks the token, impersonates and writes an audit line. kubectl does none of that.
"""

import asyncio
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.figures import Figure
from tests.harness.cluster import Cluster, Namespace, rule
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool
from tests.harness.waiting import PATIENCE, free_port
from tests.proxy.rig import Proxy, configure

CONNECTIONS = 16
ROUNDS = 5
ROUND_SECONDS = 1.5
WARM_UP_SECONDS = 0.5


def measure(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """The two take turns, and each is the median of its rounds."""
    with closing(Namespace(cluster, folder)) as namespace:
        cluster.post(f"{namespace.path}/configmaps", {"metadata": {"name": "read"}, "data": {"k": "v" * 512}})
        token = namespace.token(namespace.account([rule("", "configmaps", "get")]))
        request = (
            f"GET {namespace.path}/configmaps/read HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Accept: application/json\r\nAuthorization: Bearer {token}\r\n\r\n"
        ).encode()
        configure(namespace, mode="enabled", endpoint="127.0.0.1")
        kubeconfig, port = namespace.kubeconfig(user={"token": token}), free_port()
        kubectl = [tool("kubectl"), f"--kubeconfig={kubeconfig}", "proxy", f"--port={port}"]
        with Proxy(namespace) as ours, Daemon(kubectl, folder / "kubectl-proxy.log") as theirs:
            ours.wait_listening()
            theirs.until(lambda: "Starting to serve" in theirs.output(), "kubectl proxy started")
            targets = [(ours.port, ours.context()), (port, None)]
            _, *rounds = (
                [asyncio.run(_rate(*target, request, seconds)) for target in targets]
                for seconds in [WARM_UP_SECONDS, *[ROUND_SECONDS] * ROUNDS]
            )
    our_rates, their_rates = zip(*rounds, strict=True)
    yield Figure(
        "Proxy, requests", statistics.median(our_rates), "/s", statistics.median(their_rates), at_least=0.5
    )


async def _rate(port, tls, request, seconds):
    """A bare client, so that the cores go to what is measured."""

    async def repeat(reader, writer):
        count = 0
        with closing(writer):
            while time.monotonic() < started + seconds:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"\r\nContent-Length: (\d+)", head)
                if not (head.startswith(b"HTTP/1.1 200 ") and length):
                    raise RuntimeError(f"port {port} answered {head!r}")
                await reader.readexactly(int(length[1]))
                count += 1
        return count

    async with asyncio.timeout(seconds + PATIENCE):
        connections = [await asyncio.open_connection("127.0.0.1", port, ssl=tls) for _ in range(CONNECTIONS)]
        started = time.monotonic()
        counts = await asyncio.gather(*(repeat(*each) for each in connections))
    return sum(counts) / (time.monotonic() - started)

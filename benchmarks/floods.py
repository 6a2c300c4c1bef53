"""What the signer and the sidecar cost when others make their objects many or large.

Each flood is there before the process starts, so that it arrives all at once. The floor for memory is the
peak of the same process with nothing to read. Every process runs under `CAPS`.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import Figure, cpu_seconds, peak_mib
from tests.harness import certs
from tests.harness.cluster import Cluster, Namespace
from tests.harness.command import Reloader, Sidecar, capped
from tests.harness.waiting import at_least
from tests.signer.csrs import Ask
from tests.signer.desk import Desk

MANY, LARGE = 5000, 100
CAPS = capped(mib=1024)
_EVENTS = "/api/v1/namespaces/default/events"


def measure(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    yield from _signer(cluster, folder, f"{MANY} pending requests", MANY, padding=0)
    yield from _signer(cluster, folder, f"{LARGE} requests of 1 MB", LARGE, padding=750_000)
    yield from _sidecar(cluster, folder)


def _signer(cluster, folder, flood, count, padding):
    with ExitStack() as stack:
        desk = Desk(Namespace(cluster, folder), lambda *a, **k: Reloader(folder, *a, program=CAPS, **k))
        stack.callback(desk.close)
        with desk.start() as idle:
            floor = peak_mib(idle.wait_ready().process.pid)
        ask = Ask()
        pem = ask.pem() + b"\n" * padding
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: desk.submit(ask, pem=pem), range(count)))
        good = desk.approve(desk.submit(ask, name="last"))

        signer = stack.enter_context(desk.start(sync_period="10s")).wait_ready()
        ready = time.monotonic()
        signer.logged(f"issued {good}", timeout=120)
        yield Figure(f"Signer, {flood}: a good one waits", time.monotonic() - ready, "s")
        signer.shows("reloader_syncs_total", at_least(4), result="success", timeout=300)
        signer.shows("reloader_csr_pending", count, timeout=300)
        yield Figure(f"Signer, {flood}: peak", peak_mib(signer.process.pid), "MiB", floor)
        yield Figure(f"Signer, {flood}: CPU for 4 lists", cpu_seconds(signer.process.pid), "s")
        desk.event(desk.submit(ask), "NotApproved", timeout=600)  # Events go out in order.
        events = cluster.get(f"{_EVENTS}?fieldSelector=reason=NotApproved")["items"]
        yield Figure(f"Signer, {flood}: Events", len(events) - 1, "", count, at_most=1)
        cluster.delete(_EVENTS)


def _sidecar(cluster, folder):
    namespace, ca = Namespace(cluster, folder), certs.new_ca()
    settings = {"KUBECONFIG": namespace.kubeconfig(), "program": CAPS}
    namespace.rotate((leaf := ca.issue()).files)
    with Sidecar(folder, **settings) as idle:
        floor = peak_mib(idle.publishes(leaf).process.pid)
    for _ in range(LARGE):
        namespace.rotate((leaf := ca.issue()).files | {"keystore": bytes(1_000_000)})
    with Sidecar(folder, **settings) as sidecar:
        peak = peak_mib(sidecar.publishes(leaf, timeout=120).process.pid)
    yield Figure(f"Sidecar, {LARGE} matching Secrets of 1 MB: peak", peak, "MiB", floor)
    cluster.delete(f"{namespace.path}/secrets")

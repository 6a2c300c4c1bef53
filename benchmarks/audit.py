"""The audit's time and memory for 500 webhooks and 1,000 CRDs, against a fifth of that.

It has a control plane of its own, since it dials whatever is registered there.
"""

import gzip
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from benchmarks.figures import Figure, peak_mib
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.cluster import CRDS, Cluster, Namespace
from tests.harness.command import Reloader
from tests.harness.controlplane import control_plane
from tests.harness.relay import Relay, Seen
from tests.harness.waiting import until

FEW, MANY, HANGING = 100, 500, 100
TARGET_SECONDS, TARGET_MIB = 10, 200
METRICS_MB = 50
#: About 20 kB of JSON.
_FIELDS = {f"field{index}": {"type": "string", "description": "word " * 32} for index in range(100)}


class _Cost(NamedTuple):
    #: From the start to the exit.
    seconds: float
    cpu_seconds: float
    #: The peak resident memory.
    mib: float


def measure(_shared: Cluster, folder: Path) -> Iterator[Figure]:
    with control_plane() as cluster, closing(Site(Namespace(cluster, folder))) as site:
        ca = certs.new_ca()
        yield _hanging(Site(Namespace(cluster, folder)), ca)
        _add(site, ca, range(FEW))
        few = _audit(site, "ok", FEW)
        _add(site, ca, range(FEW, MANY))
        many = _audit(site, "ok", MANY)
        ordinary, large = _with_large_metrics(site)
    size, linear = f"{MANY} webhooks and {2 * MANY:,} CRDs", MANY / FEW
    yield Figure(f"Audit, time for {size}", many.seconds, "s", few.seconds, at_most=linear)
    yield Figure("Audit, that time against its limit", many.seconds, "s", TARGET_SECONDS, at_most=1)
    yield Figure("Audit, its own CPU in that time", many.cpu_seconds, "s", few.cpu_seconds, at_most=linear)
    yield Figure(f"Audit, memory for {size}", many.mib, "MiB", few.mib, at_most=linear)
    yield Figure("Audit, that memory against its limit", many.mib, "MiB", TARGET_MIB, at_most=1)
    padded = f"with a /metrics of {METRICS_MB} MB"
    yield Figure(f"Audit, time {padded}", large.seconds, "s", ordinary.seconds, at_most=1.2)
    yield Figure(f"Audit, memory {padded}", large.mib, "MiB", ordinary.mib, at_most=1.1)


def _with_large_metrics(site: Site) -> tuple[_Cost, _Cost]:
    """Both go through a relay. For the second, it sends the API server's own metrics with more histograms."""
    own = site.cluster.get("/metrics")
    histograms = b"".join(line for line in own.splitlines(keepends=True) if b"_bucket{" in line)
    body = gzip.compress((histograms * (METRICS_MB * 10**6 // len(histograms) + 1)) + own, 1)

    def padded(seen: Seen) -> web.Response | None:
        return (
            web.Response(body=body, headers={"Content-Encoding": "gzip"}) if seen.path == "/metrics" else None
        )

    with Relay(site.cluster) as relay:
        site.kubeconfig = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)
        ordinary = _audit(site, "ok", MANY)
        relay.intercept = padded
        return ordinary, _audit(site, "ok", MANY)


def _hanging(site: Site, ca: certs.Cert) -> Figure:
    with socket.create_server(("127.0.0.1", 0), backlog=HANGING + 1) as silent:
        seconds = {}
        for count in range(1, HANGING + 1):
            site.service(name := f"silent-{count}")
            site.webhook(name, site.calls(name, silent.getsockname()[1], ca.pem))
            if count in (1, HANGING):
                seconds[count] = _audit(site, "unknown", count).seconds
    site.namespace.close()
    name = f"Audit, {HANGING} endpoints that hang against one"
    return Figure(name, seconds[HANGING], "s", seconds[1], at_most=1.5)


def _add(site: Site, ca: certs.Cert, numbers: range) -> None:
    """Each webhook has its own object, Service, pod, Secret and handshake, and comes with two CRDs."""
    leaf = ca.issue(site.host("*"))
    ports = [site.serve(leaf) for _ in range(len(numbers) // 20)]

    def add(number: int) -> None:
        name = f"web-{number}"
        site.service(name, selector={"app": name})
        site.pod(name, name)
        site.namespace.put_secret(name, leaf.files | {"ca.crt": ca.pem})
        site.webhook(name, site.calls(name, ports[number % len(ports)], ca.pem))
        add_crds(site.cluster, name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, numbers))
    until(lambda: _cpu_share(site.cluster) < 0.15, "the API server to finish with the new CRDs", timeout=300)


def add_crds(cluster: Cluster, name: str) -> None:
    """Add two CRDs that have large schemas and no conversion webhook."""
    for group in (f"a-{name}.example.com", f"b-{name}.example.com"):
        schema = {"openAPIV3Schema": {"type": "object", "properties": _FIELDS}}
        spec = {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": False, "storage": True, "schema": schema}],
        }
        cluster.post(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})


def _cpu_share(cluster: Cluster, seconds: int = 5) -> float:
    """How much of a core the API server uses."""

    def used() -> float:
        return float(cluster.get("/metrics").partition(b"\nprocess_cpu_seconds_total ")[2].split()[0])

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def _audit(site: Site, state: str, count: int) -> _Cost:
    started = time.monotonic()
    with Reloader(site.namespace.folder, "audit", "--json", KUBECONFIG=site.kubeconfig) as command:
        # The usage's own peak would count this process, from which the command was forked.
        while not (ended := os.wait4(command.process.pid, os.WNOHANG))[0]:
            with suppress(IndexError):  # It is exiting.
                peak = peak_mib(command.process.pid)
            time.sleep(0.01)
        usage, seconds = ended[2], time.monotonic() - started
        command.process.returncode = 0
    report = json.loads(command.output())
    states = Counter(each["state"] for each in report["webhooks"])
    assert states[state] == count and not report["missed"], (states, report["missed"])
    return _Cost(seconds, usage.ru_utime + usage.ru_stime, peak)

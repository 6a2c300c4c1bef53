"""The audit's time and memory for 500 webhooks and 1,000 CRDs, against a fifth of that.

It has a control plane of its own, since it dials whatever is registered there.
"""

import json
import os
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.figures import Figure
from reloader.tls.probe import TIMEOUT_SECONDS
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.cluster import CRDS, Cluster, Namespace
from tests.harness.command import Reloader
from tests.harness.controlplane import control_plane

FEW, MANY, HANGING = 100, 500, 100
TARGET_SECONDS, TARGET_MIB = 10, 200
#: About 20 kB of JSON.
_FIELDS = {f"field{index}": {"type": "string", "description": "word " * 32} for index in range(100)}


def measure(_shared: Cluster, folder: Path) -> Iterator[Figure]:
    with control_plane() as cluster, closing(Site(Namespace(cluster, folder))) as site:
        ca = certs.new_ca()
        _add(site, ca, range(FEW))
        few_seconds, few_mib = _audit(site, "ok", FEW)
        _add(site, ca, range(FEW, MANY))
        seconds, mib = _audit(site, "ok", MANY)
        size = f"{MANY} webhooks and {2 * MANY:,} CRDs"
        yield Figure(f"Audit, time for {size}", seconds, "s", few_seconds, at_most=MANY / FEW)
        yield Figure("Audit, that time against its limit", seconds, "s", TARGET_SECONDS, at_most=1)
        yield Figure(f"Audit, memory for {size}", mib, "MiB", few_mib, at_most=MANY / FEW)
        yield Figure("Audit, that memory against its limit", mib, "MiB", TARGET_MIB, at_most=1)

        with socket.create_server(("127.0.0.1", 0), backlog=HANGING) as silent:
            hanging = Site(Namespace(cluster, folder))
            for index in range(HANGING):
                hanging.service(name := f"silent-{index}")
                hanging.webhook(name, hanging.calls(name, silent.getsockname()[1], ca.pem))
            total, _ = _audit(hanging, "unknown", HANGING)
        name = f"Audit, added by {HANGING} endpoints that hang"
        yield Figure(name, total - seconds, "s", TIMEOUT_SECONDS, at_most=1.5)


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
        for group in (f"a{number}.example.com", f"b{number}.example.com"):
            schema = {"openAPIV3Schema": {"type": "object", "properties": _FIELDS}}
            spec = {
                "group": group,
                "scope": "Cluster",
                "names": {"plural": "things", "kind": "Thing"},
                "versions": [{"name": "v1", "served": False, "storage": True, "schema": schema}],
            }
            site.cluster.post(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, numbers))


def _audit(site: Site, state: str, count: int) -> tuple[float, float]:
    """Seconds from the start to the exit, and the peak resident memory."""
    started = time.monotonic()
    with Reloader(site.namespace.folder, "audit", "--json", KUBECONFIG=site.kubeconfig) as command:
        usage = os.wait4(command.process.pid, 0)[2]
        seconds = time.monotonic() - started
        command.process.returncode = 0
    states = [each["state"] for each in json.loads(command.output())["webhooks"]]
    assert states.count(state) == count, states
    return seconds, usage.ru_maxrss / 1024

"""The issuer's cost for 1,000 targets against 100, and for 1,000 definitions through an outage."""

import time
from collections.abc import Iterator
from pathlib import Path

import urllib3
import yaml

from benchmarks.figures import Figure, cpu_seconds, peak_mib, resident_mib
from tests.harness.cluster import Cluster, Namespace
from tests.harness.command import Reloader
from tests.harness.controlplane import ApiServer
from tests.harness.webhook import Load

FEW, MANY = 100, 1_000
OUTAGE_SECONDS = 30


def measure(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    (few_seconds, few_mib), (seconds, mib) = (_install(cluster, folder, count) for count in (FEW, MANY))
    yield Figure(f"Issuer, time for {MANY:,} targets", seconds, "s", few_seconds, at_most=MANY / FEW)
    yield Figure(f"Issuer, memory for {MANY:,} targets", mib, "MiB", few_mib, at_most=MANY / FEW)


def _install(cluster: Cluster, folder: Path, count: int) -> tuple[float, float]:
    """Seconds from the start until every target is issued, and the resident memory after that."""
    namespace = Namespace(cluster, folder)
    targets = [{"secret": f"target-{index}", "service": f"service-{index}"} for index in range(count)]
    config = folder / "issuer.yaml"
    config.write_text(yaml.safe_dump({"certificates": [{"signer": {"secret": "ca"}, "targets": targets}]}))
    kubeconfig = namespace.kubeconfig(user={"token": cluster.token})
    started = time.monotonic()
    with Reloader(folder, "issue", config=config, KUBECONFIG=kubeconfig) as issuer:
        issuer.until(lambda: issuer.output().count("issuing a leaf") >= count, "it issued all", timeout=600)
        seconds = time.monotonic() - started
        assert len(cluster.get(f"{namespace.path}/secrets")["items"]) == count + 1
        return seconds, resident_mib(issuer.process.pid)


def definitions(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """Each has a signer, a bundle and a target. The API server is one of its own, since it is killed."""
    config = folder / "definitions.yaml"
    certificates = [
        {
            "signer": {"secret": f"ca-{index}"},
            "bundle": {"configMap": f"bundle-{index}"},
            "targets": [{"secret": f"target-{index}", "service": f"service-{index}"}],
        }
        for index in range(MANY)
    ]
    config.write_text(yaml.safe_dump({"certificates": certificates}))
    with ApiServer(cluster.folder) as server:
        own = server.wait_ready()
        kubeconfig = Namespace(own, folder).kubeconfig(user={"token": own.token})
        with Reloader(folder, "issue", config=config, KUBECONFIG=kubeconfig) as issuer:
            yield from _through_an_outage(issuer, server)


def _through_an_outage(issuer: Reloader, server: ApiServer) -> Iterator[Figure]:
    pid, name, waits = issuer.process.pid, f"Issuer, {MANY:,} definitions", []
    health = f"http://{issuer.logged('serving metrics and health on ')['message'].split()[-1]}/healthz"

    def ask_for_health() -> bool:
        asked = time.monotonic()
        status = urllib3.request("GET", health, retries=False, timeout=30).status
        waits.append(time.monotonic() - asked)
        return status != 200

    with Load(ask_for_health, pause=0.25) as probes:
        issuer.until(lambda: issuer.output().count("issuing a leaf") >= MANY, "it issued all", timeout=600)
        server.kill()
        before = cpu_seconds(pid)
        time.sleep(OUTAGE_SECONDS)
        share = (cpu_seconds(pid) - before) / OUTAGE_SECONDS
        server.start()
        server.wait_ready()
        back = time.monotonic()
        # A scrape of so many definitions is costly, so there is one a second.
        issuer.shows("reloader_issuer_failing", lambda failing: failing == 0 or time.sleep(1), timeout=600)
        recovery = time.monotonic() - back
    assert not probes.failures, probes.failures
    yield Figure(f"{name}, peak memory", peak_mib(pid), "MiB", 400, at_most=1)
    yield Figure(f"{name}, CPU in an outage", 100 * share, "%", 20, at_most=1)
    yield Figure(f"{name}, slowest /healthz", max(waits), "s")
    yield Figure(f"{name}, recovery", recovery, "s")

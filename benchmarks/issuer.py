"""The issuer's time and memory for 1,000 targets, against 100."""

import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.figures import Figure, resident_mib
from tests.harness.cluster import Cluster, Namespace
from tests.harness.command import Reloader

FEW, MANY = 100, 1_000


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

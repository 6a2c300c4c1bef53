"""`python -m benchmarks [NAME...]`: each figure as a ratio to its floor, measured in the same run."""

import compileall
import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from benchmarks import audit, clients, embedded, floods, handshakes, issuer, laptop, proxy, sidecar, signer
from benchmarks.figures import Figure
from tests.harness.cluster import ROOT, Cluster
from tests.harness.controlplane import control_plane

BENCHMARKS = {
    "latency": sidecar.latency,
    "start": sidecar.start,
    "image": sidecar.image,
    "names": sidecar.names,
    "crds": sidecar.crds,
    "handshakes": handshakes.measure,
    "embedded": embedded.measure,
    "embedded-remote": embedded.remote,
    "signer": signer.measure,
    "proxy": proxy.measure,
    "clients-remote": clients.remote,
    "issuer": issuer.measure,
    "definitions": issuer.definitions,
    "issuer-remote": issuer.remote,
    "floods": floods.measure,
    "audit": audit.measure,
    "laptop": laptop.measure,
    "memory": sidecar.memory,  # Last, since it leaves 10,000 Secrets behind.
}


def figures(names: list[str], cluster: Cluster, folder: Path) -> Iterator[Figure]:
    with sidecar.idling(cluster, folder) if "idle" in names else nullcontext(tuple) as idle_cost:
        for name, measure in BENCHMARKS.items():
            if name in names:
                yield from measure(cluster, folder)
        yield from idle_cost()


def main() -> None:
    known = [*BENCHMARKS, "idle"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {', '.join(unknown)}; choose from {', '.join(known)}")
    compileall.compile_dir(ROOT / "reloader", quiet=1)  # As in the image, and as the floor's libraries are.
    with control_plane(on_disk=True) as cluster, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for figure in figures(sys.argv[1:] or known, cluster, Path(folder)):
            print(figure, flush=True)


main()

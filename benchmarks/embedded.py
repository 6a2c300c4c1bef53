"""What each watcher adds to a FastAPI server, and how the watchers and `run` start over a slow link."""

import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, cpu_seconds, resident_mib
from benchmarks.link import delayed
from benchmarks.sidecar import observer
from tests.embedded.rig import documented_rbac
from tests.harness.callers import caller
from tests.harness.certs import new_ca
from tests.harness.cluster import Cluster, Namespace, documented_rules, unique
from tests.harness.command import Sidecar, clean_environment
from tests.harness.controlplane import Daemon
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration

STARTS, REMOTE_STARTS, CALLERS = 9, 5, (2, 20)
#: The targets for SecretWatcher: the memory that it adds, and its start against the floor's.
MOST_ADDED_MIB, SLOWEST_START = 28, 1.85
FLOOR = "a fixed context"
SERVER = """
import fastapi, uvicorn
{}
uvicorn.run(fastapi.FastAPI(), port=PORT, ssl_context_factory=lambda *_: context)
"""
CONTEXTS = {
    FLOOR: """import ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("tls.crt", "tls.key")""",
    "CertWatcher": """from reloader import CertWatcher
context = CertWatcher(".").start().context""",
    # This one starts from nothing, and leaves its Secret for the next.
    "ManagedCertificate": """from reloader.embedded import ManagedCertificate
context = ManagedCertificate("policy-tls", hostnames="127.0.0.1", inject=WEBHOOK).start().context""",
    "SecretWatcher": """from reloader.embedded import SecretWatcher
context = SecretWatcher("policy-tls").start().context""",
}
#: Prints the seconds from the end of the imports until the watcher serves a pair and is ready.
TIMED = """
import time
from reloader.embedded import ManagedCertificate, SecretWatcher
began = time.monotonic()
with {} as watcher:
    while not watcher.ready:
        time.sleep(0.002)
    print(time.monotonic() - began)
"""


def measure(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """The servers take turns, so that they meet the same noise."""
    (files := folder / unique("embedded")).mkdir()
    new_ca().issue().write(files, "tls")
    samples = defaultdict(list)
    for _ in range(STARTS):
        namespace, port = Namespace(cluster, folder), free_port()
        webhook = Registration(namespace, port).reference
        rules, cluster_rules = documented_rbac("webhook.yaml", namespace.name)
        kubeconfig = namespace.kubeconfig(rules, [*cluster_rules, *documented_rules("ClusterRole")])
        environment = clean_environment() | {"KUBECONFIG": str(kubeconfig)}
        for name, context in CONTEXTS.items():
            program = f"PORT, WEBHOOK = {port}, {webhook!r}{SERVER.format(context)}"
            started = time.monotonic()
            with Daemon([sys.executable, "-c", program], files / "log", env=environment, cwd=files) as server:
                server.until(lambda port=port: listens(port), "it listened")
                waited, cpu = time.monotonic() - started, cpu_seconds(server.process.pid)
                time.sleep(1)
                samples[name].append((waited * 1000, cpu * 1000, resident_mib(server.process.pid)))
        namespace.close()

    medians = {name: list(map(statistics.median, zip(*rows, strict=True))) for name, rows in samples.items()}
    floor = medians.pop(FLOOR)
    targets = {"Start": SLOWEST_START, "Memory": round(1 + MOST_ADDED_MIB / floor[2], 3)}
    for index, (what, unit) in enumerate((("Start", "ms"), ("CPU to start", "ms"), ("Memory", "MiB"))):
        for name, values in medians.items():
            target = targets.get(what) if name == "SecretWatcher" else None
            yield Figure(f"{what}, FastAPI with {name}", values[index], unit, floor[index], at_most=target)
            yield Figure("  of which the watcher adds", values[index] - floor[index], unit)


def remote(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """Each start goes through the delayed link. Its floor is the same start without the link."""
    with delayed(cluster) as far:
        for count in CALLERS:
            times = defaultdict(lambda: defaultdict(list))
            for _ in range(REMOTE_STARTS):
                for server in (far, cluster.url):
                    for name, seconds in starts(Namespace(cluster, folder), server, count):
                        times[name][server].append(seconds * 1000)
            for name, by_server in times.items():
                ours, floor = map(statistics.median, by_server.values())
                yield Figure(f"Behind 40 ms, {count} callers: {name}", ours, "ms", floor)


def starts(namespace: Namespace, server: str, count: int) -> Iterator[tuple[str, float]]:
    """ManagedCertificate goes first. It issues the Secret that the others follow, and injects its CA."""
    folder, inject = namespace.folder, [caller(namespace, "validating", b"").reference for _ in range(count)]
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token}, server=server)
    managed = f"ManagedCertificate('tls', service='webhook', inject={inject})"
    environment = clean_environment() | {"KUBECONFIG": str(kubeconfig)}
    for name, watcher in (
        ("ManagedCertificate, new", managed),
        ("ManagedCertificate, again", managed),
        ("SecretWatcher", "SecretWatcher('tls')"),
    ):
        printed = subprocess.check_output([sys.executable, "-c", TIMED.format(watcher)], env=environment)
        yield name, float(printed)

    (directory := folder / unique("certs")).mkdir()
    with observer("flips", directory) as flipped:
        started = time.monotonic()
        with Sidecar(folder, secret="tls", KUBECONFIG=kubeconfig, cert_dir=directory):
            yield "`run` to first pair", flipped() - started
    started = time.monotonic()
    with Sidecar(folder, "--once", secret="tls", KUBECONFIG=kubeconfig) as run:
        assert run.process.wait() == 0
        yield "`run --once`", time.monotonic() - started
    namespace.close()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

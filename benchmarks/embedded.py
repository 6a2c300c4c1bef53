"""The start time and the memory that each watcher adds to a FastAPI server on uvicorn."""

import socket
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, cpu_seconds, resident_mib
from tests.embedded.rig import documented_rbac
from tests.harness.certs import new_ca
from tests.harness.cluster import Cluster, Namespace, documented_rules, unique
from tests.harness.command import clean_environment
from tests.harness.controlplane import Daemon
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration

STARTS = 9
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
    for index, (what, unit) in enumerate((("Start", "ms"), ("CPU to start", "ms"), ("Memory", "MiB"))):
        for name, values in medians.items():
            yield Figure(f"{what}, FastAPI with {name}", values[index], unit, floor[index])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

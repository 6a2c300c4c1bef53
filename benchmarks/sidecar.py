"""The sidecar's latency, start-up, memory and idle cost."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.figures import Figure, cpu_seconds, peak_mib, resident_mib
from reloader.issuer.config.definitions import SIGNER_DEFAULTS, TARGET_DEFAULTS
from reloader.issuer.config.parse import service_hosts
from reloader.kube.credentials import SERVICE_ACCOUNT
from reloader.pki import issue
from reloader.pki.keys import KeyType, generate_key
from tests.harness import images
from tests.harness.callers import caller, crd
from tests.harness.certs import b64, new_ca
from tests.harness.cluster import Cluster, Namespace, documented_rules, unique
from tests.harness.command import Sidecar
from tests.harness.controlplane import Daemon, control_plane
from tests.harness.gated import may_read
from tests.harness.relay import Relay
from tests.harness.waiting import until
from tests.harness.webhook import Registration

#: What any Python sidecar with these libraries pays.
FLOOR = "import aiohttp.web, aiofiles, cryptography.x509, prometheus_client"
WRITES, STARTS, ROTATIONS, UNRELATED, IDLE_SECONDS = 1_000, 15, 5_000, 10_000, 310
NAMES, WEBHOOKS, GATED_WRITES, RENEWAL_KEYS = 50, 100, 300, 40
CRDS, CRD_FIELDS = 1_000, 800
IMAGE_BUDGET_MIB, PRIVATE_BUDGET_MIB = 70, 28
LABELS = {"name": "webhook", "managed-by": "secrets-manager", "manager-identity": "test"}


@contextmanager
def observer(*arguments: object, token: str = "") -> Iterator[Callable[[], float]]:
    command = [sys.executable, Path(__file__).with_name("observers.py"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TOKEN": token}) as process:
        try:
            process.stdout.readline()
            yield lambda: float(process.stdout.readline())
        finally:
            process.kill()


def renewals(kind: KeyType) -> Iterator[dict[str, bytes]]:
    """A Secret's files as our issuer makes them. RSA keys are slow to make, so a few take turns."""
    now, hosts = datetime.now(UTC), service_hosts("webhook", "policy")
    ca = issue.new_ca(issue.subject_name("policy_ca"), generate_key(kind), SIGNER_DEFAULTS.lifetime, now)
    for key in itertools.cycle([generate_key(kind) for _ in range(RENEWAL_KEYS)]):
        yield issue.serving_pair(ca, key, list(hosts), TARGET_DEFAULTS.lifetime, now).parts() | {
            "ca.crt": ca.cert_pem
        }


def on_auto(namespace: Namespace, **cluster: str) -> Path:
    """A kubeconfig with the documented RBAC, under which the gate finds its callers."""
    return namespace.kubeconfig(cluster_rules=documented_rules("ClusterRole"), **cluster)


def latency(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """The two are written in turn, so that they meet the same noise and do not compete for a core."""
    for label, kind in (("P-256", KeyType.ECDSA_P256), ("RSA-3072", KeyType.RSA_3072)):
        namespace, renewal = Namespace(cluster, folder), renewals(kind)
        namespace.put_secret("ours", next(renewal), **LABELS)
        version = namespace.put_secret("bare", {}, floor="yes")["metadata"]["resourceVersion"]
        path = f"{namespace.path}/secrets?watch=true&labelSelector=floor&resourceVersion={version}"
        ours, floor = [], []
        with (
            Sidecar(folder, KUBECONFIG=on_auto(namespace)) as sidecar,
            observer("flips", sidecar.wait_ready().directory) as flipped,
            observer("watch", cluster.port, cluster.folder / "ca.crt", path, token=cluster.token) as seen,
        ):
            for _ in range(WRITES):
                files = next(renewal)
                for name, labels, arrival, times in (
                    ("ours", LABELS, flipped, ours),
                    ("bare", {"floor": "yes"}, seen, floor),
                ):
                    time.sleep(0.02)
                    started = time.monotonic()
                    namespace.put_secret(name, files, **labels)
                    times.append((arrival() - started) * 1000)
        median, p99 = statistics.median, lambda times: statistics.quantiles(times, n=100)[98]
        yield Figure(
            f"Secret write to pair, {label}, median", median(ours), "ms", median(floor), at_most=1.45
        )
        yield Figure(f"Secret write to pair, {label}, p99", p99(ours), "ms", p99(floor))


def start(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    namespace = Namespace(cluster, folder)
    namespace.rotate(new_ca().issue().files)
    kubeconfig, ours, once, floor = on_auto(namespace), [], [], []
    for _ in range(STARTS):
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", FLOOR], check=True)
        floor.append((time.monotonic() - started) * 1000)

        (directory := folder / unique("certs")).mkdir()
        with observer("flips", directory) as flipped:
            started = time.monotonic()
            with Sidecar(folder, KUBECONFIG=kubeconfig, cert_dir=directory):
                ours.append((flipped() - started) * 1000)

        started = time.monotonic()
        with Sidecar(folder, "--once", KUBECONFIG=kubeconfig) as run:
            assert run.process.wait() == 0
            once.append((time.monotonic() - started) * 1000)
    median = statistics.median
    yield Figure("Start to first pair, median", median(ours), "ms", median(floor), at_most=1.0)
    yield Figure("`run --once`, start to exit, median", median(once), "ms", median(floor), at_most=1.3)


def names(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """Each name has a host of its own, and every webhook has the same caBundle."""

    def cost(count: int) -> float:
        namespace, ca = Namespace(cluster, folder), new_ca()
        registration = Registration(namespace, *range(1, WEBHOOKS + 1), ca_bundle=ca.pem)
        hosts = [f"webhook-{index}.{namespace.name}.svc" for index in range(count)]
        services = [
            {"name": f"webhook-{index % count}", "namespace": namespace.name} for index in range(WEBHOOKS)
        ]
        configs = [{"service": service, "caBundle": b64(ca.pem)} for service in services]
        changes = [
            {"op": "replace", "path": f"/webhooks/{n}/clientConfig", "value": c}
            for n, c in enumerate(configs)
        ]
        cluster.patch(registration.path, changes)

        def rotate(index: int) -> None:
            namespace.put_secret(f"n{index}", ca.issue(hosts[index]).files, **LABELS | {"name": f"n{index}"})

        for index in range(count):
            rotate(index)
        settings = {
            "trust": registration.reference,
            "settle": 0,
            "KUBECONFIG": may_read(namespace, registration.path),
        }
        with Sidecar(
            folder, server_secret_name=",".join(f"n{n}" for n in range(count)), **settings
        ) as sidecar:
            with observer("flips", sidecar.wait_ready().directory / ("n0" if count > 1 else "")) as flipped:
                before = cpu_seconds(sidecar.process.pid)
                for _ in range(GATED_WRITES):
                    rotate(0)
                    flipped()
                    time.sleep(0.02)
            spent = cpu_seconds(sidecar.process.pid) - before
        namespace.close()
        return spent / GATED_WRITES * 1000

    yield Figure(
        f"CPU for a rotation, {NAMES} names, {WEBHOOKS} webhooks", cost(NAMES), "ms", cost(1), at_most=2
    )


def memory(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    def settled(daemon: Daemon) -> float:
        time.sleep(3)
        return resident_mib(daemon.process.pid)

    with Daemon([sys.executable, "-c", f"{FLOOR}, time; time.sleep(60)"], folder / "floor.log") as bare:
        floor = settled(bare)
    namespace, ca = Namespace(cluster, folder), new_ca()
    namespace.put_secret("ours", ca.issue().files, **LABELS)
    kubeconfig = on_auto(namespace)
    with Sidecar(folder, KUBECONFIG=kubeconfig) as sidecar:
        idle = settled(sidecar.wait_ready())
        yield Figure("Idle resident memory", idle, "MiB", floor, at_most=1.25)
        with observer("flips", sidecar.directory) as flipped:
            for _ in range(ROTATIONS):
                namespace.put_secret("ours", ca.issue().files, **LABELS)
                flipped()
        yield Figure(f"Memory after {ROTATIONS:,} rotations", settled(sidecar), "MiB", idle, at_most=1.05)

    files = ca.issue().files
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: namespace.put_secret(f"unrelated-{index}", files), range(UNRELATED)))
    with Sidecar(folder, KUBECONFIG=kubeconfig) as sidecar:
        crowded = settled(sidecar.wait_ready())
    yield Figure(f"Memory beside {UNRELATED:,} unrelated Secrets", crowded, "MiB", idle, at_most=1.05)


def private_mib(pid: int) -> float:
    """Return the resident memory that no file backs. The rest is shared by the pods of a node."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


@contextmanager
def unpacked_image() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as root, tarfile.open(images.product()) as archive:
        for layer in json.load(archive.extractfile("manifest.json"))[0]["Layers"]:
            subprocess.run(["tar", "-xC", root], input=archive.extractfile(layer).read(), check=True)
        yield Path(root)


def image(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """Build the image, and run the sidecar in it under a pod's credentials. Each floor is a budget."""
    if os.geteuid():
        print("The benchmark `image` is left out, since it needs root.", file=sys.stderr)
        return
    namespace, ca = Namespace(cluster, folder), new_ca()
    caller(namespace, "validating", ca)
    namespace.rotate(ca.issue(f"webhook.{namespace.name}.svc").files)
    token, _ = namespace.pod_token(namespace.account(cluster_rules=documented_rules("ClusterRole")))
    with unpacked_image() as root:
        size = sum(path.lstat().st_size for path in root.rglob("*") if not path.is_dir())
        yield Figure("The image, unpacked", size / 2**20, "MiB", IMAGE_BUDGET_MIB, at_most=1)

        (root / "proc").mkdir(exist_ok=True)
        (mounted := root / SERVICE_ACCOUNT.relative_to("/")).mkdir(parents=True)
        for name, text in {
            "token": token,
            "namespace": namespace.name,
            "ca.crt": cluster.ca.pem.decode(),
        }.items():
            (mounted / name).write_text(text)
        with Sidecar(
            folder,
            program=("unshare", f"--root={root}", "--mount-proc", "/opt/reloader/bin/reloader"),
            cert_dir=Path("/tmp/certs"),
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=cluster.port,
        ) as sidecar:
            sidecar.shows("reloader_trusted", 1)
            time.sleep(3)
            private = private_mib(sidecar.process.pid)
    namespace.close()
    yield Figure("Idle private memory, in the image", private, "MiB", PRIVATE_BUDGET_MIB, at_most=1)


def crds(_shared: Cluster, folder: Path) -> Iterator[Figure]:
    """In a cluster of its own, with no controller to delete them again. Each CRD is about 200 KB of JSON."""
    field = {"type": "object", "description": "A field of a resource, " * 7 + "described—at length."}
    nested = field | {"properties": {f"inner{n}": field for n in range(9)}}
    properties = {f"outer{n}": nested for n in range(CRD_FIELDS // 8)}
    with control_plane(on_disk=True) as cluster:
        namespace, ca = Namespace(cluster, folder), new_ca()
        host, kubeconfig = f"webhook.{namespace.name}.svc", on_auto(namespace)
        called = caller(namespace, "crd", ca)

        def through_a_change_of_ca() -> tuple[float, float, float, float]:
            """Return the idle and the peak memory, and the times to the first pair and to the change."""
            called.trust(ca, new := new_ca("new"))
            namespace.put_secret("ours", ca.issue(host).files)
            (directory := folder / unique("certs")).mkdir()
            with observer("flips", directory) as flipped:
                started = time.monotonic()
                with Sidecar(
                    folder, secret="ours", settle=0, cert_dir=directory, KUBECONFIG=kubeconfig
                ) as sidecar:
                    first_pair = flipped() - started
                    sidecar.shows("reloader_trusted", 1, timeout=600)
                    idle, started = resident_mib(sidecar.process.pid), time.monotonic()
                    namespace.put_secret("ours", new.issue(host).files)
                    change = flipped() - started
                    return idle, peak_mib(sidecar.process.pid), first_pair * 1000, change

        idle, _, first_alone, change_alone = through_a_change_of_ca()
        for number in range(CRDS):
            crd(namespace, f"large-{number}", properties=properties)
        _, peak, first, change = through_a_change_of_ca()
    yield Figure(f"Peak memory beside {CRDS:,} large CRDs", peak, "MiB", idle, at_most=1.3)
    yield Figure("Start to first pair beside those", first, "ms", first_alone)
    yield Figure("The search before a change of CA", change, "s", change_alone)


@contextmanager
def idling(cluster: Cluster, folder: Path) -> Iterator[Callable[[], Iterator[Figure]]]:
    """An idle sidecar, left running beside the other benchmarks. Call the result for its cost so far."""
    namespace = Namespace(cluster, folder)
    namespace.rotate(new_ca().issue().files)
    with (
        Relay(cluster) as relay,
        Sidecar(folder, KUBECONFIG=on_auto(namespace, server=relay.url)) as sidecar,
    ):
        sidecar.wait_ready()
        until(relay.streaming)
        started, cpu, requests = time.monotonic(), cpu_seconds(sidecar.process.pid), len(relay.seen)

        def cost() -> Iterator[Figure]:
            time.sleep(max(0, started + IDLE_SECONDS - time.monotonic()))  # At least one sync period.
            seconds = time.monotonic() - started
            yield Figure(
                "Idle CPU, millicores", (cpu_seconds(sidecar.process.pid) - cpu) / seconds * 1000, "m"
            )
            yield Figure("Idle API requests", (len(relay.seen) - requests) / seconds * 3600, "/h")

        yield cost

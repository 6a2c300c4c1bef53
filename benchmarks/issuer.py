"""The issuer's cost for 1,000 targets and for 1,000 definitions, and its commands' time from a laptop."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import urllib3
import yaml

from benchmarks.figures import Figure, cpu_seconds, peak_mib, resident_mib
from benchmarks.link import delayed
from tests.harness.cluster import VALIDATING, Cluster, Namespace, rule
from tests.harness.command import Reloader
from tests.harness.controlplane import ApiServer
from tests.harness.webhook import Load

FEW, MANY = 100, 1_000
NAMESPACES = 10
OUTAGE_SECONDS = 30
#: The client keeps an idle connection for 15 s.
REST_SECONDS = 35
USUAL, LARGE = 20, 200
#: The most seconds for the large config, behind the link.
TARGETS = {
    "dry run, nothing to do": 5,
    "first dry run": 5,
    "--once, nothing to do": 2,
    "--once, nothing to do, by name": 2,
}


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
    """At rest and through an outage. The API server is one of its own, since it is killed."""
    for by_name in (False, True):
        name = f"Issuer, {MANY:,} {'by name' if by_name else 'definitions'}"
        with ApiServer(cluster.folder) as server:
            own = server.wait_ready()
            namespaces = [Namespace(own, folder) for _ in range(NAMESPACES)]
            config = _config(folder, [one for each in namespaces for one in _many(each, MANY // NAMESPACES)])
            token = _token_by_name(namespaces, MANY // NAMESPACES) if by_name else own.token
            kubeconfig = namespaces[0].kubeconfig(user={"token": token})
            with Reloader(folder, "issue", config=config, KUBECONFIG=kubeconfig) as issuer:
                issuer.until(
                    lambda: issuer.output().count("issuing a leaf") >= MANY, "it issued", timeout=600
                )
                yield from _at_rest(name, issuer.process.pid, has_targets=not by_name)
                yield from _through_an_outage(name, issuer, server)


def _many(namespace: Namespace, count: int) -> list[dict]:
    """Make definitions that have a signer, a bundle and a target each."""
    return [
        {
            "signer": {"secret": f"{namespace.name}/ca-{index}"},
            "bundle": {"configMap": f"{namespace.name}/bundle-{index}"},
            "targets": [{"secret": f"{namespace.name}/target-{index}", "service": f"service-{index}"}],
        }
        for index in range(count)
    ]


def _wide(namespace: Namespace, count: int) -> list[dict]:
    """Make one definition with many targets, and a webhook configuration to inject for each."""
    inject, targets = [], []
    for index in range(count):
        name, service = f"{namespace.name}-{index}", f"service-{index}"
        webhook = {
            "name": "hook.example.com",
            "clientConfig": {"service": {"namespace": namespace.name, "name": service}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        namespace.own(VALIDATING, {"metadata": {"name": name}, "webhooks": [webhook]})
        inject.append(f"validatingwebhookconfiguration/{name}")
        targets.append({"secret": f"target-{index}", "service": service})
    return [{"signer": {"secret": "ca-0"}, "inject": inject, "targets": targets}]


def _config(folder: Path, certificates: list[dict]) -> Path:
    config = folder / "definitions.yaml"
    config.write_text(yaml.safe_dump({"certificates": certificates}))
    return config


def _token_by_name(namespaces: list[Namespace], count: int) -> str:
    """Make an account with the rights that the chart gives for `_many` in each namespace."""
    names = " ".join(f"{stem}-{index}" for stem in ("ca", "bundle", "target") for index in range(count))
    rules = [
        rule("", "secrets configmaps", "get list watch update", names),
        rule("", "secrets configmaps events", "create"),
    ]
    account = namespaces[0].account([])
    for namespace in namespaces:
        namespaces[0].grant(account, rules, namespace.name)
    return namespaces[0].token(account)


def _at_rest(name: str, pid: int, *, has_targets: bool) -> Iterator[Figure]:
    time.sleep(REST_SECONDS)
    sockets = sum(each.is_socket() for each in Path(f"/proc/{pid}/fd").iterdir())
    at_most = 1 if has_targets else None
    yield Figure(f"{name}, memory at rest", resident_mib(pid), "MiB", 160, at_most=at_most)
    yield Figure(f"{name}, connections at rest", sockets, "", 99, at_most=at_most)


def _through_an_outage(name: str, issuer: Reloader, server: ApiServer) -> Iterator[Figure]:
    pid, waits = issuer.process.pid, []
    health = f"http://{issuer.logged('serving metrics and health on ')['message'].split()[-1]}/healthz"

    def ask_for_health() -> bool:
        asked = time.monotonic()
        status = urllib3.request("GET", health, retries=False, timeout=30).status
        waits.append(time.monotonic() - asked)
        return status != 200

    with Load(ask_for_health, pause=0.25) as probes:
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


def remote(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """Time each command behind the link, for many definitions and for one with many webhooks."""
    with delayed(cluster) as server:
        for what, make in (("definitions", _many), ("webhooks", _wide)):
            for count in (USUAL, LARGE):
                with closing(Namespace(cluster, folder)) as namespace:
                    config = _config(folder, make(namespace, count))
                    token = _token_by_name([namespace], count) if make is _many else None
                    for command, seconds in _commands(namespace, server, config, token):
                        target = TARGETS.get(command) if (make, count) == (_many, LARGE) else None
                        name = f"40 ms, {count} {what}, {command}"
                        yield Figure(name, seconds, "s", target, at_most=1)


def _commands(
    namespace: Namespace, server: str, config: Path, token_by_name: str | None
) -> Iterator[tuple[str, float]]:
    def timed(*arguments: str, token: str = namespace.cluster.token) -> float:
        kubeconfig = namespace.kubeconfig(user={"token": token}, server=server)
        started = time.monotonic()
        with Reloader(namespace.folder, *arguments, config=config, settle="0", KUBECONFIG=kubeconfig) as run:
            assert run.process.wait(600) == 0, run.output()
            return time.monotonic() - started

    yield "first dry run", timed("issue", "--dry-run")
    yield "first --once", timed("issue", "--once")
    yield "dry run, nothing to do", timed("issue", "--dry-run")
    yield "--once, nothing to do", timed("issue", "--once")
    if token_by_name:
        yield "--once, nothing to do, by name", timed("issue", "--once", token=token_by_name)
    yield "status", timed("status")
    yield "rotate", timed("rotate", "ca-0")
    yield "--once, one rotation", timed("issue", "--once")

"""The commands that read a cluster, behind a 40 ms link, and what one change costs `audit --serve`.

Each program has a namespace, a webhook, a Service, a pod, a Secret and two CRDs. There is no kubelet, so its
Service is an ExternalName that leads to a server on loopback, and no handshake takes a port-forward.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.audit import add_crds
from benchmarks.figures import Figure
from benchmarks.link import delayed
from tests.audit.site import Hook, Site
from tests.harness import certs
from tests.harness.cluster import Cluster, Namespace
from tests.harness.command import Reloader
from tests.harness.controlplane import control_plane
from tests.harness.relay import Relay

USUAL, MANY = 14, 140
#: In seconds, at the usual size.
TARGETS = {"audit": 2, "adopt": 2, "adopt --undo": 2, "doctor": 1.3}
#: Ten times the size may take this many times as long.
GROWTH = 4
_RUNS = 3

_Program = tuple[Site, Hook]


def measure(_shared: Cluster, folder: Path) -> Iterator[Figure]:
    """It has a control plane of its own, since the audit dials whatever is registered there."""
    with control_plane() as cluster, delayed(cluster) as server, ExitStack() as stack:
        kubeconfig, ca = cluster.write_kubeconfig(folder / "laptop", server=server), certs.new_ca()

        def add(_number: int) -> _Program:
            return _install(stack.enter_context(closing(Site(Namespace(cluster, folder)))), ca)

        with ThreadPoolExecutor(4) as pool:
            programs = list(pool.map(add, range(USUAL)))
            usual = _time_commands(programs, kubeconfig)
            programs += pool.map(add, range(USUAL, MANY))
        many = _time_commands(programs, kubeconfig)
        whole, one_change = _requests_of_serve(*programs[0])
    for command, target in TARGETS.items():
        name = f"`{command}` behind 40 ms"
        yield Figure(f"{name}, {USUAL} webhooks", usual[command], "s", target, at_most=1)
        yield Figure(f"{name}, {MANY} webhooks", many[command], "s", usual[command], at_most=GROWTH)
    yield Figure(f"`audit --serve`, one change among {MANY}", one_change, "reqs", whole, at_most=0.015)


def _install(site: Site, ca: certs.Cert) -> _Program:
    leaf = ca.issue(site.host("web"))
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    site.namespace.put_secret("tls", leaf.files | {"ca.crt": ca.pem})
    add_crds(site.cluster, site.namespace.name)
    return site, site.webhook("web", site.calls("web", site.serve(leaf), ca.pem))


def _time_commands(programs: list[_Program], kubeconfig: Path) -> dict[str, float]:
    (site, _), references = programs[0], [hook.reference for _, hook in programs]

    def best(*arguments: str) -> float:
        return min(_seconds(site.namespace.folder, kubeconfig, *arguments) for _ in range(_RUNS))

    seconds = {
        "audit": best("audit"),
        "adopt": best("adopt", *references),
        "doctor": best("doctor", "--secret=tls", f"--namespace={site.namespace.name}", "--cert-dir=absent"),
    }
    definitions = [
        {
            "signer": {"secret": f"{each.namespace.name}/ca"},
            "inject": [hook.reference],
            "targets": [{"secret": f"{each.namespace.name}/tls", "service": f"{each.namespace.name}/web"}],
        }
        for each, hook in programs
    ]
    deployment = Site(Namespace(site.cluster, site.namespace.folder)).issuer({"certificates": definitions})
    seconds["adopt --undo"] = best("adopt", "--undo", *references)
    site.cluster.delete(deployment)
    return seconds


def _seconds(folder: Path, kubeconfig: Path, *arguments: str) -> float:
    started = time.monotonic()
    with Reloader(folder, *arguments, KUBECONFIG=kubeconfig) as command:
        assert command.process.wait() == 0, command.output()
        return time.monotonic() - started


def _requests_of_serve(site: Site, hook: Hook) -> tuple[int, int]:
    """Return the reads of the first audit, and those that a new failure policy in one webhook causes."""
    with Relay(site.cluster) as relay:
        kubeconfig = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)
        with Reloader(site.namespace.folder, "audit", "--serve", KUBECONFIG=kubeconfig) as running:
            running.wait_ready()
            whole = len(relay.lists())
            site.cluster.patch(
                hook.path, [{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]
            )
            running.shows("reloader_audit_state", 1, impact="skips")
            return whole, len(relay.lists()) - whole

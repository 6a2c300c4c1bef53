"""The client certificate roles behind the 40 ms link. Each floor is the same run without the link."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import urllib3

from benchmarks.figures import Figure
from benchmarks.link import delayed
from benchmarks.signer import SIGNER_NAME, submit_approved
from tests.enroll.agent import Agent
from tests.harness.cluster import Cluster, Namespace, rule, unique
from tests.harness.command import Reloader
from tests.proxy.rig import Proxy, configure
from tests.signer.desk import CSRS

USUAL, MANY = 50, 500


def remote(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    with delayed(cluster) as far:
        for name, run in {
            "`enroll --once`": _enroll,
            "RotatingClient, entering": _enter,
            **{f"`sign`, {count} requests": partial(_sign, count) for count in (USUAL, MANY)},
            **{f"`proxy`, {count} requests": partial(_proxy, count) for count in (USUAL, MANY)},
        }.items():
            ours, floor = (_seconds(run, cluster, folder, url) for url in (far, cluster.url))
            yield Figure(f"Behind 40 ms: {name}", ours, "s", floor)


def _seconds(run, cluster: Cluster, folder: Path, server: str) -> float:
    """`run` sets things up, and returns what is timed."""
    (own := folder / unique("run")).mkdir()
    with closing(Namespace(cluster, own)) as namespace, ExitStack() as stack:
        timed = run(namespace, server, stack)
        started = time.monotonic()
        timed()
        return time.monotonic() - started


def _agent(namespace: Namespace, stack: ExitStack) -> Agent:
    agent = Agent(
        namespace, lambda *words, **more: stack.enter_context(Reloader(namespace.folder, *words, **more))
    )
    agent.start_signer()
    return agent


def _enroll(namespace: Namespace, server: str, stack: ExitStack):
    agent = _agent(namespace, stack)
    kubeconfig = namespace.kubeconfig(user={"token": agent.token}, server=server)

    def enroll() -> None:
        assert agent.enroll("--once", KUBECONFIG=kubeconfig).process.wait() == 0

    return enroll


def _enter(namespace: Namespace, server: str, stack: ExitStack):
    agent = _agent(namespace, stack)

    async def enter() -> None:
        async with agent.client(configuration=agent.configuration(host=server)):
            pass

    return lambda: asyncio.run(enter())


def _sign(count: int, namespace: Namespace, server: str, stack: ExitStack):
    cluster, folder, batch = namespace.cluster, namespace.folder, unique("batch")
    stack.callback(cluster.delete, f"{CSRS}?labelSelector=batch={batch}")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(submit_approved, cluster, batch), range(count)))
    settings = dict(zip(("ca_cert_file", "ca_key_file"), cluster.client_ca.write(folder), strict=True))
    settings["KUBECONFIG"] = cluster.write_kubeconfig(folder / "signer", server=server)

    def sign() -> None:
        signer = stack.enter_context(Reloader(folder, "sign", signer_name=SIGNER_NAME, **settings))
        signer.until(lambda: signer.output().count('"issued ') >= count, "it signed them all")

    return sign


def _proxy(count: int, namespace: Namespace, server: str, stack: ExitStack):
    """Sixteen clients share the requests."""
    token = namespace.token(namespace.account([rule("", "configmaps", "list")]))
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    proxy = stack.enter_context(Proxy(namespace, server=server)).wait_listening()
    pool = urllib3.PoolManager(ssl_context=proxy.context(), maxsize=16, retries=False)

    def get(_number: int) -> int:
        url = f"{proxy.url}{namespace.path}/configmaps"
        return pool.request("GET", url, headers={"Authorization": f"Bearer {token}"}).status

    def get_all() -> None:
        with ThreadPoolExecutor(16) as threads:
            assert set(threads.map(get, range(count))) == {200}

    return get_all

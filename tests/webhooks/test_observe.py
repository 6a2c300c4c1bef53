"""From entries to served chains, on the real API server and by real handshakes."""

import asyncio
import socket
import ssl
from contextlib import closing, suppress

import pytest

from reloader.kube.cabundles import Entry, Reference, ServicePort
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.observe import observe
from reloader.webhooks.routes import Endpoint, Route
from tests.audit.site import Site
from tests.harness.relay import answer
from tests.harness.waiting import free_port


@pytest.fixture
def site(namespace, stack):
    return stack.enter_context(closing(Site(namespace)))


@pytest.fixture
async def client(site):
    async with connect(default_loader(str(site.kubeconfig))) as client:
        yield client


def url(port):
    return Entry("", "", "127.0.0.1", b"", port=port)


async def seen(client, entry, **options):
    return (await observe(client, [entry], **{"is_inside": False} | options))[entry]


async def test_each_entry_gets_the_chain_of_its_own_server(site, client, ca):
    site.service("web")
    leaves = [ca.issue(site.host("web")) for _ in range(2)]
    hooks = [site.webhook(f"web-{n}", site.calls("web", site.serve(leaf))) for n, leaf in enumerate(leaves)]
    entries = [Reference.parse(hook.reference).entries(site.cluster.get(hook.path))[0] for hook in hooks]

    found = await observe(client, entries, is_inside=False)

    assert [[chain.leaf for chain in found[entry].chains.values()] for entry in entries] == [
        [leaf.parsed] for leaf in leaves
    ]
    assert [served.gap for served in found.values()] == [None, None] and not site.requests


async def test_what_is_not_seen_is_a_gap_and_no_error(site, client):
    gone = Entry("", "", site.host("gone"), b"", ServicePort(site.namespace.name, "gone", 443))
    async with connect(default_loader(str(site.namespace.kubeconfig(rules=[])))) as without_rights:
        forbidden = await seen(without_rights, gone)

    gaps = [forbidden.gap, (await seen(client, gone)).gap, (await seen(client, url(free_port()))).gap]

    assert [gap.reason for gap in gaps] == ["forbidden", "no_service", "unreachable"]


async def test_a_round_ends_at_its_deadline_and_leaves_no_task(client):
    before = asyncio.all_tasks()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        served = await seen(client, url(silent.getsockname()[1]), seconds=0.2)

    assert "were not all seen" in served.gap.cause and asyncio.all_tasks() == before


@pytest.mark.parametrize(("version", "is_proven"), [("TLSv1_2", False), ("TLSv1_3", True)])
async def test_only_a_finished_handshake_counts(site, client, ca, version, is_proven):
    port = site.serve(ca.issue(), verify_mode=ssl.CERT_REQUIRED, maximum_version=ssl.TLSVersion[version])

    served = await seen(client, url(port))

    assert all(answer.chain for answer in served.answers.values())
    assert (bool(served.chains), served.gap is None) == (is_proven, is_proven)


@pytest.mark.parametrize(
    ("alert", "words", "is_certain"),
    [
        (112, "no certificate to serve", True),
        (80, "no certificate to serve", True),
        (120, "does not offer HTTP/1.1", True),
        (70, "from 1.2 on", True),
        (40, "key exchange", False),
    ],
)
async def test_an_alert_is_certain_only_if_go_would_get_it_too(client, alert, words, is_certain):
    async def refuse(reader, writer):
        await reader.read(65536)
        writer.write(bytes([21, 3, 3, 0, 2, 2, alert]))
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        (found,) = (await seen(client, url(server.sockets[0].getsockname()[1]))).answers.values()

    assert words in found.fault.cause and found.is_certain == is_certain


async def test_a_replica_that_sends_without_end_is_cut_off(client):
    """A client passes over any number of HelloRequests."""

    async def flood(_reader, writer):
        with suppress(OSError), closing(writer):
            while True:
                writer.write(bytes([22, 3, 3, 0, 4, 0, 0, 0, 0]) * 1000)
                await writer.drain()
                await asyncio.sleep(0)

    async with await asyncio.start_server(flood, "127.0.0.1", 0) as server:
        served = await seen(client, url(server.sockets[0].getsockname()[1]))

    assert served.gap.reason == "unverifiable"


async def test_a_service_with_too_many_endpoints_is_refused(site, client, monkeypatch):
    monkeypatch.setattr("reloader.webhooks.observe.MOST_ENDPOINTS", 1)
    site.service("web", ports=[{"port": 443}])
    site.endpoints("web", 9443, "192.0.2.1", "192.0.2.2")
    entry = Entry("", "", site.host("web"), b"", ServicePort(site.namespace.name, "web", 443))

    assert (await seen(client, entry)).gap.reason == "too_large"


@pytest.mark.parametrize("where", ["in a pod", "on a laptop"])
async def test_the_control_planes_loopback_is_not_dialled_from_elsewhere(client, monkeypatch, where):
    async def as_under_kind(_client):
        return ("192.0.2.1:6443",)

    if where == "on a laptop":
        monkeypatch.setattr(Client, "server_addresses", as_under_kind)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        served = await seen(client, url(ours.getsockname()[1]), is_inside=where == "in a pod")
        ours.setblocking(False)

        assert served.gap.reason == "control_plane"
        with pytest.raises(BlockingIOError):
            ours.accept()


async def test_from_outside_it_dials_no_address_of_the_cluster_and_follows_no_redirect(site, ca, relay):
    port = site.serve(ca.issue("web"))
    relay.intercept = lambda seen: answer(307, {"Location": f"{relay.url}/elsewhere"})
    kubeconfig = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)

    async def dial(endpoint, is_inside):
        async with Dialler(client, is_inside=is_inside) as dialler:
            return (await dialler.answers(url(port), Route((endpoint,))))[endpoint]

    async with connect(default_loader(str(kubeconfig))) as client:
        assert (await dial(Endpoint("127.0.0.1", port), True)).chain
        no_pod = await dial(Endpoint("127.0.0.1", port), False)
        redirected = await dial(Endpoint("127.0.0.1", port, pod="team/web"), False)

    assert "not a pod" in no_pod.fault.cause and "answered 307" in redirected.fault.cause
    assert [each.path for each in relay.seen] == ["/api/v1/namespaces/team/pods/web/portforward"]

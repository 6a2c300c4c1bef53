"""Lists and views of objects that others can make large or many."""

from dataclasses import replace
from datetime import timedelta

import pytest

from reloader.errors import Reason
from reloader.kube import client as client_module
from reloader.kube.client import connect
from reloader.kube.resources import CONFIG_MAPS, Query
from reloader.kube.view import View
from reloader.runtime.logs import LONGEST_TEXT
from reloader.sidecar.settings import MAX_MATCHING_BYTES
from reloader.tasks import Background
from tests.harness.command import capped
from tests.harness.waiting import eventually

PERIOD = timedelta(hours=1)


@pytest.fixture
async def client(namespace, monkeypatch):
    token = {"token": namespace.cluster.token}
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig(user=token)))
    async with connect() as client:
        yield client


def put(namespace, name, size=0):
    item = {"metadata": {"name": name}, "data": {"text": "x" * size}}
    namespace.cluster.post(f"{namespace.path}/configmaps", item)


async def test_pages_shrink_for_large_objects_and_grow_again(client, namespace, monkeypatch):
    names, pages, parse = [f"map-{number:02}" for number in range(40)], [], client_module._json
    for number, name in enumerate(names):
        put(namespace, name, 50_000 if number < 4 else 0)
    monkeypatch.setattr(client_module, "_json", lambda body, _: pages.append(len(body)) or parse(body))

    listing = await client.list(Query(CONFIG_MAPS, namespace.name, page_bytes=40_000))

    assert [item["metadata"]["name"] for item in listing.items] == names
    assert max(pages) < 60_000
    assert len(pages) < 12


async def test_a_view_holds_only_what_its_query_keeps(client, namespace):
    def keep(item):
        return {"metadata": item["metadata"]} if item["data"]["text"] else None

    put(namespace, "listed", 1)
    put(namespace, "left-out")
    view = View(client, replace(Query(CONFIG_MAPS, namespace.name), keep=keep), lambda _: None, PERIOD)
    async with Background(view.run):
        await view.tried.wait()
        assert {key: list(item) for key, item in view.items.items()} == {
            f"{namespace.name}/listed": ["metadata"]
        }

        namespace.cluster.patch(f"{namespace.path}/configmaps/listed", {"data": {"text": ""}})
        put(namespace, "watched", 1)

        await eventually(lambda: list(view.items) == [f"{namespace.name}/watched"])
        assert list(view.only) == ["metadata"]


async def test_a_view_that_outgrows_its_limit_says_so_until_there_is_room(client, namespace):
    view = View(client, Query(CONFIG_MAPS, namespace.name, max_bytes=15_000), lambda _: None, PERIOD)
    async with Background(view.run):
        await view.tried.wait()
        for name in "ab":
            put(namespace, name, 10_000)

        await eventually(lambda: view.error)
        assert view.error.reason is Reason.TOO_LARGE

        namespace.cluster.delete(f"{namespace.path}/configmaps/a")
        await eventually(lambda: not view.error)
        assert list(view.items) == [f"{namespace.name}/b"]


def test_the_sidecar_keeps_only_the_pair_of_a_secret_and_limits_what_it_says(sidecar, namespace, ca):
    running = sidecar(hostnames="127.0.0.1", program=capped())
    for _ in range(MAX_MATCHING_BYTES // 2**20):
        namespace.rotate((good := ca.issue()).files | {"keystore": bytes(900_000)})
    running.publishes(good)

    namespace.rotate(ca.issue(*(f"{'a' * 50_000}{number}.example.com" for number in range(3))).files)

    assert len(running.logged("rejected Secret")["message"]) <= LONGEST_TEXT
    running.shows("reloader_syncs_total", 0, result="error")

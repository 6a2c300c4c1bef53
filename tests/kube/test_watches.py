"""Many objects followed by name, under each kind of rights, on the real API server."""

import asyncio
import gc
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from reloader.errors import Reason
from reloader.kube.client import connect
from reloader.kube.named import NamedObject
from reloader.kube.resources import SECRETS, Query, secret_data
from reloader.kube.view import View
from reloader.kube.watches import MOST_LISTED_FOR_EACH, MOST_WATCHED_BY_NAME, Watches
from reloader.tasks import Background
from tests.harness.cluster import rule
from tests.harness.relay import answer
from tests.harness.waiting import eventually

NAMES = [f"secret-{number}" for number in range(MOST_WATCHED_BY_NAME + 1)]
BY_NAME = rule("", "secrets", "list watch", " ".join([*NAMES, "later"]))
ALL = rule("", "secrets", "list watch")


class Follower:
    """An account that follows Secrets through a relay, which shows what it watches."""

    def __init__(self, namespace, relay, monkeypatch):
        self.namespace, self.relay, self.account = namespace, relay, namespace.account([BY_NAME])
        user = {"token": namespace.token(self.account)}
        monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig(user=user, server=relay.url)))
        self.objects, self.errors, self._writes = {}, [], 0

    def grant(self, rule):
        """Returns the path of the binding."""
        self.namespace.grant(self.account, [rule], self.namespace.name)
        return self.namespace._owned[-1]

    @asynccontextmanager
    async def following(self, names=NAMES, period=timedelta(hours=1), **options):
        async with connect() as client:
            self.watches = Watches(client, period, **options)
            for name in names:
                self.follow(name)
            async with Background(self.watches.run):
                yield

    def follow(self, name):
        def changed():
            if error := self.objects[name].error:
                self.errors.append(error)

        self.objects[name] = self.watches.follow(Query.named(SECRETS, name, self.namespace.name), changed)

    async def shares(self):
        await eventually(lambda: self.relay.selectors() == [""] and self._are_read())

    async def watches_by_name(self):
        selectors = sorted(f"metadata.name={name}" for name in self.objects)
        await eventually(lambda: sorted(self.relay.selectors()) == selectors)

    async def sees_a_write(self, name=NAMES[0]):
        self._writes += 1
        data, named = {"count": str(self._writes).encode()}, self.objects[name]
        self.namespace.put_secret(name, data)
        await eventually(lambda: named.item and secret_data(named.item) == data)

    def _are_read(self):
        return all(named.synced for named in self.objects.values())


@pytest.fixture
def follower(namespace, relay, monkeypatch):
    return Follower(namespace, relay, monkeypatch)


async def test_one_watch_serves_all_and_keeps_no_unrelated_secret(follower, namespace):
    def in_memory():
        gc.collect()
        mappings = (each for each in gc.get_objects() if type(each) is dict and "metadata" in each)
        names = [each["metadata"] for each in mappings if type(each["metadata"]) is dict]
        return {each.get("name") for each in names if each.get("namespace") == namespace.name}

    follower.grant(ALL)
    namespace.put_secret("listed", {"password": b"unrelated"})
    async with follower.following():
        await follower.shares()
        namespace.put_secret("watched", {"password": b"unrelated"})
        await follower.sees_a_write()
        assert in_memory() == {NAMES[0]}

        namespace.delete_secret(NAMES[0])
        await eventually(lambda: follower.objects[NAMES[0]].item is None)


async def test_a_name_that_is_added_later_is_never_taken_for_absent(follower, namespace):
    follower.grant(ALL)
    namespace.put_secret("later", {})
    async with follower.following():
        await follower.shares()
        follower.follow("later")
        await eventually(follower.objects["later"].tried.is_set)
        assert follower.objects["later"].item

        for name in NAMES[1:]:
            follower.watches.drop(follower.objects.pop(name))
        await follower.watches_by_name()
        await follower.sees_a_write("later")


async def test_a_shared_query_serves_any_number_and_does_not_list_again_for_a_new_name(
    follower, namespace, relay
):
    for number in range(len(NAMES) * MOST_LISTED_FOR_EACH + 1):
        namespace.put_secret(f"unrelated-{number}", {})
    follower.grant(ALL)
    async with follower.following(
        shared_query=lambda kind: Query(kind, namespace.name, keep=lambda item: item)
    ):
        await follower.shares()
        relay.seen.clear()
        follower.follow("later")
        await follower.sees_a_write("later")

    assert relay.lists() == []


async def test_a_name_that_is_added_while_a_shared_query_is_refused_is_read_at_once(
    follower, namespace, relay
):
    def tries():
        return sum("fieldSelector" not in seen.query for seen in relay.seen)

    async with follower.following(
        shared_query=lambda kind: Query(kind, namespace.name, keep=lambda item: item)
    ):
        await follower.watches_by_name()
        later = answer(429, {"Retry-After": "300"})
        relay.intercept = lambda seen: None if "fieldSelector" in seen.query else later
        relay.seen.clear()
        await eventually(tries)
        follower.follow("later")
        await follower.sees_a_write("later")


async def test_an_old_version_that_arrives_during_a_fetch_does_not_outrank_the_reply(follower, namespace):
    follower.grant(rule("", "secrets", "get"))
    namespace.put_secret("later", {"version": b"old"})
    async with connect() as client:
        named = NamedObject(client, Query.named(SECRETS, "later", namespace.name), lambda: None)
        lagging = View(client, named.query, lambda _: None, timedelta(hours=1))
        await lagging.refresh()
        namespace.put_secret("later", {"version": b"new"})

        asyncio.get_running_loop().call_soon(named.copy_from, lagging)
        await named.fetch()

    assert named.synced and secret_data(named.item) == {"version": b"new"}


async def test_a_few_objects_never_list_their_namespace(follower, relay):
    follower.grant(ALL)
    async with follower.following(NAMES[1:]):
        await follower.watches_by_name()

    assert all("fieldSelector" in seen.query for seen in relay.seen)


async def test_a_namespace_that_outgrows_the_gain_is_only_counted(follower, namespace, relay):
    follower.grant(ALL)
    async with follower.following(period=timedelta(seconds=1)):
        await follower.shares()
        for number in range(len(NAMES) * MOST_LISTED_FOR_EACH + 1):
            namespace.put_secret(f"unrelated-{number}", {})
        await follower.watches_by_name()
        relay.seen.clear()
        await eventually(lambda: any("fieldSelector" not in seen.query for seen in relay.seen))
        await follower.sees_a_write()

    unselected = [seen for seen in relay.seen if "fieldSelector" not in seen.query]
    assert all("PartialObjectMetadata" in seen.headers["Accept"] for seen in unselected)
    assert follower.errors == []


async def test_rights_may_widen_and_narrow_without_a_fault(follower, namespace, relay, caplog):
    async with follower.following():
        await follower.watches_by_name()
        await follower.sees_a_write()

        binding = follower.grant(ALL)
        await follower.shares()
        await follower.sees_a_write()

        namespace.cluster.delete(binding)
        # The API server checks the rights only when a watch begins.
        await eventually(lambda: len(relay.selectors()) > 1 or relay.cut())
        await follower.watches_by_name()
        await follower.sees_a_write()

    assert [error for error in follower.errors if error.reason is Reason.FORBIDDEN] == []
    assert "grant" not in caplog.text


async def test_a_right_to_list_all_without_one_to_watch_all_leaves_the_watches_alone(follower, relay):
    def tries():
        return sum("fieldSelector" not in seen.query for seen in relay.watches())

    follower.grant(rule("", "secrets", "list"))
    async with follower.following():
        await follower.watches_by_name()
        await eventually(lambda: tries() >= 3)
        await follower.sees_a_write()

    assert sum("fieldSelector" in seen.query for seen in relay.lists()) == len(NAMES)


async def test_a_namespace_that_cannot_be_listed_whole_is_followed_by_name(follower, relay):
    """The API server answers so if it cannot decrypt one of the Secrets."""
    follower.grant(ALL)
    relay.intercept = lambda seen: None if "fieldSelector" in seen.query else answer(500)
    async with follower.following():
        await follower.watches_by_name()
        await follower.sees_a_write()

    assert follower.errors == []


@pytest.mark.parametrize("code", [500, 503])
async def test_an_outage_is_reported_and_opens_no_watch_by_name(follower, relay, code):
    follower.grant(ALL)
    relay.intercept = lambda _: answer(code)
    async with follower.following():
        await eventually(lambda: len(follower.errors) >= 2 * len(NAMES))
        assert len({seen.query.get("fieldSelector") for seen in relay.seen}) <= 2
        relay.intercept = lambda _: None
        await follower.shares()

    assert all(named.error is None for named in follower.objects.values())


async def test_a_forbidden_object_gets_advice_for_its_name_alone(follower):
    async with follower.following([*NAMES, "forbidden"]):
        await follower.sees_a_write()
        await follower.objects["forbidden"].tried.wait()

    assert 'resourceNames: ["forbidden"]' in follower.objects["forbidden"].error.remedy

"""Events that wait in the queue, behind an outage or a slow link."""

from itertools import pairwise, product

import pytest

from reloader.backoff import FIRST
from reloader.kube.client import connect
from reloader.kube.events import Recorder
from reloader.kube.resources import SECRETS
from reloader.tasks import Background
from tests.harness.lagging import SlowRelay
from tests.harness.relay import answer
from tests.harness.waiting import eventually

QUEUED, REFUSED = 10, 3


@pytest.mark.parametrize("code", [503, 429])
async def test_an_outage_or_a_throttle_is_waited_out(namespace, relay, monkeypatch, code):
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token}, server=relay.url)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    relay.intercept = lambda _: answer(code) if len(relay.seen) <= REFUSED else None
    secret = {"metadata": {"namespace": namespace.name, "name": "server"}}

    def stored():
        return {event["message"] for event in namespace.cluster.get(f"{namespace.path}/events")["items"]}

    async with connect() as client:
        recorder = Recorder(client, "test")
        for number in range(QUEUED):
            recorder.post(SECRETS, secret, "Counted", str(number))
        async with Background(recorder.run):
            await eventually(lambda: stored() == set(map(str, range(QUEUED))))

    pauses = [later.at - earlier.at for earlier, later in pairwise(relay.seen[: REFUSED + 1])]
    assert min(pauses) >= FIRST / 2


async def test_a_flush_lasts_for_as_long_as_events_are_answered(namespace, monkeypatch):
    monkeypatch.setattr("reloader.kube.events.FLUSH_SECONDS", 2)
    secret = {"metadata": {"namespace": namespace.name, "name": "server"}}
    with SlowRelay(namespace.cluster.port, delay=0.1) as link:
        user, server = {"token": namespace.cluster.token}, f"https://127.0.0.1:{link.port}"
        monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig(user=user, server=server)))
        async with connect() as client:
            recorder = Recorder(client, "test")
            for number in range(30):
                recorder.post(SECRETS, secret, "Counted", str(number))
            async with Background(recorder.run):
                await recorder.flush()

    assert len(namespace.cluster.get(f"{namespace.path}/events")["items"]) == 30


async def test_events_that_go_side_by_side_keep_their_order_for_each_topic(namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig(user={"token": namespace.cluster.token})))
    names, messages = ["one", "two", "three"], list(map(str, range(QUEUED)))

    async with connect() as client:
        recorder = Recorder(client, "test", at_once=16)
        for message, name in product(messages, names):
            recorder.post(
                SECRETS,
                {"metadata": {"namespace": namespace.name, "name": name}},
                "Counted",
                message,
                topic=name,
            )
        async with Background(recorder.run):
            await recorder.flush()

    events = namespace.cluster.get(f"{namespace.path}/events")["items"]
    events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    for name in names:
        assert [event["message"] for event in events if event["involvedObject"]["name"] == name] == messages

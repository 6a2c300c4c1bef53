"""Events that are still in the queue when the API server goes away."""

from itertools import pairwise

from reloader.backoff import FIRST
from reloader.kube.client import connect
from reloader.kube.events import Recorder
from reloader.kube.resources import SECRETS
from reloader.tasks import Background
from tests.harness.relay import answer
from tests.harness.waiting import eventually

QUEUED, REFUSED = 10, 3


async def test_an_outage_does_not_race_through_the_queue(namespace, relay, monkeypatch):
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token}, server=relay.url)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    relay.intercept = lambda _: answer(503) if len(relay.seen) <= REFUSED else None
    secret = {"metadata": {"namespace": namespace.name, "name": "server"}}

    def stored():
        return {event["message"] for event in namespace.cluster.get(f"{namespace.path}/events")["items"]}

    async with connect() as client:
        recorder = Recorder(client, "test")
        for number in range(QUEUED):
            recorder.post(SECRETS, secret, "Counted", str(number))
        async with Background(recorder.run):
            await eventually(lambda: stored() == set(map(str, range(REFUSED, QUEUED))))

    pauses = [later.at - earlier.at for earlier, later in pairwise(relay.seen[: REFUSED + 1])]
    assert min(pauses) >= FIRST / 2

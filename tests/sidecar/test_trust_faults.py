"""The trust gate on a bad day: it never gives up a working pair, and does no worse than no gate."""

import signal
import sys
from datetime import UTC, datetime, timedelta

import pytest

from reloader.sidecar.known_bundles import GRACE
from tests.harness.certs import new_ca
from tests.harness.cluster import VALIDATING
from tests.harness.command import with_clock_ahead
from tests.harness.gated import Gated, holds, may_read, read_rule
from tests.harness.lagging import second_api_server
from tests.harness.relay import answer
from tests.harness.waiting import containing, free_port, until
from tests.harness.webhook import Load, Registration, Webhook


@pytest.fixture
def gated(namespace, sidecar, stack):
    return Gated(namespace, sidecar, stack)


def lists_of_the_object(relay):
    return len([seen for seen in relay.lists() if "validatingwebhook" in seen.path])


def more_lists(relay, count):
    """A hold lists once a second at most, so this also lets that many seconds pass."""
    goal = lists_of_the_object(relay) + count
    until(lambda: lists_of_the_object(relay) >= goal, "more lists")


def copy_of(cluster, path):
    item = cluster.get(path)
    return item | {"metadata": {"name": item["metadata"]["name"]}}


@pytest.mark.parametrize("blip", ["blank", "deleted", "forbidden"])
def test_a_blip_does_not_end_a_hold(gated, cluster, relay, blip):
    running, registration = gated.serve(server=relay.url), gated.registration
    gated.hold_a_stranger()
    item = copy_of(cluster, registration.path)

    if blip == "blank":
        registration.trust()
        more_lists(relay, 1)
        registration.trust(gated.ca)
    elif blip == "deleted":
        cluster.delete(registration.path)
        more_lists(relay, 1)
        cluster.post(VALIDATING, item)
    else:
        refusals = [answer(403)]
        relay.intercept = lambda seen: (
            refusals.pop() if refusals and "validatingwebhook" in seen.path else None
        )
    more_lists(relay, 7)

    running.publishes(gated.leaf).shows("reloader_publishes_total", 1)
    assert registration.admit() is None
    gated.event("LeafHeld")
    assert {each["reason"] for each in gated.events()} == {"LeafHeld"}


def test_a_hold_outlasts_an_outage_of_any_length(gated, relay):
    script = "import signal, time, time_machine; clock = time_machine.travel(time.time()).start(); "
    script += (
        "signal.signal(signal.SIGUSR1, lambda *_: clock.shift(3600)); from reloader import cli; cli.main()"
    )
    running = gated.serve(server=relay.url, program=(sys.executable, "-c", script))
    gated.hold_a_stranger()

    relay.intercept = lambda seen: answer(503)
    relay.cut()
    running.logged("cannot list validatingwebhookconfigurations")
    running.process.send_signal(signal.SIGUSR1)

    running.shows("reloader_gate_blind", 1)
    running.logged("the wall clock jumped")
    running.publishes(gated.leaf).reports("names", "webhook", held=True)
    running.answers("/trustz", 200)
    relay.intercept = lambda seen: None
    running.shows("reloader_gate_blind", 0)
    running.shows("reloader_publishes_total", 1)
    assert gated.registration.admit() is None


def outlast_the_grace(running):
    """Wait until the sidecar has been refused the object for longer than it takes to believe a refusal."""

    def refused_for():
        refusals = [each for each in running.records() if "cannot list validating" in each["message"]]
        times = [datetime.fromisoformat(each["time"]) for each in refusals]
        return max(times) - min(times) if times else timedelta(0)

    running.until(lambda: refused_for() > GRACE + timedelta(seconds=1), "it was refused again and again")


def test_a_hold_outlasts_a_service_account_that_is_made_again(gated, cluster, namespace):
    running = gated.serve(sync_period="1s")
    gated.hold_a_stranger()

    cluster.delete(f"{namespace.path}/serviceaccounts/{gated.account}")
    cluster.post(f"{namespace.path}/serviceaccounts", {"metadata": {"name": gated.account}})
    running.logged("answered 401")
    outlast_the_grace(running)

    running.reports("names", "webhook", held=True)
    running.publishes(gated.leaf).shows("reloader_publishes_total", 1)
    assert gated.registration.admit() is None


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted meanwhile"])
def test_a_hold_outlasts_the_loss_of_all_rights(gated, namespace, restarts):
    running = gated.serve(sync_period="1s")
    gated.hold_a_stranger()

    with namespace.without_rights(gated.account):
        if restarts:
            running.kill()
            running.start()
        outlast_the_grace(running)

    running.reports("source", error=None)
    holds(running, "untrusted")
    assert (running.printed('"published '), gated.registration.admit()) == (1, None)
    running.publishes(gated.write(gated.ca.issue()))


def test_once_goes_on_without_an_object_that_alone_is_forbidden(gated):
    first = gated.start("--once")
    assert first.exit_status() == 0
    leaf = gated.replace_everything()

    second = gated.start("--once", may_read=[], cert_dir=first.directory)

    assert second.exit_status() == 0
    second.publishes(leaf)


def test_without_its_cluster_role_the_gate_holds_nothing_and_says_so(gated, namespace):
    running = gated.serve(may_read=[])
    assert 'grant the verb "list"' in gated.event("GateBlind")["message"]
    running.reports("gate", **{gated.registration.reference: containing('grant the verb "list"')})
    running.shows("reloader_gate_blind", 1, object=gated.registration.reference)

    running.publishes(gated.replace_everything())

    assert "holding" not in running.output()
    gated.registration.wait_in_force()
    namespace.grant(gated.account, [read_rule(gated.registration.path)])
    gated.event("GateRestored")
    running.shows("reloader_trusted", 1)


@pytest.mark.parametrize("dead", ["validatingwebhookconfigurations", "secrets"])
def test_a_dead_watch_does_not_prolong_a_failure(gated, relay, dead):
    running = gated.serve(server=relay.url)
    until(lambda: relay.streaming() == 2)
    relay.stall(dead)

    running.publishes(gated.replace_everything())

    running.shows("reloader_watch_restarts_total", None)
    assert "went silent" not in running.output()
    until(lambda: relay.streaming() == 2, "a new watch")
    gated.registration.wait_in_force()


def test_listing_alone_does_not_prolong_a_hold(gated):
    first = gated.start("--once")
    assert first.exit_status() == 0
    leaf = gated.write((ca := new_ca()).issue())
    running = gated.start(cert_dir=first.directory, watch="false", sync_period="1h", settle=0)
    holds(running, "untrusted")

    gated.registration.trust(gated.ca, ca)

    running.publishes(leaf)


@pytest.mark.parametrize("gate", [True, False], ids=["gate on", "gate off"])
def test_a_renewal_waits_for_the_api_servers_clock(gated, gate):
    running = gated.serve(program=with_clock_ahead(2), **{} if gate else {"trust": "none"})

    with Load(gated.registration.admit) as admissions:
        for _ in range(2):
            running.publishes(gated.write(gated.ca.issue(start=datetime.now(UTC) + timedelta(seconds=2))))
            admissions.more()

    assert admissions.failures == []


def test_a_restart_and_a_new_replica_wait_for_an_api_server_that_lags(namespace, cluster, sidecar, stack, ca):
    lagging, etcd = stack.enter_context(second_api_server(cluster))
    ports = free_port(), free_port()
    registration, new = Registration(namespace, *ports, ca_bundle=ca.pem), new_ca()
    namespace.rotate((old := ca.issue()).files)
    settings = {
        "trust": registration.reference,
        "settle": "1h",
        "KUBECONFIG": may_read(namespace, registration.path),
    }
    first, second = sidecar(**settings).wait_ready(), sidecar(**settings).wait_ready()
    for running, port in zip((first, second), ports, strict=True):
        stack.enter_context(Webhook(running.directory, port))
    until(lambda: "denied the request" in (registration.admit("denied", lagging) or ""))

    def fails():  # A denial comes from the webhook, and needs no word from etcd.
        return "denied the request" not in (said := registration.admit("denied", lagging) or "") and said

    with etcd.lagging(), Load(fails) as admissions:
        registration.trust(ca, new)
        namespace.rotate((leaf := new.issue()).files)
        first.kill()
        restarted, added = sidecar(cert_dir=first.directory, **settings), sidecar(**settings)
        for running, writes in ((restarted, 0), (added, 1)):
            holds(running, "settling")
            running.publishes(old).shows("reloader_publishes_total", writes)
        admissions.more()
        assert admissions.failures == []

        registration.trust(new)  # This forces the new leaf out, which shows that the API server does lag.
        restarted.publishes(leaf)
        until(lambda: admissions.failures)
    assert "unknown authority" in admissions.failures[0]


def test_until_the_object_answers_only_a_renewal_replaces_the_pair_on_disk(gated, relay):
    gated.namespace.put_secret("webhook", gated.leaf.files | {"ca.crt": gated.ca.pem})
    first = gated.start("--once")
    assert first.exit_status() == 0
    relay.intercept = lambda seen: answer(503) if "validatingwebhook" in seen.path else None
    running = gated.start(cert_dir=first.directory, server=relay.url)

    gated.write(new_ca().issue())
    holds(running, "bundle_unreadable")
    running.publishes(gated.write(gated.ca.issue()))

"""The sidecar on its worst day: it converges by itself, and never makes things worse."""

import itertools
import random
import shutil
import sys

import pytest
from aiohttp import web

from reloader.kube import view
from tests.harness.certs import served, trusting
from tests.harness.controlplane import ApiServer
from tests.harness.relay import Relay, answer, error_event
from tests.harness.waiting import at_least, free_port, until
from tests.harness.webhook import Load, Webhook


@pytest.fixture
def relayed(namespace, sidecar, relay, ca):
    """A sidecar that is watching, through the relay, at the default sync period."""
    namespace.rotate(ca.issue().files)
    running = sidecar(trust="none", KUBECONFIG=namespace.kubeconfig(server=relay.url)).wait_ready()
    until(relay.streaming)
    return running


def follows(running, namespace, ca, **options):
    namespace.rotate((leaf := ca.issue()).files)
    running.publishes(leaf, **options)


def test_a_silent_watch_is_healed_and_an_idle_one_is_left_alone(
    relayed, relay, cluster, namespace, sidecar, ca, stack
):
    quiet = stack.enter_context(Relay(cluster))
    namespace.rotate(ca.issue().files, name="idle")
    idle = sidecar(server_secret_name="idle", trust="none", KUBECONFIG=namespace.kubeconfig(server=quiet.url))

    relay.stall()
    follows(relayed, namespace, ca, timeout=90)

    relayed.shows("reloader_watch_restarts_total", 1, reason="stalled")
    assert int(relay.watches()[0].query["timeoutSeconds"]) + view.GRACE_SECONDS < 34
    until(lambda: len(quiet.watches()) >= 2)
    idle.shows("reloader_watch_restarts_total", None)
    assert len(quiet.lists()) == 1


def test_the_api_server_is_killed_and_comes_back(cluster, namespace, sidecar, ca, stack):
    server = stack.enter_context(ApiServer(cluster.folder))
    namespace.rotate((first := ca.issue()).files)
    running = sidecar(
        KUBECONFIG=namespace.kubeconfig(server=server.wait_ready().url), sync_period="2s"
    ).wait_ready()

    server.kill()
    namespace.rotate((second := ca.issue()).files)
    running.shows("reloader_syncs_total", at_least(2), result="error")
    running.publishes(first).shows("reloader_publishes_total", 1)
    running.answers("/readyz", 200)
    running.answers("/healthz", 200)

    server.start()
    running.publishes(second, timeout=120)


FAULTS = {
    "410 as an event": (lambda: error_event(410), "gone"),
    "410 as a status": (lambda: answer(410), "gone"),
    "500": (lambda: answer(500), "api_error"),
    "a gateway's page": (lambda: web.Response(status=502, text="<html>"), "api_error"),
    "a portal's page": (lambda: web.Response(text="<html>\n"), "api_error"),
    "a stream that ends at once": (web.Response, "ended_early"),
}


@pytest.mark.parametrize(("fault", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_watch_that_keeps_failing_backs_off_and_lists_carry_the_rotation(
    relayed, relay, namespace, ca, fault, reason
):
    relay.intercept = lambda seen: fault() if seen.is_watch else None
    relay.cut()
    follows(relayed, namespace, ca)
    relayed.shows("reloader_watch_restarts_total", at_least(2), reason=reason)

    # Load can only widen these gaps: the backoff's floor doubles from an eighth of a second.
    times = [seen.at for seen in relay.watches()[:3]]
    assert all(
        later - earlier >= least
        for (earlier, later), least in zip(itertools.pairwise(times), (0.125, 0.25), strict=True)
    )
    relay.intercept = lambda seen: None
    until(relay.streaming)
    follows(relayed, namespace, ca)


def test_retry_after_is_obeyed(relayed, relay, namespace, ca):
    replies = iter([answer(429, {"Retry-After": "2"}), answer(503)])
    relay.intercept = lambda seen: next(replies, None)
    relay.cut()

    until(lambda: len(relay.lists()) >= 4)
    follows(relayed, namespace, ca)

    assert relay.lists()[2].at - relay.lists()[1].at >= 2
    relayed.shows("reloader_syncs_total", 2, result="error")


@pytest.mark.parametrize("how", ["deleted", "unlabelled"])
def test_a_secret_that_goes_while_disconnected_is_forgotten_and_the_pair_stays(
    relayed, relay, namespace, how
):
    before = (relayed.directory / "tls.crt").read_bytes()
    relay.stall()
    if how == "deleted":
        namespace.delete_secret("webhook-00001")
    else:
        namespace.cluster.patch(f"{namespace.path}/secrets/webhook-00001", {"metadata": {"labels": None}})
    relay.cut()

    assert relayed.logged("there are no secrets")["reason"] == "no_match"
    relayed.answers("/readyz", 200)
    assert (relayed.directory / "tls.crt").read_bytes() == before


def test_a_1_mib_secret_in_small_pieces_is_applied_and_so_is_the_next(namespace, sidecar, relay, ca):
    relay.piece = 1500
    namespace.rotate(ca.issue().files)  # With none, the start would also list the Secrets that nearly match.
    running = sidecar(trust="none", KUBECONFIG=namespace.kubeconfig(server=relay.url))
    until(relay.streaming)

    leaf = ca.issue()
    namespace.rotate(leaf.files | {"tls.crt": leaf.pem.ljust(2**20 - len(leaf.key_pem))})

    running.publishes(leaf)
    follows(running, namespace, ca)
    assert len(relay.lists()) == 1


def test_a_restart_during_an_outage_is_ready_from_the_disk(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files)
    once = sidecar("--once")
    assert once.exit_status() == 0
    offline = namespace.kubeconfig(server=f"https://127.0.0.1:{free_port()}")

    running = sidecar(cert_dir=once.directory, KUBECONFIG=offline, startup_timeout=0).wait_ready()

    running.shows("reloader_syncs_total", at_least(2), result="error")
    running.publishes(leaf).shows("reloader_publishes_total", 0)


def test_a_second_sidecar_on_the_directory_is_refused(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    first = sidecar().wait_ready()

    second = sidecar(cert_dir=first.directory)

    assert (second.exit_status(), second.records()[-1]["reason"]) == (1, "locked")
    follows(first, namespace, ca)


@pytest.mark.parametrize("layout", ["symlink", "files"])
def test_the_next_sync_repairs_what_another_tool_did(namespace, sidecar, ca, layout):
    secret = namespace.rotate((leaf := ca.issue()).files)
    running = sidecar(sync_period="100ms", layout=layout).wait_ready()
    cert, key = running.directory / "tls.crt", running.directory / "tls.key"

    def is_whole():
        try:
            return (cert.read_bytes(), key.read_bytes(), key.stat().st_mode & 0o777) == (
                leaf.pem,
                leaf.key_pem,
                0o640,
            )
        except FileNotFoundError:
            return False

    for spoil in (
        key.unlink,
        lambda: cert.write_bytes(b"junk"),
        lambda: key.chmod(0o666),
        lambda: ca.issue().write(running.directory),
        lambda: shutil.rmtree(running.directory, ignore_errors=True),
    ):
        spoil()
        running.until(is_whole, "it repaired the directory")

    namespace.delete_secret(secret)
    running.logged("there are no secrets")
    key.write_bytes(b"")
    running.until(is_whole, "it restored the last good pair")


def test_a_dead_task_ends_the_process(namespace, sidecar, ca):
    with_a_bug = (
        "from reloader import cli; from reloader.kube.view import View; View._apply = None; cli.main()"
    )
    namespace.rotate(ca.issue().files)
    running = sidecar(program=(sys.executable, "-c", with_a_bug)).wait_ready()

    namespace.rotate(ca.issue().files)

    assert running.exit_status() == 1
    assert "TypeError" in running.records()[-1]["traceback"]


def test_soak(namespace, sidecar, relay, ca, stack):
    """Rotations mixed with faults. The disk never holds a bad pair, and no handshake fails."""
    chance, good = random.Random(20260101), {}

    def rotate():
        leaf = ca.issue(key=chance.choice(["ec", "rsa", "ed25519"]))
        good[leaf.pem] = leaf.key_pem
        namespace.rotate(leaf.files)
        return leaf

    def offer_a_bad_secret():
        leaf = ca.issue()
        spoiled = [
            {"tls.key": ca.key_pem},
            {"tls.crt": b""},
            {"tls.crt": leaf.pem[:200]},
            ca.issue("other").files,
        ]
        namespace.rotate(leaf.files | chance.choice(spoiled))

    def refuse():
        replies = iter(
            [
                chance.choice(
                    [answer(401), answer(403), answer(410), answer(429), answer(500), error_event(410)]
                )
            ]
        )
        relay.intercept = lambda seen: next(replies, None)
        relay.cut()

    def kill():
        rotate()
        running.kill()
        running.start()

    def leave_debris():
        (running.directory / f"..2020_01_01_00_00_00.{chance.getrandbits(32)}").mkdir()

    def disk_is_bad():
        try:
            generation = (running.directory / "..data").resolve()
            return good[(generation / "tls.crt").read_bytes()] != (generation / "tls.key").read_bytes()
        except FileNotFoundError:  # Pruned while we read, unless it is still the current one.
            return generation == (running.directory / "..data").resolve()

    rotate()
    kubeconfig = namespace.kubeconfig(server=relay.url)
    running = sidecar(
        KUBECONFIG=kubeconfig, sync_period="400ms", hostnames="127.0.0.1", metrics_address="off"
    )
    server, client = stack.enter_context(Webhook(running.directory)), trusting(ca)
    steps = (
        [rotate] * 15
        + [offer_a_bad_secret] * 10
        + [refuse, relay.cut, relay.stall] * 5
        + [kill, leave_debris] * 4
    )
    chance.shuffle(steps)

    with Load(lambda: not served(server.port, client)) as handshakes, Load(disk_is_bad) as reads:
        for number, step in enumerate(steps):
            step()
            handshakes.more(2)
            if number % 4 == 0:
                running.publishes(rotate())
        running.publishes(last := rotate())

    assert handshakes.failures == reads.failures == []
    assert served(server.port, client) == last.der
    assert len(list(running.directory.glob("..2*"))) <= 2


@pytest.mark.parametrize("layout", ["symlink", "files"])
def test_a_ca_crt_of_the_users_is_kept_and_causes_no_publish(namespace, sidecar, ca, layout):
    namespace.rotate(ca.issue().files)
    running = sidecar(sync_period="100ms", layout=layout).wait_ready()
    (own := running.directory / "ca.crt").write_bytes(ca.pem)

    namespace.rotate((renewed := ca.issue()).files)
    running.publishes(renewed)
    syncs = running.shows("reloader_syncs_total", at_least(1), result="success")
    running.shows("reloader_syncs_total", at_least(syncs + 4), result="success")

    assert own.read_bytes() == ca.pem
    assert running.printed('"published ', 2) == 2

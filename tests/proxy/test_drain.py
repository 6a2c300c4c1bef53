"""Told to stop, the proxy first finishes what it has begun."""

import json
import sys
from signal import SIGINT

import pytest

from tests.proxy.rig import WHOAMI, Proxy, configure


@pytest.fixture
def start(namespace, stack):
    def start(mode="enabled", **seconds):
        configure(namespace, mode=mode, endpoint="127.0.0.1")
        script = (
            "from reloader import cli; from reloader.proxy.traffic import listener; "
            f"vars(listener).update({seconds}); cli.main()"
        )
        return stack.enter_context(Proxy(namespace, program=(sys.executable, "-c", script))).wait_ready()

    return start


def half_sent(caller):
    return caller.send(f"POST {WHOAMI}", "Content-Type: application/json", "Content-Length: 2", body=b"{")


@pytest.mark.kubernetes_from("1.28")
def test_requests_in_flight_are_finished_and_then_it_exits(start, cluster):
    proxy = start(STILL_ACCEPTING_SECONDS=0, RESTED_SECONDS=0, DRAIN_SECONDS=3600)
    idle, unused, *busy = (proxy.connect(token=cluster.token) for _ in range(22))
    assert idle.whoami()["username"] == "admin"
    for each in busy:
        half_sent(each)
    proxy.wait_metric("requests_in_flight", 20)

    proxy.process.terminate()

    with idle:
        assert idle.rest() == b""
    assert not proxy.is_listening()
    proxy.answers("/readyz", 503)
    proxy.answers("/healthz", 200)
    for each in [*busy, half_sent(unused)]:
        with each:
            each.socket.sendall(b"}")
            reply = each.reply()
            assert (reply.status, reply.headers["Connection"]) == (201, "close")
            assert json.loads(reply.read())["status"]["userInfo"]["username"] == "admin"
    assert proxy.exit_status() == 0


@pytest.mark.kubernetes_from("1.28")
def test_it_accepts_for_a_while_but_keeps_no_connection_and_sigint_ends_that(start, cluster):
    proxy = start(STILL_ACCEPTING_SECONDS=3600, DRAIN_SECONDS=3600)

    proxy.process.terminate()

    proxy.reports(draining=bool)
    with proxy.connect(token=cluster.token) as late:
        assert late.whoami()["username"] == "admin"
        assert late.rest() == b""
    proxy.process.send_signal(SIGINT)
    assert proxy.exit_status() == 0


@pytest.mark.kubernetes_from("1.28")
def test_a_stream_and_a_connection_just_used_last_until_the_time_is_up(start, cluster, namespace):
    proxy = start(STILL_ACCEPTING_SECONDS=0, RESTED_SECONDS=3600, DRAIN_SECONDS=0.3)
    with proxy.connect(token=cluster.token) as watcher, proxy.connect(token=cluster.token) as used:
        assert watcher.send(f"GET {namespace.path}/pods?watch=1&resourceVersion=0").reply().status == 200
        assert used.whoami()["username"] == "admin"

        proxy.process.terminate()

        proxy.logged("ending the 2 connections")
        assert used.rest() == watcher.rest() == b""
    assert proxy.exit_status() == 0
    assert "Traceback" not in proxy.output()


def test_a_proxy_that_is_off_has_nothing_to_wait_for(start):
    proxy = start("disabled", STILL_ACCEPTING_SECONDS=3600, DRAIN_SECONDS=3600)

    proxy.process.terminate()

    assert proxy.exit_status() == 0

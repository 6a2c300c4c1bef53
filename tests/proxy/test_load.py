"""The proxy on loopback, with few descriptors and little memory, under more callers than it has room for."""

import resource
import socket
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from reloader.proxy.auth import tokens
from tests.harness.cluster import Namespace, unique
from tests.harness.command import capped
from tests.harness.waiting import PATIENCE, at_least
from tests.proxy.rig import Caller, Proxy, configure

ROOM = 384  # With 1,024 descriptors, as docs/client-certificates.md says.


@pytest.fixture(scope="module")
def proxy(cluster, tmp_path_factory):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # The test holds the other ends.
    namespace = Namespace(cluster, tmp_path_factory.mktemp("proxy"))
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    with Proxy(namespace, program=capped("512:1024")) as running:
        yield running.wait_listening()
    namespace.close()


def new_token(proxy):
    return proxy.namespace.token(proxy.namespace.account([]))


@pytest.mark.kubernetes_from("1.28")
def test_idle_connections_on_both_ports_starve_no_probe_and_no_caller(proxy, cluster, stack):
    metrics_port = int(proxy.logged("serving metrics")["message"].rpartition(":")[2])
    kept, context = stack.enter_context(proxy.connect(token=cluster.token)), proxy.context()
    assert kept.whoami()["username"] == "admin"
    idle = deque(maxlen=3000)  # More than it has descriptors. It has long since dropped the older ones.
    stack.callback(lambda: [each.close() for each in idle])

    for _ in range(10):
        for port in [proxy.port, metrics_port] * 500:
            if len(idle) == idle.maxlen:
                idle.popleft().close()
            idle.append(socket.create_connection(("127.0.0.1", port), PATIENCE))
        proxy.answers("/healthz", 200)
        with Caller(proxy.port, context, cluster.token) as fresh:
            assert fresh.whoami()["username"] == "admin"

    assert kept.whoami()["username"] == "admin"
    proxy.shows("reloader_proxy_connections_dropped_total", at_least(5000 - ROOM))
    assert 2 <= proxy.printed("drops unauthenticated connections", 2) <= 4
    assert "Too many open files" not in proxy.output()
    assert proxy.peak_mib() < 128


@pytest.mark.kubernetes_from("1.28")
def test_unfinished_requests_hold_little_memory(proxy, cluster, stack):
    context = proxy.context()
    head = b"GET / HTTP/1.1\r\n" + b"X-Long: %s\r\n" % (b"x" * 16_000) * 60

    for _ in range(ROOM):
        with suppress(OSError):
            stack.enter_context(Caller(proxy.port, context)).socket.sendall(head)

    with proxy.connect(token=cluster.token) as caller:
        assert caller.whoami()["username"] == "admin"
    assert proxy.peak_mib() < 160


def test_as_many_watches_as_it_has_room_for_leave_room_for_the_probes(proxy, cluster, stack):
    context, watch = proxy.context(), f"GET {proxy.namespace.path}/pods?watch=1&resourceVersion=0"
    watchers = [stack.enter_context(Caller(proxy.port, context, cluster.token)) for _ in range(ROOM)]
    for each in watchers:
        each.send(watch)
    assert {each.reply().status for each in watchers} == {200}

    with pytest.raises(OSError, match=r"EOF|reset|pipe"):
        Caller(proxy.port, context)

    proxy.answers("/readyz", 200)
    proxy.shows("reloader_proxy_requests_in_flight", ROOM)
    assert proxy.peak_mib() < 160
    stack.close()
    proxy.wait_metric("connections", 0)


@pytest.mark.kubernetes_from("1.28")
def test_wrong_tokens_cause_few_reviews_and_lock_out_no_other_host(proxy):
    context, started = proxy.context(), time.monotonic()

    def guess(_):
        with Caller(proxy.port, context, unique("wrong")) as caller:
            reply = caller.send("GET /version").reply()
            return reply.status, reply.headers["Retry-After"]

    with ThreadPoolExecutor(4) as threads:
        answers = Counter(threads.map(guess, range(150)))

    allowed = tokens.FAILURES_PER_HOST * (tokens.BURST_SECONDS + time.monotonic() - started) + 4
    assert set(answers) == {(401, None), (429, "1")}
    proxy.shows("reloader_proxy_token_reviews_total", answers[401, None], result="rejected")
    assert answers[401, None] <= allowed
    with Caller(proxy.port, context, new_token(proxy), source="127.0.0.2") as elsewhere:
        assert elsewhere.whoami()["username"].startswith("system:serviceaccount:")

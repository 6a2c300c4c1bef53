"""The API server's words and counters, in forms that the one real version cannot be made to give."""

import pytest
from aiohttp import web

from reloader.kube.client import apart_from, connect
from reloader.kube.kubeconfig import default_loader
from reloader.survey import apiserver_metrics as metering
from reloader.survey import pod_proxy
from reloader.survey.apiserver_metrics import CallCounters
from reloader.survey.call_counts import CallCount, CallStatus
from reloader.survey.discovery import Discovery
from reloader.survey.observations import ProxyResult
from reloader.survey.pod_proxy import PodProxy
from reloader.webhooks.routes import Endpoint
from tests.harness.relay import _Silence, status

NAME = "validating", "a.example.com"
POD = Endpoint("192.0.2.1", 9443, pod="team/web")


@pytest.fixture
async def client(namespace, relay):
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token}, server=relay.url)
    async with connect(default_loader(str(kubeconfig))) as first, apart_from(first) as second:
        yield second


def metrics(failed, answered=0, started=1):
    labels = 'name="a.example.com",type="validating"'
    lines = [
        f"apiserver_admission_webhook_fail_open_count{{{labels}}} {failed}",
        f'apiserver_admission_webhook_request_total{{code="200",rejected="false",{labels}}} {answered}',
        *(f'filler{{number="{number}"}} 1' for number in range(20_000)),
        'apiserver_crd_webhook_conversion_duration_seconds_count{crd_name="a.io",succeeded="false"} 1e+06',
        f"process_start_time_seconds {started}",
    ]
    return web.Response(text="\n".join(lines) + "\n")


async def after(relay, client, *replies):
    counters, replies = CallCounters(client), list(replies)
    relay.intercept = lambda seen: replies.pop(0)
    while replies:
        await counters.read()
    return counters


@pytest.mark.parametrize(
    ("reads", "call_status"),
    [
        ([(5, 9), (8, 9)], CallStatus.FAILING),
        ([(5, 9), (8, 36)], CallStatus.FAILING),
        ([(5, 9), (8, 37)], CallStatus.UNDECIDED),
        ([(5, 9), (7, 9)], CallStatus.UNANSWERED),
        ([(5, 9), (8, 9), (8, 9)], CallStatus.UNANSWERED),
        ([(5, 0), (5, 0)], CallStatus.UNANSWERED),
        ([(5, 0), (5, 1)], CallStatus.WORKING),
        ([(5, 9), (5, 9)], CallStatus.UNDECIDED),
        ([(0, 9)], CallStatus.WORKING),
        ([(5, 9, 1), (500, 9, 2)], CallStatus.UNDECIDED),  # The second is another API server.
    ],
)
async def test_what_the_reads_say(relay, client, reads, call_status):
    counters = await after(relay, client, *(metrics(*read) for read in reads))

    assert counters.calls(NAME).call_status is call_status
    assert counters.calls(("conversion", "a.io")).total == CallCount(failed=10**6)


@pytest.mark.parametrize("text", ["<html>", "x" * 2**21, "process_start_time_seconds {\n"], ids=len)
async def test_what_is_not_an_api_servers_is_no_evidence(relay, client, text):
    counters = await after(relay, client, web.Response(text=text))

    assert counters.fault and counters.calls(NAME) is None


@pytest.mark.parametrize(("failed", "reads"), [(0, 1), (1, 2)])
async def test_only_a_failure_is_worth_a_second_read(relay, client, monkeypatch, failed, reads):
    monkeypatch.setattr(metering, "SPAN_SECONDS", 0)
    relay.intercept, counters = lambda seen: metrics(failed), CallCounters(client)

    await counters.freshen()
    await counters.span([NAME])

    assert len(relay.seen) == reads


def own_error(words):
    return web.json_response(status(503, f"error trying to reach service: {words}"), status=503)


def refusal(code, message="", **details):
    return web.json_response(status(code, message) | {"details": details}, status=code)


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([web.Response(status=404)], ProxyResult(True)),
        ([web.Response(status=503)], ProxyResult(True)),
        ([web.Response(body=b"[" * 10**6, content_type="application/json")], ProxyResult(True)),
        ([refusal(403, f'User "system:anonymous" cannot get path "{pod_proxy.PATH}"')], ProxyResult(True)),
        ([own_error("remote error: tls: certificate required")], ProxyResult(True)),
        ([own_error("dial tcp: no route to host")], ProxyResult(False, "dial tcp: no route to host")),
        ([own_error("EOF")], ProxyResult(None, "EOF")),
        ([refusal(400, "address not allowed")], None),
        ([refusal(404, kind="pods")], None),
        ([refusal(429)], None),
        ([web.Response(status=403)], None),
    ],
)
async def test_what_the_pod_proxy_says(relay, client, replies, expected):
    relay.intercept = lambda seen: replies.pop(0)

    proxy = PodProxy(Discovery(client))

    assert (await proxy.ask([POD])).get(POD) == expected

    assert [seen.path for seen in relay.seen] == [
        f"/api/v1/namespaces/team/pods/https:web:9443/proxy{pod_proxy.PATH}"
    ]


async def test_a_handler_that_is_slow_is_still_reached(relay, client):
    relay.intercept = lambda seen: _Silence() if "https:" in seen.path else own_error("EOF")

    proxy = PodProxy(Discovery(client))

    assert await proxy.ask([POD]) == {POD: ProxyResult(True)}


async def test_without_the_right_it_names_the_right(namespace):
    async with connect(default_loader(str(namespace.kubeconfig(rules=[])))) as client:
        discovery = Discovery(client)
        assert await PodProxy(discovery).ask([POD]) == {}

    assert '"get" on "pods/proxy"' in discovery.missed[pod_proxy.POD_PROXY].remedy

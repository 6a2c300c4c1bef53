"""The port that every role has, and that anyone may connect to."""

import asyncio
import socket
import time
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from reloader.runtime import endpoints
from reloader.runtime.settings import Address
from tests.harness.relay import InThread
from tests.harness.waiting import PATIENCE, free_port

PROBE = b"GET /healthz HTTP/1.1\r\nHost: pod\r\n\r\n"


async def slow_refusal():
    await asyncio.sleep(0.6)
    return False


async def broken():
    raise KeyError("a bug")


class Endpoints(InThread):
    async def _start(self):
        self.port, self._stack = free_port(), AsyncExitStack()
        role = SimpleNamespace(is_ready=lambda: True, status=dict)
        address, checks = Address("127.0.0.1", self.port), {"slow": slow_refusal, "broken": broken}
        serving = endpoints.serve_endpoints(address, CollectorRegistry(), role, **checks)
        await self._stack.enter_async_context(serving)

    async def _stop(self):
        await self._stack.aclose()


@pytest.fixture
def connect(stack):
    address = "127.0.0.1", stack.enter_context(Endpoints()).port
    return lambda source="127.0.0.1": stack.enter_context(
        socket.create_connection(address, PATIENCE, (source, 0))
    )


def answer(connection, request=b""):
    """All that comes until the connection is closed."""
    with suppress(ConnectionError), connection.makefile("rb") as reader:
        connection.sendall(request)
        return reader.read()
    return b""


def test_a_flood_pushes_out_its_own_oldest_and_not_a_slow_probe(connect, monkeypatch, caplog):
    monkeypatch.setattr(endpoints, "IDLE_SECONDS", 3600)
    probe = connect("127.0.0.2")

    flood = [connect() for _ in range(3 * endpoints.MAX_CONNECTIONS)]

    assert {answer(each) for each in flood[: 1 - endpoints.MAX_CONNECTIONS]} == {b""}
    assert answer(probe, PROBE).startswith(b"HTTP/1.1 200")
    assert answer(flood[-1], PROBE).startswith(b"HTTP/1.1 200")
    assert caplog.text.count("are from 127.0.0.1") == 1


def test_a_silent_connection_is_closed(connect, monkeypatch):
    monkeypatch.setattr(endpoints, "IDLE_SECONDS", 0.1)

    assert answer(connect(), PROBE[:-2]) == b""


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        pytest.param(PROBE * 3, [b"200"], id="several requests"),
        pytest.param(PROBE.replace(b"healthz", b"other") * 3, [b"404"], id="no such route"),
        pytest.param(PROBE.replace(b"Host:", b"Host :"), [b"400"], id="malformed"),
        pytest.param(PROBE.replace(b"GET", b"POST") + b"body", [b"405"], id="another method"),
        pytest.param(PROBE.replace(b"healthz", b"healthz?verbose=1"), [b"200"], id="a query"),
        pytest.param(PROBE.replace(b"/healthz", b"http://pod/healthz"), [b"200"], id="a whole URL"),
        pytest.param(b"GET /healthz HTTP/1.0\n\n", [b"200"], id="typed by hand"),
        pytest.param(b"\x16\x03\x01\x02\x00\x01", [b"400"], id="TLS"),
        pytest.param(PROBE[:-2] + b"X: %s\r\n" % (b"x" * 8000) * 5, [], id="too large"),
    ],
)
def test_a_connection_gets_one_answer_at_most_and_no_log_line(connect, monkeypatch, caplog, sent, statuses):
    monkeypatch.setattr(endpoints, "IDLE_SECONDS", 3600)

    replies = answer(connect(), sent).split(b"HTTP/1.")[1:]

    assert [each[2:5] for each in replies] == statuses
    assert not [each for each in caplog.records if each.levelname != "INFO"]


def test_a_request_may_arrive_byte_by_byte(connect):
    connection = connect()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in PROBE:
        connection.send(bytes([byte]))
        time.sleep(0.002)

    assert answer(connection).endswith(b"\r\n\r\nok\n")


def test_head_gets_the_headers_of_get(connect):
    head, get = (answer(connect(), PROBE.replace(b"GET", method)) for method in (b"HEAD", b"GET"))

    assert head + b"ok\n" == get


def test_a_check_may_take_longer_than_a_request_may(connect, monkeypatch):
    monkeypatch.setattr(endpoints, "IDLE_SECONDS", 0.5)

    assert answer(connect(), PROBE.replace(b"healthz", b"slow")).startswith(b"HTTP/1.1 503")


def test_a_route_that_fails_answers_500_and_logs_why(connect, caplog):
    assert answer(connect(), PROBE.replace(b"healthz", b"broken")).startswith(b"HTTP/1.1 500")
    assert "KeyError: 'a bug'" in caplog.text

"""The port that every role has, and that anyone may connect to."""

import socket
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from reloader.runtime import endpoints
from reloader.runtime.settings import Address
from tests.harness.relay import InThread
from tests.harness.waiting import PATIENCE, free_port

PROBE = b"GET /healthz HTTP/1.1\r\nHost: pod\r\n\r\n"


class Endpoints(InThread):
    async def _start(self):
        self.port, self._stack = free_port(), AsyncExitStack()
        role = SimpleNamespace(is_ready=lambda: True, status=dict)
        serving = endpoints.serve_endpoints(Address("127.0.0.1", self.port), CollectorRegistry(), role)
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
        pytest.param(PROBE[:-2] + b"X: %s\r\n" % (b"x" * 8000) * 5, [], id="too large"),
    ],
)
def test_a_connection_gets_one_answer_at_most_and_no_log_line(connect, monkeypatch, caplog, sent, statuses):
    monkeypatch.setattr(endpoints, "IDLE_SECONDS", 3600)

    replies = answer(connect(), sent).split(b"HTTP/1.")[1:]

    assert [each[2:5] for each in replies] == statuses
    assert not [each for each in caplog.records if each.levelname != "INFO"]

"""What crosses the proxy, byte for byte. The test plays the API server, to stall and break at will."""

import os
import re
import threading
from contextlib import suppress

import pytest

from reloader.proxy.traffic import connection, forwarding
from tests.harness.waiting import until
from tests.proxy.wire import (
    MIB,
    Wire,
    assert_back_pressure,
    head,
    is_closed,
    send_until_blocked,
    switch,
    take,
)

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
upgrades = pytest.mark.parametrize("protocol", ["websocket", "SPDY/3.1"])


@pytest.fixture
def wire(tmp_path, stack):
    return stack.enter_context(Wire(tmp_path, stack))


def test_only_listed_headers_go_up_and_never_the_callers_credential(wire):
    wire.call(token="the-callers").send(
        "GET /a%2Fb//c?x=%20+&x",
        *("Accept: a/b", "Cookie: a=b", "X-Remote-User: admin", "X-Forwarded-For: 192.0.2.1"),
        *("Proxy-Authorization: Basic eA==", "Audit-ID: 1", "Upgrade: websocket", "User-Agent: hop"),
        "Connection: User-Agent, Impersonate-User, Impersonate-Group, Authorization",
    )

    line, *headers = head(wire.accept())

    assert line == "GET /a%2Fb//c?x=%20+&x HTTP/1.1"
    assert sorted(headers) == [
        "Accept: a/b",
        "Authorization: Bearer the-proxys",
        f"Host: 127.0.0.1:{wire.upstream.getsockname()[1]}",
        "Impersonate-Group: importers",
        "Impersonate-User: ada",
        "X-Forwarded-For: 127.0.0.1",
    ]


def test_a_token_in_a_subprotocol_stays_here(wire):
    offer = "Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.dG9rZW4, v5.channel.k8s.io"
    wire.call().send("GET /exec", "Connection: Upgrade", "Upgrade: websocket", offer)

    assert "sec-websocket-protocol: v5.channel.k8s.io" in [each.lower() for each in head(wire.accept())]


def test_redirects_are_not_followed_and_cookies_not_kept(wire):
    caller, server = wire.call().send("GET /a"), wire.accept()
    head(server)
    server.sendall(b"HTTP/1.1 307 Moved\r\nLocation: /b\r\nSet-Cookie: a=b\r\nContent-Length: 0\r\n\r\n")

    reply = caller.reply()
    caller.send("GET /c")

    assert (reply.status, reply.headers["Location"], reply.headers["Set-Cookie"]) == (307, "/b", None)
    line, *headers = head(server)
    assert line == "GET /c HTTP/1.1"
    assert "a=b" not in "".join(headers)


def test_encoded_bodies_pass_untouched(wire):
    caller = wire.call().send("PUT /a", "Content-Encoding: gzip", "Content-Length: 3", body=b"raw")
    server = wire.accept()

    assert "Content-Encoding: gzip" in head(server)
    assert take(server, 3) == b"raw"
    server.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\n\r\nraw")
    assert caller.reply().read() == b"raw"


def test_head_keeps_the_length_and_the_connection(wire):
    caller, server = wire.call().send("HEAD /a"), wire.accept()
    head(server)
    server.sendall(OK[:-2])

    assert "Content-Length: 2" in head(caller.socket)
    caller.send("GET /b")
    head(server)
    server.sendall(OK)
    assert caller.reply().read() == b"{}"


def test_a_download_goes_at_the_callers_pace(wire):
    caller, server = wire.call().send("GET /log"), wire.accept()
    head(server)
    server.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {2**40}\r\n\r\n".encode())
    head(caller.socket)

    assert_back_pressure(wire, server, caller.socket)


def test_an_upload_goes_at_the_servers_pace(wire):
    caller = wire.call().send("PUT /a", f"Content-Length: {2**40}", "Expect: 100-continue")
    server = wire.accept()
    assert head(caller.socket) == ["HTTP/1.1 100 Continue"]
    caller.socket.sendall(b"x")
    head(server)
    take(server, 1)

    assert_back_pressure(wire, caller.socket, server)


def test_a_chunked_upload_goes_on_piece_by_piece(wire):
    caller = wire.call().send("POST /a", "Transfer-Encoding: chunked", body=b"1\r\na\r\n")
    server = wire.accept()

    assert "Transfer-Encoding: chunked" in head(server)
    assert take(server, 6) == b"1\r\na\r\n"
    caller.socket.sendall(b"0\r\nImpersonate-User: admin\r\n\r\n")
    assert take(server, 5) == b"0\r\n\r\n"


def test_an_upload_that_turns_malformed_is_never_completed(wire, monkeypatch):
    monkeypatch.setattr(forwarding, "BODY_IDLE_SECONDS", 0.5)
    caller = wire.call().send("POST /a", "Transfer-Encoding: chunked", body=b"1\r\na\r\nzz\r\n0\r\n\r\n")
    assert caller.reply().status == 400

    caller = wire.call().send("POST /a", "Transfer-Encoding: chunked", body=b"1\r\na\r\n")
    server = wire.accept()
    head(server)
    take(server, 6)
    caller.socket.sendall(b"zz\r\n0\r\n\r\n")

    assert caller.reply().status == 400
    assert is_closed(server)


def test_a_reply_that_breaks_off_does_not_look_complete(wire):
    caller, server = wire.call().send("GET /watch"), wire.accept()
    head(server)
    server.sendall(STREAM + b"1\r\na\r\n")
    head(caller.socket)
    assert take(caller.socket, 6) == b"1\r\na\r\n"

    server.close()

    assert caller.rest() == b""


@pytest.mark.parametrize("answered", [b"", STREAM], ids=["before the reply", "during it"])
def test_a_caller_that_leaves_frees_its_upstream_connection(wire, answered):
    caller, server = wire.call().send("GET /watch"), wire.accept()
    head(server)
    if answered:
        server.sendall(answered)
        head(caller.socket)

    caller.socket.close()

    assert is_closed(server)
    labels = {"verb": "GET", "code": "200" if answered else "499"}
    assert until(lambda: wire.registry.get_sample_value("reloader_proxy_requests_total", labels)) == 1


def test_an_idle_connection_and_a_stalled_body_are_ended(wire, monkeypatch):
    monkeypatch.setattr(forwarding, "BODY_IDLE_SECONDS", 0.1)
    caller = wire.call().send("PUT /a", "Content-Length: 2", body=b"x")
    wire.accept()
    assert caller.reply().status == 400

    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.1)
    slow = wire.call()
    with suppress(OSError):
        slow.socket.sendall(b"GET /a HTTP/1.1\r\nHost: pro")
    assert slow.rest() == b""


@pytest.mark.parametrize("answer", [b"", b"not HTTP\r\n\r\n", switch("websocket")])
def test_no_proper_answer_is_a_502(wire, answer):
    caller, server = wire.call().send("POST /a"), wire.accept()
    head(server)
    server.sendall(answer)
    server.close()

    assert caller.reply().status == 502


def test_headers_past_the_limit_are_refused_before_they_end(wire):
    caller = wire.call(anonymous=True)
    endless = b"GET / HTTP/1.1\r\n" + b"X-Long: %s\r\n" % (b"x" * 14_000) * 5

    caller.socket.sendall(endless)

    assert b"64 KiB" in caller.reply().read()
    assert b" 400 " in wire.call_with(endless)


def test_what_follows_a_request_is_not_read_during_its_token_review_and_not_lost(wire):
    caller, server = wire.call(anonymous=True, token="the-callers").send("GET /a"), wire.accept()
    length = next(each for each in head(server) if each.startswith("Content-Length"))
    take(server, int(length.split()[1]))
    large = b"GET /b HTTP/1.1\r\nHost: proxy\r\n" + b"X-Long: %s\r\n" % (b"x" * 16_000) * 60 + b"\r\n"
    assert send_until_blocked(wire, caller.socket, large) < 24 * len(large), "aiohttp would queue 32"

    review = b'{"status": {"authenticated": true, "user": {"username": "ada"}}}'
    server.sendall(b"HTTP/1.1 201 Created\r\nContent-Length: %d\r\n\r\n%s" % (len(review), review))

    assert head(server)[0] == "GET /a HTTP/1.1"
    server.sendall(OK)
    assert len(re.findall(rb"HTTP/1\.[01] 4", caller.rest())) == 1, "the next is read, and refused"


def test_a_failed_token_review_lets_nobody_in_and_logs_no_token(wire, caplog):
    caller, server = wire.call(anonymous=True, token="the-callers").send("GET /a"), wire.accept()
    assert "tokenreviews" in head(server)[0]
    echo = b'{"kind": "Status", "message": "choked on the-callers"}'
    server.sendall(b"HTTP/1.1 500 Error\r\nContent-Length: %d\r\n\r\n%s" % (len(echo), echo))

    assert caller.reply().status == 503
    assert "choked on [token]" in caplog.text


@upgrades
def test_a_tunnel_carries_any_bytes_and_loses_none_at_either_end(wire, protocol):
    caller, server = wire.tunnel(protocol, greeting=b"\x80\x03hello")
    assert take(caller, 7) == b"\x80\x03hello"
    caller.sendall(b"\x00\xffnot HTTP")
    assert take(server, 10) == b"\x00\xffnot HTTP"

    farewell = os.urandom(8 * MIB)
    sender = threading.Thread(target=lambda: (server.sendall(farewell), server.close()))
    sender.start()

    assert take(caller, len(farewell)) == farewell
    assert is_closed(caller)
    sender.join()


@upgrades
def test_a_tunnel_has_back_pressure_both_ways(wire, protocol):
    assert_back_pressure(wire, *wire.tunnel(protocol))
    assert_back_pressure(wire, *reversed(wire.tunnel(protocol)))


@upgrades
def test_a_tunnel_ends_with_its_caller_or_with_the_listener(wire, protocol):
    (first, first_server), second = wire.tunnel(protocol), wire.tunnel(protocol)

    first.close()
    assert is_closed(first_server)
    wire.stop_listening()
    assert all(map(is_closed, second))
    until(lambda: wire.registry.get_sample_value("reloader_proxy_requests_in_flight") == 0)


@upgrades
@pytest.mark.parametrize("status", [200, 403])
def test_a_refused_upgrade_is_relayed_and_ends_both_connections(wire, protocol, status):
    behind = b"GET /secrets HTTP/1.1\r\nHost: proxy\r\n\r\n"
    caller = wire.call().send("GET /exec", "Connection: Upgrade", f"Upgrade: {protocol}", body=behind)
    server = wire.accept()
    head(server)

    server.sendall(OK.replace(b"200", b"%d" % status))

    received = caller.rest()
    wire.call().send("GET /next")
    assert is_closed(server), "the next request must not come this way"
    assert received.startswith(b"HTTP/1.1 %d" % status)
    assert received.endswith(b"\r\n\r\n{}")
    assert received.count(b"HTTP/1.1") == 1

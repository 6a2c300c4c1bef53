"""Who the real API server takes a caller for, and what bad requests gain: nothing."""

import base64
import json
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import certs
from tests.harness.certs import HOUR
from tests.harness.cluster import Namespace, rule, unique
from tests.harness.waiting import at_least, until
from tests.proxy.rig import WHOAMI, Caller, Proxy, client_cert, configure, permit

CA = certs.new_ca("callers")
NODES = "GET /api/v1/nodes"  # The proxy's own account may ask this, and no caller here may.
CANARY = "canary-7f3a"
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")


def offer(*tokens, beside=("base64.binary.k8s.io",)):
    """The header in which a browser sends its token."""
    encoded = (base64.urlsafe_b64encode(each.encode()).decode().rstrip("=") for each in tokens)
    protocols = [*(f"base64url.bearer.authorization.k8s.io.{each}" for each in encoded), *beside]
    return f"Sec-WebSocket-Protocol: {', '.join(protocols)}"


@pytest.fixture(scope="module")
def proxy(cluster, tmp_path_factory):
    namespace = Namespace(cluster, tmp_path_factory.mktemp("proxy"))
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    clients = CA.write(namespace.folder, "clients")[0]
    with Proxy(namespace, client_ca_file=clients, log_level="debug") as running:
        yield running.wait_listening()
    namespace.close()


def assert_refused(proxy, caller, line, headers, code):
    before = len(proxy.audit())
    with caller:
        status, reply = caller.ask(line, *headers)

    assert (status, reply["kind"], reply["code"]) == (code, "Status", code)
    (entry,) = proxy.audited(since=before)
    assert entry["status"] == code
    assert entry["reason"], "the proxy itself must refuse it"
    assert CANARY not in proxy.output() + json.dumps(reply)


WITHOUT_A_CREDENTIAL = {
    "nothing": ([], 401),
    "a wrong token": ([f"Authorization: Bearer {CANARY}"], 401),
    "an empty token": (["Authorization: Bearer "], 401),
    "another scheme": ([f"Authorization: Basic {CANARY}"], 401),
    "a token that is not text": ([f"Authorization: Bearer {CANARY}\udcff"], 401),
    "a front proxy's headers": (["X-Remote-User: admin", "X-Remote-Group: system:masters"], 401),
    "impersonation": (["Impersonate-User: admin"], 401),
    "an upgrade": (UPGRADE, 401),
    "a wrong token in a subprotocol": ([*UPGRADE, offer(CANARY)], 401),
    "a subprotocol that is not a token": ([*UPGRADE, offer(f"{CANARY}\né")], 401),
    "a subprotocol that is not base64": ([*UPGRADE, offer("abc").replace("YWJj", "Y")], 401),
    "a control character": ([f"Authorization: Bearer {CANARY}\x01"], 400),
    "a space before the colon": ([f"Authorization : Bearer {CANARY}"], 400),
    "a header past the limit": ([f"Authorization: Bearer {CANARY}{'x' * 17_000}"], 400),
    "too many headers": ([f"X-{n}: {CANARY}" for n in range(64)], 400),
}


@pytest.mark.parametrize("case", WITHOUT_A_CREDENTIAL)
def test_without_a_credential(proxy, case):
    assert_refused(proxy, proxy.connect(), NODES, *WITHOUT_A_CREDENTIAL[case])


WITH_A_CREDENTIAL = {
    "a user": (NODES, ["Impersonate-User: admin"], 403),
    "an empty user": (NODES, ["Impersonate-User:"], 403),
    "a group, in odd case": (NODES, ["iMPERSONATE-gROUP: system:masters"], 403),
    "a uid": (NODES, ["Impersonate-Uid: 0"], 403),
    "an extra": (NODES, ["Impersonate-Extra-Scopes: all"], 403),
    "a group for this hop": (NODES, ["Connection: Impersonate-Group", "Impersonate-Group: a"], 403),
    "a folded header": (NODES, ["Accept: a", " Impersonate-Group: system:masters"], 400),
    "a bare line feed": (NODES, ["Accept: a\nImpersonate-Group: system:masters"], 400),
    "a header that is not text": (NODES, ["Accept: \udcff"], 400),
    "two lengths": (NODES, ["Content-Length: 0", "Content-Length: 5"], 400),
    "a length and chunks": (NODES, ["Content-Length: 5", "Transfer-Encoding: chunked"], 400),
    "another encoding": (NODES, ["Transfer-Encoding: gzip, chunked"], 400),
    "an upgrade to HTTP/2": (NODES, ["Connection: Upgrade", "Upgrade: h2c"], 400),
    "an upgrade with a body": (NODES, [*UPGRADE, "Content-Length: 5"], 400),
    "dot segments": ("GET /api/../version", [], 400),
    "encoded dot segments": ("GET /api%2f%2E%2e/version", [], 400),
    "a fragment": ("GET /api#x", [], 400),
    "raw UTF-8": ("GET /api/\u2028", [], 400),
    "a target past the limit": (f"GET /api?{CANARY}{'x' * 17_000}", [], 400),
    "no path": ("OPTIONS *", [], 400),
    "an echo": ("TRACE /api", [], 405),
}


@pytest.mark.parametrize("case", WITH_A_CREDENTIAL)
def test_with_a_credential(proxy, case):
    assert_refused(proxy, proxy.connect(client_cert(CA, "ada")), *WITH_A_CREDENTIAL[case])


@pytest.mark.parametrize(
    "names",
    [
        ["system:kube-controller-manager"],
        ["system:serviceaccount:kube-system:default"],
        ["ada", "system:masters"],
        ["ada", " system:masters"],
        ["ada", "\tsystem:masters"],
        ["ada", ""],
        [" "],
        ["ada\r\nImpersonate-Group: system:masters"],
        ["ada\0"],
    ],
    ids=repr,
)
def test_a_certificate_with_a_reserved_or_unsafe_name(proxy, names):
    assert_refused(proxy, proxy.connect(client_cert(CA, *names)), NODES, [], 401)


@pytest.mark.parametrize("dates", [{"end": -HOUR}, {"start": HOUR}], ids=["expired", "early"])
def test_a_certificate_out_of_date_is_not_rescued_by_a_token(proxy, cluster, dates):
    cert = client_cert(CA, "ada", **{name: datetime.now(UTC) + shift for name, shift in dates.items()})

    assert_refused(proxy, proxy.connect(cert, token=cluster.token), NODES, [], 401)


@pytest.mark.parametrize("issuer", [certs.new_ca("callers"), CA], ids=["another CA", "for servers"])
def test_a_foreign_certificate_fails_the_handshake(proxy, issuer):
    cert = issuer.issue(cn="ada", usages=[certs.SERVER if issuer is CA else certs.CLIENT])

    def call():
        with proxy.connect(cert) as caller:
            caller.whoami()

    # Python 3.15 leaves a broken pipe in the thread's OpenSSL error queue, for the next connection.
    with pytest.raises((ssl.SSLError, ConnectionError)), ThreadPoolExecutor(1) as thread:
        thread.submit(call).result()


def test_a_request_at_the_stated_limits_is_served(proxy):
    headers = [f"X-Long: {'x' * 16_000}", *(f"X-{n}: a" for n in range(62))]  # And Host.

    with proxy.connect(client_cert(CA, "ada")) as caller:
        assert caller.ask(f"GET /version?{'x' * 16_000}", *headers)[0] == 200


def test_connection_cannot_strip_the_identity(proxy):
    with proxy.connect(client_cert(CA, "ada")) as caller:
        status, reply = caller.ask(NODES, "Connection: Impersonate-User, Impersonate-Group")

    assert status == 403
    assert 'User "ada" cannot list' in reply["message"]


@pytest.mark.kubernetes_from("1.28")
def test_nothing_moves_the_upstream(proxy, stack):
    decoy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    there, cert = f"127.0.0.1:{decoy.getsockname()[1]}", client_cert(CA, "ada")

    for line, code in [
        (f"GET https://ada:{CANARY}@{there}/api", 400),
        (f"GET @{there}/api", 400),
        (f"CONNECT {there}", 405),
    ]:
        assert_refused(proxy, proxy.connect(cert), line, [], code)
    with proxy.connect(cert) as caller:
        assert caller.whoami(f"Host: {there}", f"X-Forwarded-Host: {there}")["username"] == "ada"
        assert f'cannot get path "//{there}/api"' in caller.ask(f"GET //{there}/api")[1]["message"]
    assert select.select([decoy], [], [], 0)[0] == []


@pytest.mark.kubernetes_from("1.28")
def test_names_arrive_whole_and_an_intermediate_counts(proxy):
    intermediate = certs.new_ca("intermediate", issuer=CA)

    with proxy.connect(client_cert(intermediate, "Zoë O'Neil", "a, system:masters"), intermediate) as caller:
        user = caller.whoami()

    assert user == {"username": "Zoë O'Neil", "groups": ["a, system:masters", "system:authenticated"]}


@pytest.mark.kubernetes_from("1.28")
def test_a_token_is_who_it_would_be_without_the_proxy(proxy, cluster):
    token = proxy.namespace.token(proxy.namespace.account([]))
    direct = json.loads(cluster.kubectl(f"--token={token}", "auth", "whoami", "-o", "json").stdout)

    with proxy.connect(token=token) as caller:
        user = caller.whoami()

    assert user == direct["status"]["userInfo"]
    assert user["uid"]
    assert user["extra"]
    assert token not in proxy.output()


def test_a_token_for_another_audience_is_refused(proxy, cluster):
    path = f"{proxy.namespace.path}/serviceaccounts/{proxy.namespace.account([])}/token"
    token = cluster.post(path, {"spec": {"audiences": ["vault"]}})["status"]["token"]

    assert_refused(proxy, proxy.connect(token=token), NODES, [], 401)


@pytest.mark.kubernetes_from("1.28")
def test_a_burst_with_one_token_costs_one_review(proxy):
    token = proxy.namespace.token(proxy.namespace.account([]))
    callers = [proxy.connect(token=token) for _ in range(8)]
    before = proxy.shows("reloader_proxy_token_reviews_total", lambda _: True) or 0  # Any baseline will do.

    with ThreadPoolExecutor(8) as threads:
        users = list(threads.map(Caller.whoami, callers))

    assert all(user["username"].startswith("system:serviceaccount:") for user in users)
    proxy.shows("reloader_proxy_token_reviews_total", before + 1)


def test_of_two_tokens_neither_counts(proxy, cluster):
    assert_refused(proxy, proxy.connect(token=cluster.token), NODES, [f"Authorization: Bearer {CANARY}"], 401)


@pytest.mark.parametrize("place", ["header", "subprotocol"])
def test_a_websocket_watch_is_served_as_by_the_api_server(proxy, place):
    namespace = proxy.namespace
    token = namespace.token(namespace.account([rule("", "configmaps", "watch")]))
    credential = [offer(token)] if place == "subprotocol" else [f"Authorization: Bearer {token}", offer()]
    handshake = "Sec-WebSocket-Version: 13", f"Sec-WebSocket-Key: {'A' * 22}==", "Origin: https://console"

    before = len(proxy.audit())
    with proxy.connect() as caller, caller.socket.makefile("rb") as received:
        caller.send(
            f"GET {namespace.path}/configmaps?watch=1&resourceVersion=0", *UPGRADE, *handshake, *credential
        )
        head = b"".join(iter(received.readline, b"\r\n"))

        assert head.startswith(b"HTTP/1.1 101")
        assert b"bearer" not in head
        assert received.read(1) == b"\x81", "a text frame, with the proxy's own ConfigMap"
    assert proxy.audited(since=before)[-1]["user"].startswith("system:serviceaccount:")
    assert token not in proxy.output()


def test_a_right_token_in_a_subprotocol_counts_only_where_the_api_server_takes_it(proxy, cluster):
    token = cluster.token
    for headers in [
        [offer(token)],
        ["Connection: Upgrade", "Upgrade: SPDY/3.1", offer(token)],
        [*UPGRADE, offer(token, token)],
        [*UPGRADE, offer(token, beside=())],
    ]:
        assert_refused(proxy, proxy.connect(), NODES, headers, 401)


@pytest.mark.kubernetes_from("1.28")
def test_a_token_does_not_stick_to_its_connection(proxy, cluster):
    with proxy.connect() as caller:
        assert caller.whoami(f"Authorization: Bearer {cluster.token}")["username"] == "admin"
        assert caller.whoami() == 401


def test_expiry_is_checked_at_each_request(proxy):
    cert = client_cert(CA, "ada", end=datetime.now(UTC) + timedelta(seconds=2))

    with proxy.connect(cert) as caller:
        until(lambda: caller.whoami() == 401, "the open connection to be refused")

    assert datetime.now(UTC) > cert.certificate.not_valid_after_utc


def test_a_large_body_goes_up_and_comes_back(proxy):
    user, path = unique("user"), f"{proxy.namespace.path}/configmaps"
    permit(proxy.namespace, user, rule("", "configmaps", "create"))
    item = {"metadata": {"name": user}, "data": {"k": "x" * 1_000_000}}

    with proxy.connect(client_cert(CA, user)) as caller:
        status, reply = caller.ask(f"POST {path}?fieldManager={CANARY}", body=json.dumps(item).encode())

    assert (status, reply["data"]) == (201, item["data"])
    (entry,) = proxy.audited(user=user)
    assert (entry["verb"], entry["path"], entry["status"]) == ("POST", path, 201)
    proxy.shows("reloader_proxy_requests_total", at_least(1), verb="POST", code="201")


@pytest.mark.kubernetes_from("1.28")
def test_the_client_ca_file_is_followed_on_open_connections_too(namespace, ca, stack):
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    file, successor = ca.write(namespace.folder, "clients")[0], certs.new_ca("successor")
    proxy = stack.enter_context(
        Proxy(namespace, client_ca_file=file, log_level="error", metrics_address="off")
    )
    proxy.until(proxy.is_listening, "it listened")
    old = stack.enter_context(proxy.connect(client_cert(ca, "old")))
    assert old.whoami()["username"] == "old"

    file.write_bytes(successor.pem)
    new = stack.enter_context(proxy.connect(client_cert(successor, "new")))
    assert new.whoami()["username"] == "new"
    assert old.whoami() == 401

    file.write_bytes(b"")
    assert new.whoami() == 401
    proxy.audited(since=3)
    assert [(line["path"], line["status"]) for line in proxy.audit()] == [(WHOAMI, 201)] * 2 + [
        (WHOAMI, 401)
    ] * 2


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1:DeprecationWarning")
@pytest.mark.kubernetes_from("1.28")
def test_tls_1_2_is_the_oldest(proxy):
    context = proxy.context(client_cert(CA, "ada"))
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with Caller(proxy.port, context) as caller:
        assert caller.whoami()["username"] == "ada"

    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises((ssl.SSLError, ConnectionError)):
        Caller(proxy.port, context)

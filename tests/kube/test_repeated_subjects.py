"""We accept the API servers that kubectl accepts, though OpenSSL alone would refuse them, and no others."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from reloader.kube.credentials import Credentials
from reloader.kube.transport import Transport
from reloader.pki.pair import read_pair
from reloader.pki.pem import read_cas
from reloader.tls.client import ClientContext
from reloader.tls.contexts import as_file, server_context
from tests.harness import forge
from tests.harness.certs import HOUR, b64
from tests.harness.controlplane import ApiServer
from tests.harness.tunnel import Tunnel
from tests.harness.waiting import PATIENCE
from tests.proxy.rig import Proxy, configure

OLD = forge.root(subject="kubernetes")
NEW = forge.root(forge.key_id(b"new"), subject="kubernetes")
ENDED = forge.root(subject="kubernetes", end=-HOUR)
BUNDLE = OLD.pem + NEW.pem + ENDED.pem
ROTATED = NEW.leaf(forge.authority_key_id(b"new"))
NAMESAKE = OLD.leaf(subject="kubernetes")
CLIENT = OLD.leaf(subject="client")
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.mark.parametrize("leaf", [ROTATED, NAMESAKE], ids=["two CAs", "the CA's subject"])
def test_the_roles_work_where_kubectl_does(cluster, namespace, sidecar, reloader, stack, tmp_path, ca, leaf):
    (served := tmp_path / "served.pem").write_bytes(leaf.pem + leaf.key_pem)
    flags = f"--tls-cert-file={served}", f"--tls-private-key-file={served}"
    server = stack.enter_context(ApiServer(cluster.folder, *flags))
    where = {"server": server.cluster.url, "certificate_authority_data": b64(BUNDLE)}
    kubeconfig = namespace.kubeconfig(user={"token": cluster.token}, **where)

    def is_ready():
        return cluster.kubectl("get", "--raw=/readyz", kubeconfig=kubeconfig, check=False).stdout == "ok"

    server.until(is_ready, "kubectl worked", timeout=120)
    namespace.rotate((pair := ca.issue()).files)
    configure(namespace, mode="enabled", endpoint="proxy.example")

    sidecar(KUBECONFIG=kubeconfig).publishes(pair)
    assert reloader("audit", "-n", namespace.name, KUBECONFIG=kubeconfig).exit_status() == 0
    proxy = stack.enter_context(Proxy(namespace, KUBECONFIG=kubeconfig)).wait_listening()
    with proxy.connect(token=cluster.token) as caller:
        assert caller.ask(f"GET {namespace.path}")[0] == 200


@pytest.fixture
def server(stack):
    """Shows `leaf`, and notes each request, and whether a client's certificate has come, verified or not."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    state = SimpleNamespace(port=listener.getsockname()[1], version=VERSIONS[1], requests=[], certificates=0)

    def note(_tls, direction, _version, content, message, _data):
        state.certificates += (direction, content, message) == ("read", 22, 11)

    def answer(raw):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version, context.verify_mode = state.version, ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=OLD.der)
        context._msg_callback = note
        with as_file(state.leaf.pem + state.leaf.key_pem) as path:
            context.load_cert_chain(path)
        raw.settimeout(PATIENCE)
        with suppress(OSError), context.wrap_socket(raw, server_side=True) as tls:
            state.requests.append(tls.recv(4096))
            tls.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    def serve():
        with suppress(OSError):
            while True:
                answer(listener.accept()[0])

    stack.enter_context(ThreadPoolExecutor(1)).submit(serve)
    stack.callback(listener.shutdown, socket.SHUT_RDWR)
    return state


@asynccontextmanager
async def transport_to(server, bundle=BUNDLE, host="127.0.0.1", **fields):
    fields |= {"ca": read_cas(bundle, "ca.crt") if bundle else (), "pair": read_pair(CLIENT.files)}
    transport = Transport(
        None, Credentials(f"https://{host}:{server.port}", authorization="Bearer a", **fields)
    )
    try:
        yield transport
    finally:
        await transport.close()


async def status(transport, server, leaf):
    server.leaf = leaf
    async with await transport.request("GET", "/") as response:
        return response.status


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("first", [OLD.leaf(), ROTATED], ids=["by OpenSSL", "as Go"])
@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (forge.root(subject="kubernetes").leaf(), "no trusted CA signed it"),
        (forge.root(forge.alternative_names(forge.ip("127.0.0.1")), subject="kubernetes"), "no trusted CA"),
        (NEW.leaf(names=[forge.dns("other.example")]), "not valid for '127.0.0.1'"),
        (NEW.leaf(end=-HOUR), "has expired"),
        (NEW.leaf(start=HOUR), "not valid yet"),
        (ENDED.leaf(), "has expired"),
        (NEW.leaf(forge.usages(forge.CLIENT_AUTH)), "extended key usage"),
    ],
    ids=["wrong CA", "self-signed", "wrong name", "expired", "early", "expired CA", "for clients"],
)
async def test_a_bad_server_is_refused_and_gets_no_credential(server, version, first, bad, why):
    server.version = version
    async with transport_to(server) as transport:
        assert await status(transport, server, first) == 204

        with pytest.raises(ssl.SSLCertVerificationError, match=why if first is ROTATED else "verify failed"):
            await status(transport, server, bad)

        # The server takes one connection at a time, so after this it has read all of the refused ones.
        assert await status(transport, server, NAMESAKE) == 204
    assert (len(server.requests), server.certificates) == (2, 2)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_through_a_forward_proxy(server, stack, scheme):
    proxy = f"{scheme}://{stack.enter_context(Tunnel(server.port)).address}"
    async with transport_to(server, host="api.invalid", server_name="127.0.0.1", proxy=proxy) as transport:
        assert await status(transport, server, ROTATED) == 204


async def test_among_the_roots_of_the_system(server, tmp_path, monkeypatch):
    (roots := tmp_path / "roots.pem").write_bytes(BUNDLE)
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    async with transport_to(server, None) as transport:
        assert await status(transport, server, ROTATED) == 204


async def test_a_server_that_only_openssl_accepts_still_works_after_a_bad_one(server):
    async with transport_to(server, server_name="api.example") as transport:
        with pytest.raises(ssl.SSLCertVerificationError, match="verify failed"):
            await status(transport, server, forge.root().leaf())
        assert await status(transport, server, OLD.leaf(names=[], subject="api.example")) == 204


def test_a_refusal_leaves_nothing_for_an_event_loop_to_send():
    client = ClientContext([OLD.parsed, NEW.parsed], read_pair(CLIENT.files))

    def unsent_after_refusing(leaf):
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        ours = client.wrap_bio(down, up, server_hostname="127.0.0.1")
        theirs = server_context(read_pair(leaf.files), [OLD.parsed]).wrap_bio(up, down, server_side=True)
        for side in (ours, theirs):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        with pytest.raises(ssl.SSLCertVerificationError, match="verify failed"):
            ours.do_handshake()
        return up.read()

    unsent_after_refusing(ROTATED)  # OpenSSL's turn.
    assert unsent_after_refusing(forge.root().leaf()) == b""

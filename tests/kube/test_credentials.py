"""Credentials that change, and the way to the API server."""

import asyncio
import json
import sys
from contextlib import aclosing

import pytest

from reloader.kube import credentials
from reloader.kube.client import connect
from reloader.kube.failures import ApiError
from reloader.kube.kubeconfig import kubeconfig_loader
from reloader.kube.resources import SECRETS, Query
from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.certs import CLIENT, b64, new_ca
from tests.harness.relay import Relay
from tests.harness.tunnel import Tunnel
from tests.harness.waiting import eventually, until

PLUGIN = """
import json, os, sys
if json.loads(os.environ["KUBERNETES_EXEC_INFO"])["kind"] == "ExecCredential":
    print(json.dumps({"status": json.load(open(sys.argv[1]))}))
"""


def plugin(status_file):
    version = "client.authentication.k8s.io/v1"
    return {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", PLUGIN, str(status_file)]}
    }


def through(kubeconfig):
    return connect(kubeconfig_loader(str(kubeconfig), "KUBECONFIG"))


@pytest.mark.parametrize("kind", ["pod", "token file", "plugin"])
async def test_after_a_401_the_same_request_succeeds_with_the_new_token(
    namespace, cluster, tmp_path, monkeypatch, kind
):
    token = tmp_path / "token"

    def write(value):
        token.write_text(json.dumps({"token": value}) if kind == "plugin" else value + "\n")

    write("revoked")
    if kind == "pod":
        (tmp_path / "ca.crt").write_bytes(cluster.ca.pem)
        (tmp_path / "namespace").write_text(namespace.name)
        monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
        monkeypatch.delenv("KUBECONFIG", raising=False)
    else:
        user = plugin(token) if kind == "plugin" else {"tokenFile": str(token)}
        monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig(user=user)))
    # Files are also read again when they change. Turn that off, so that only the 401 can cause it.
    monkeypatch.setattr(credentials.Credentials, "sources_changed", lambda _: False)
    namespace.put_secret("found", {})

    async with connect() as client:
        with pytest.raises(ApiError, match="401") as failure:
            await client.list(Query(SECRETS, client.namespace))
        assert "revoked" not in str(failure.value)
        assert client.is_inside == (kind == "pod")

        write(namespace.token(namespace.account()))

        assert len((await client.list(Query(SECRETS, client.namespace))).items) == 1


def test_a_plugin_that_fails_is_run_again_and_may_give_a_certificate(
    namespace, cluster, sidecar, ca, tmp_path
):
    namespace.rotate((leaf := ca.issue()).files)
    running = sidecar(KUBECONFIG=namespace.kubeconfig(user=plugin(status := tmp_path / "status")))
    running.logged("exited with status 1")

    admin = cluster.client_ca.issue(usages=[CLIENT], groups=["system:masters"])
    status.write_text(
        json.dumps({"clientCertificateData": admin.pem.decode(), "clientKeyData": admin.key_pem.decode()})
    )

    running.publishes(leaf)


@pytest.mark.parametrize("changed", ["client certificate", "CA"])
def test_changed_tls_files_close_the_watch_and_it_reopens_with_them(
    namespace, cluster, sidecar, ca, tmp_path, stack, changed
):
    server = server_context(read_pair(ca.issue().files), [ca.parsed])
    relay = stack.enter_context(Relay(cluster, server))
    ca_file, _ = ca.write(tmp_path, "ca")
    cert, key = ca.issue(usages=[CLIENT], cn="before").write(tmp_path, "client")
    user = {"token": cluster.token, "client-certificate": str(cert), "client-key": str(key)}
    files = {"certificate_authority": str(ca_file), "certificate_authority_data": None}
    running = sidecar(KUBECONFIG=namespace.kubeconfig(user=user, server=relay.url, **files))
    until(relay.streaming)

    if changed == "CA":
        new_ca().write(tmp_path, "ca")
        running.logged("its certificate does not verify")
        assert relay.streaming() == 0
        ca.write(tmp_path, "ca")
    else:
        key.write_bytes(ca.key_pem)
        running.logged("keeping the earlier credentials")
        assert relay.streaming() == 1
        ca.issue(usages=[CLIENT], cn="after").write(tmp_path, "client")

    until(lambda: len(relay.watches()) >= 2 and relay.streaming() == 1)  # Before a watch's own end.
    assert relay.watches()[-1].client == ("before" if changed == "CA" else "after")


@pytest.mark.parametrize(
    "fault", [{"certificate_authority_data": b64(new_ca("cluster CA").pem)}, {"tls_server_name": "other"}]
)
async def test_the_wrong_ca_or_name_is_refused(namespace, fault):
    """The harness's own CA has no key identifiers, so every other test shows that such a CA works."""
    async with through(namespace.kubeconfig(**fault)) as client:
        with pytest.raises(ApiError, match="its certificate does not verify"):
            await client.list(Query(SECRETS, namespace.name))


async def test_close_all_fails_readers_and_waiters_and_the_client_goes_on(namespace, relay):
    query = Query(SECRETS, namespace.name)
    async with through(namespace.kubeconfig(server=relay.url)) as client:
        version = (await client.list(query)).version
        async with aclosing(client.watch(query, version, 100)) as events:
            reader = asyncio.ensure_future(anext(events))
            await eventually(relay.streaming)
            await client.list(query)  # The next one reuses this connection, which aiohttp would retry.
            relay.holding = True
            waiter = asyncio.ensure_future(client.list(query))
            await eventually(lambda: len(relay.lists()) >= 3)

            await client.transport.close_all()

            outcomes = await asyncio.wait_for(asyncio.gather(reader, waiter, return_exceptions=True), 20)
        assert [type(each) for each in outcomes] == [ApiError, ApiError]
        relay.holding = False
        assert (await client.list(query)).items == []


@pytest.mark.parametrize("how", ["HTTPS_PROXY", "proxy-url", "socks5"])
def test_through_a_proxy(namespace, cluster, sidecar, ca, stack, how):
    tunnel = stack.enter_context(Tunnel(cluster.port))
    proxy = f"socks5://{tunnel.address}" if how == "socks5" else f"http://me:hunter2@{tunnel.address}"
    # Only the tunnel gets this name. It is never looked up.
    where = {"server": "https://api.invalid", "tls_server_name": "localhost"}
    kubeconfig = namespace.kubeconfig(**where, proxy_url=None if how == "HTTPS_PROXY" else proxy)
    variables = (
        {"HTTPS_PROXY": proxy, "NO_PROXY": "192.0.2.0/24"} if how == "HTTPS_PROXY" else {"NO_PROXY": "*"}
    )
    namespace.rotate((leaf := ca.issue()).files)

    running = sidecar(KUBECONFIG=kubeconfig, **variables).publishes(leaf)

    assert "api.invalid" in tunnel.asked[0]
    assert "Bearer" not in tunnel.asked[0]
    assert how == "socks5" or b64(b"me:hunter2") in tunnel.asked[0]
    assert "hunter2" not in running.output()


def test_netrc_changes_nothing_and_loopback_is_not_proxied(namespace, cluster, sidecar, ca, tmp_path, stack):
    tunnel = stack.enter_context(Tunnel(cluster.port))
    (netrc := tmp_path / ".netrc").write_text("default login me password hunter2\n")
    namespace.rotate((leaf := ca.issue()).files)

    sidecar(NETRC=netrc, HOME=tmp_path, HTTPS_PROXY=tunnel.address).publishes(leaf)

    assert tunnel.asked == []

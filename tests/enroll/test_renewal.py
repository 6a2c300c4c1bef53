"""RotatingClient and `reloader enroll`, against the real API server and real signers."""

import asyncio
import socket
import stat
from datetime import UTC, datetime, timedelta
from functools import partial

import aiohttp
import pytest
from kubernetes_asyncio import client as k8s
from kubernetes_asyncio import watch

from reloader.enroll import NoCertificateError, RotatingClient, controller
from reloader.enroll.csr import PendingCsr
from reloader.pki.pair import read_pair
from tests.enroll.agent import Agent
from tests.harness.certs import CLIENT, HOUR
from tests.harness.cluster import rule
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool
from tests.harness.tunnel import Tunnel
from tests.harness.waiting import at_least, eventually, free_port, until
from tests.proxy.rig import Proxy, configure, permit


@pytest.fixture
def agent(namespace, reloader, monkeypatch):
    agent = Agent(namespace, reloader)
    monkeypatch.setenv("KUBECONFIG", str(agent.kubeconfig))
    return agent


async def whoami(client):
    review = await k8s.AuthenticationV1Api(client.api).create_self_subject_review(
        {"kind": "SelfSubjectReview"}
    )
    return review.status.user_info


def shows(info, client):
    """The API server reports the fingerprint of the certificate on the connection."""
    (credential,) = info.extra["authentication.kubernetes.io/credential-id"]
    return credential == f"X509SHA256={client.current.fingerprint.replace(':', '')}"


async def open_watch(client, namespace):
    api = k8s.CoreV1Api(client.api)
    version = (await api.list_namespaced_config_map(namespace.name)).metadata.resource_version
    return await api.list_namespaced_config_map(
        namespace.name, watch=True, resource_version=version, _preload_content=False
    )


@pytest.mark.kubernetes_from("1.28")
async def test_the_identity_holds_through_five_rotations_and_each_closes_the_watch(
    agent, namespace, monkeypatch
):
    # Each certificate is soon due but far from its end, and its renewal waits its turn. Nothing races.
    turns, obtain = asyncio.Semaphore(1), PendingCsr.obtain

    async def obtain_in_turn(*arguments):
        await turns.acquire()
        return await obtain(*arguments)

    monkeypatch.setattr(PendingCsr, "obtain", obtain_in_turn)
    monkeypatch.setattr(controller, "renewal_time", lambda *_: datetime.now(UTC) + timedelta(seconds=0.1))
    agent.start_signer()
    keys = set()
    async with agent.client() as client:
        agent.kubeconfig.unlink()  # From here on, only the certificate can renew.
        for _ in range(6):
            info = await whoami(client)
            assert (info.username, "agents" in info.groups, shows(info, client)) == (agent.user, True, True)
            keys.add(agent.directory.read().parts()["tls.key"])
            if len(keys) < 6:
                stream = await open_watch(client, namespace)
                raw = stream.connection.transport.get_extra_info("socket")
                turns.release()
                with pytest.raises(aiohttp.ClientError):
                    await asyncio.wait_for(stream.content.readline(), 30)
                await eventually(lambda raw=raw: raw.fileno() == -1)

    assert len(keys) == 6
    assert [csr["spec"]["username"] == agent.user for csr in agent.requests()] == [False] + [True] * 5
    assert stat.S_IMODE((agent.directory.path / "tls.key").stat().st_mode) == 0o600


@pytest.mark.kubernetes_from("1.28")
async def test_following_a_directory_and_close_all(agent, namespace):
    agent.store()
    async with RotatingClient(agent.directory.path) as client:
        events = watch.Watch()
        version = agent.cluster.get(f"{namespace.path}/configmaps")["metadata"]["resourceVersion"]
        lister = k8s.CoreV1Api(client.api).list_namespaced_config_map
        stream = events.stream(lister, namespace.name, resource_version=version)
        agent.cluster.post(f"{namespace.path}/configmaps", {"metadata": {"name": "seen"}})
        assert (await anext(stream))["type"] == "ADDED"
        reader = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)

        await client.close_all()

        with pytest.raises(aiohttp.ClientError):
            await asyncio.wait_for(reader, 30)
        await events.close()
        assert (await whoami(client)).username == agent.user
        other = agent.store("someone-else")
        await eventually(lambda: client.current.serial == other.certificate.serial_number)
        assert (await whoami(client)).username == "someone-else"
    assert agent.requests() == []


@pytest.mark.parametrize("stored", ["fresh", "expired", "corrupt", "another's"])
@pytest.mark.kubernetes_from("1.28")
async def test_it_starts_from_a_good_stored_pair_and_bootstraps_over_any_other(agent, stored):
    if stored != "fresh":
        agent.start_signer()
    options = {"expired": {"end": datetime.now(UTC) - HOUR}, "another's": {"cn": "another"}}.get(stored, {})
    leaf = agent.store(**options)
    if stored == "corrupt":
        (agent.directory.path / "tls.key").write_bytes(b"junk")

    async with agent.client() as client:
        info = await whoami(client)
        assert (info.username, shows(info, client)) == (agent.user, True)
        assert (client.current.serial == leaf.certificate.serial_number) == (stored == "fresh")

    assert len(agent.requests()) == (0 if stored == "fresh" else 1)


@pytest.mark.parametrize("is_pem", [True, False])
def test_a_renewal_leaves_the_users_ca_crt(agent, ca, is_pem):
    agent.start_signer()
    due = agent.store(end=datetime.now(UTC) + HOUR)
    (own := agent.directory.path / "ca.crt").write_bytes(content := ca.pem if is_pem else b"to do")

    assert agent.enroll("--once").exit_status() == 0

    assert (own.is_symlink(), own.read_bytes()) == (False, content)
    assert agent.directory.read().leaf != due.parsed
    assert [csr["spec"]["username"] for csr in agent.requests()] == [agent.user]


@pytest.mark.kubernetes_from("1.28")
async def test_a_configuration_gives_the_token_and_the_proxy(agent, stack):
    agent.start_signer()
    tunnel = stack.enter_context(Tunnel(agent.cluster.port))
    configuration = agent.configuration(
        proxy=f"http://{tunnel.address}", proxy_headers={"X-Team": "platform"}
    )

    async with agent.client(configuration=configuration, lifetime=600) as client:
        assert (await whoami(client)).username == agent.user
        stream = await open_watch(client, agent.namespace)
        raw = stream.connection.transport.get_extra_info("socket")
        assert raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30

    assert len(tunnel.asked) >= 2
    assert all("X-Team: platform" in request for request in tunnel.asked)
    assert agent.requests()[0]["spec"]["expirationSeconds"] == 600
    assert "BearerToken" in configuration.api_key


@pytest.mark.parametrize("conflict", [{"cert_file": "client.crt"}, {"verify_ssl": False}])
def test_a_configuration_that_conflicts_with_the_transport_is_refused(agent, conflict):
    with pytest.raises(ValueError, match=f"owns the transport.*{next(iter(conflict))}"):
        agent.client(configuration=agent.configuration(**conflict))


async def test_a_handshake_that_gets_no_answer_is_given_up(agent, monkeypatch):
    monkeypatch.setattr("reloader.enroll.client.CONNECT_SECONDS", 0.1)
    agent.store()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        configuration = agent.configuration(host=f"https://127.0.0.1:{mute.getsockname()[1]}")
        async with RotatingClient(agent.directory.path, configuration=configuration) as client:
            with pytest.raises(aiohttp.ConnectionTimeoutError):
                await asyncio.wait_for(whoami(client), 20)


async def test_when_the_certificate_runs_out_the_error_comes_out_of_the_block(agent):
    agent.store(end=datetime.now(UTC) + timedelta(seconds=3))

    with pytest.raises(NoCertificateError, match="no valid client certificate"):
        async with RotatingClient(agent.directory.path, exit_after=0.1):
            await asyncio.Event().wait()


async def test_the_users_exception_comes_out_of_the_block_with_its_context(agent):
    agent.store()

    with pytest.raises(ValueError, match="the second") as failure:
        async with RotatingClient(agent.directory.path):
            try:
                raise KeyError("the first fault")
            except KeyError:
                raise ValueError("the second")  # noqa: B904

    assert (type(failure.value.__context__), failure.value.__suppress_context__) == (KeyError, False)


def test_a_server_that_refuses_us_means_exit_1_and_one_that_is_down_does_not(agent, namespace):
    refused = agent.enroll(exit_after="100ms", KUBECONFIG=namespace.kubeconfig(rules=[]))
    assert refused.exit_status() == 1
    assert 'grant the verb "create"' in refused.records()[-1]["message"]

    down = agent.enroll(
        exit_after="100ms", KUBECONFIG=namespace.kubeconfig(server=f"https://127.0.0.1:{free_port()}")
    )
    down.logged("still waiting for the API server")
    failures = down.shows("reloader_enroll_errors_total", at_least(0))
    down.shows("reloader_enroll_errors_total", at_least(failures + 1))


def test_a_pending_request_is_awaited_across_a_restart_until_kubectl_approves(agent):
    agent.start_signer(approves=False)
    for _ in range(2):
        running = agent.enroll(exit_after="100ms")
        name = running.reports(pending=bool)["pending"]
        running.logged("still waiting")
        running.shows("reloader_enroll_pending", 1)
        running.answers("/readyz", 503)
        running.kill()
    assert len(agent.requests()) == 1

    running = agent.enroll()
    agent.cluster.kubectl("certificate", "approve", name)

    running.wait_ready()
    expiry = agent.directory.read().info.not_after.timestamp()
    running.shows("reloader_enroll_expiration_timestamp_seconds", expiry)
    left = expiry - running.shows("reloader_enroll_next_renewal_timestamp_seconds", bool)
    assert 0.1 <= left / (expiry - agent.directory.read().info.not_before.timestamp()) <= 0.3
    running.shows("reloader_enroll_renewals_total", 1)
    assert len(agent.requests()) == 1


def test_a_denied_request_is_followed_by_one_with_a_fresh_key(agent):
    running = agent.enroll()
    (first,) = until(agent.requests)

    agent.cluster.kubectl("certificate", "deny", first["metadata"]["name"])

    running.logged("is Denied")
    until(lambda: len(agent.requests()) >= 2)
    assert not (agent.directory.path / "tls.crt").exists()


def test_the_working_certificate_stays_until_one_comes_that_names_us_and_has_begun(agent):
    working = agent.store(end=datetime.now(UTC) + HOUR)
    running = agent.enroll()

    def pending():
        return until(lambda: [csr for csr in agent.requests() if not csr["status"]])[0]

    for wrong, words in (
        ({"subject": "CN=another,O=agents"}, "CN=another"),
        ({"begins": HOUR}, "not valid until"),
    ):
        agent.issue(pending(), **wrong)
        assert "got an unusable certificate" in running.logged(words)["message"]
        assert agent.directory.read().leaf == working.parsed
        running.answers("/readyz", 200)

    soon = agent.issue(pending(), begins=timedelta(seconds=3))
    until(lambda: agent.directory.read().leaf.as_x509 == soon)
    assert datetime.now(UTC) >= soon.not_valid_before_utc


@pytest.mark.kubernetes_from("1.28")
def test_a_node_with_the_longest_name_enrolls(agent, reloader):
    user = f"system:node:{'.'.join(['n' * 62] * 4)}.n"
    signer = reloader(
        "sign",
        KUBECONFIG=agent.cluster.write_kubeconfig(agent.namespace.folder / "admin"),
        signer_name=agent.signer_name,
        ca_cert_file=agent.cluster.folder / "client-ca.crt",
        ca_key_file=agent.cluster.folder / "client-ca.key",
        approve_group=f"system:serviceaccounts:{agent.namespace.name}",
    )

    once = agent.enroll("--once", subject=f"CN={user},O=system:nodes")

    assert once.exit_status() == 0
    assert (
        user
        in agent.cluster.kubectl(
            "auth", "whoami", kubeconfig=agent.namespace.kubeconfig(user=agent.as_user)
        ).stdout
    )
    assert {record["level"] for record in once.records() + signer.records()} == {"info"}


@pytest.mark.kubernetes_from("1.28")
def test_once_gets_a_certificate_from_kube_controller_manager(agent, cluster, stack, tmp_path):
    agent.signer_name = "kubernetes.io/kube-apiserver-client"
    manager = [
        *(tool("kube-controller-manager"), f"--kubeconfig={cluster.write_kubeconfig(tmp_path / 'admin')}"),
        *("--controllers=csrsigning", "--leader-elect=false", "--secure-port=0"),
        f"--cluster-signing-cert-file={cluster.folder}/client-ca.crt",
        f"--cluster-signing-key-file={cluster.folder}/client-ca.key",
    ]
    stack.enter_context(Daemon(manager, tmp_path / "manager.log"))
    once = agent.enroll("--once", lifetime="1h")

    cluster.kubectl("certificate", "approve", once.logged("asked kubernetes.io")["message"].split()[-1])

    assert once.exit_status() == 0
    assert (
        agent.user
        in cluster.kubectl("auth", "whoami", kubeconfig=agent.namespace.kubeconfig(user=agent.as_user)).stdout
    )


@pytest.mark.kubernetes_from("1.28")
def test_kubectl_works_through_the_proxy_with_a_ca_that_the_api_server_does_not_know(
    agent, namespace, ca, stack
):
    cluster, ca_files = agent.cluster, ca.write(namespace.folder, "own-ca")
    agent.start_signer(ca_files=ca_files)
    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    proxy = stack.enter_context(Proxy(namespace, client_ca_file=ca_files[0]))
    permit(namespace, agent.user, rule("", "configmaps", "get create patch"))
    assert agent.enroll("--once").exit_status() == 0
    kubectl = partial(cluster.kubectl, kubeconfig=proxy.wait_listening().kubeconfig(agent.as_user))
    manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}}"

    assert agent.user in kubectl("auth", "whoami").stdout
    kubectl("apply", "--validate=false", "-f", "-", input=f"---\n{manifest}")
    assert "applied" in kubectl("get", "configmaps").stdout
    assert f'User "{agent.user}" cannot list' in kubectl("get", "secrets", check=False).stderr
    assert kubectl(
        "auth", "whoami", kubeconfig=namespace.kubeconfig(user=agent.as_user), check=False
    ).returncode


def test_a_certificate_that_the_api_server_refuses_is_renewed_with_the_bootstrap_credential(agent, ca):
    agent.start_signer()
    nearly_over = ca.issue(usages=[CLIENT], cn=agent.user, groups=["agents"], end=datetime.now(UTC) + HOUR)
    agent.directory.publish(read_pair(nearly_over.files))

    once = agent.enroll("--once")

    assert (once.exit_status(), "trying the bootstrap credentials" in once.output()) == (0, True)
    assert agent.directory.read().leaf != nearly_over.parsed

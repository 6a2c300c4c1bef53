"""Each recipe in examples/embedded/ is really started, and rotated under the real API server's calls.

tests/embedded/test_rotation.py has kopf's managed mode.
"""

import os
import signal
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection

import grpc
import pytest
import yaml
from cryptography.hazmat.primitives.serialization import Encoding

from tests.embedded.rig import (
    EXAMPLES,
    KOPF_LOGIN,
    Secrets,
    Service,
    documented_rbac,
    none_failed,
    python,
    serves,
    write_example,
)
from tests.harness.cluster import CRDS, Refused
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load
from tests.issuer.site import is_signed


@pytest.fixture
def service(namespace, stack):
    return stack.enter_context(Service(namespace))


@pytest.fixture
def start(tmp_path, stack, service):
    """Runs Python in a process group of its own, and puts it behind the Service once it listens."""

    def end_workers(server):
        with suppress(ProcessLookupError):
            os.killpg(server.process.pid, signal.SIGKILL)

    def start(port, *arguments, **variables):
        server = stack.enter_context(python(tmp_path, *arguments, **variables))
        stack.callback(end_workers, server)
        server.until(lambda: serves(port), "it listened", timeout=90)
        service.add(port)
        return server

    return start


def as_webhook(namespace):
    """The examples' names, and the test's."""
    return {'service="policy"': 'service="webhook", settle=0.3', "/policy": f"/{namespace.name}"}


def unanswered(service):
    """None if the examples' policy has answered, on a new connection."""
    words = service.admit_afresh() or "admitted"
    return None if "add an owner label" in words else words


def change_ca(secrets, port, call):
    """`call` returns why it failed, or None."""
    until(lambda: not call(), call)
    before = secrets.issued()
    with Load(call) as calls:
        calls.more()
        secrets.request_rotation()
        after = secrets.issued(after=before)
        # Any of several workers may answer.
        until(lambda: all(is_signed(serves(port), [after]) for _ in range(10)), "the new leaf")
        calls.more()
    none_failed(calls)


def stops_cleanly(server):
    server.process.terminate()
    assert server.process.wait(60) in (0, -signal.SIGTERM)
    assert "Traceback" not in server.output(), server.output()


def test_their_own_tests_pass_and_call_no_cluster(cluster, namespace, tmp_path):
    kubeconfig = namespace.kubeconfig(user={"token": cluster.token})
    options = "-c", os.devnull, f"--rootdir={EXAMPLES}", "-p", "no:cacheprovider"

    with python(tmp_path, "-m", "pytest", *options, EXAMPLES, KUBECONFIG=kubeconfig) as tests:
        assert tests.process.wait(150) == 0, tests.output()

    assert cluster.get(f"{namespace.path}/secrets")["items"] == []


def test_fastapi_through_a_change_of_ca(namespace, service, start, tmp_path):
    port = free_port()
    listening = {"serve(app.state.certificate)": f"serve(app.state.certificate, '127.0.0.1', {port})"}
    write_example(tmp_path, "webhook.py", as_webhook(namespace) | listening)
    kubeconfig = namespace.kubeconfig(*documented_rbac("webhook.yaml", namespace.name))
    server = start(port, "webhook.py", KUBECONFIG=kubeconfig)

    change_ca(Secrets(namespace), port, lambda: unanswered(service))

    stops_cleanly(server)


@pytest.mark.parametrize("flags", ["", "--preload", "-k gevent"])
def test_every_gunicorn_worker_follows_and_so_does_a_new_one(namespace, service, start, tmp_path, flags):
    port, secrets = free_port(), Secrets(namespace)
    pid_route = {
        '@app.get("/readyz")': 'import os\napp.get("/pid")(lambda: str(os.getpid()))\n@app.get("/readyz")'
    }
    write_example(tmp_path, "flask_webhook.py", as_webhook(namespace) | pid_route)
    write_example(tmp_path, "gunicorn.conf.py", {'":9443"': f'"127.0.0.1:{port}"'})
    kubeconfig = namespace.kubeconfig(*documented_rbac("webhook.yaml", namespace.name))
    server = start(port, "-m", "gunicorn", "flask_webhook:app", *flags.split(), KUBECONFIG=kubeconfig)

    def workers_serving(ca):
        """Which worker takes a connection is up to the kernel, so ask until both have answered."""
        context, pids = ssl.create_default_context(cadata=ca.public_bytes(Encoding.DER)), set()
        context.check_hostname = False

        def ask():
            with suppress(OSError), closing(HTTPSConnection("127.0.0.1", port, context=context)) as client:
                client.request("GET", "/pid")
                pids.add(int(client.getresponse().read()))
            return len(pids) == 2

        server.until(ask, "two workers served the leaf")
        return pids

    os.kill(workers_serving(secrets.issued()).pop(), signal.SIGKILL)
    workers = workers_serving(secrets.issued())

    change_ca(secrets, port, lambda: unanswered(service))

    assert workers_serving(secrets.issued()) == workers
    service.afresh(lambda: None)  # A gevent worker would wait for the API server's idle connection.
    stops_cleanly(server)


def test_a_conversion_webhook_through_a_change_of_ca(cluster, namespace, service, start, tmp_path):
    port, group = free_port(), f"{namespace.name}.example.com"
    manifest = (EXAMPLES / "conversion.yaml").read_text().replace("example.com", group)
    role, cluster_role, crd = yaml.safe_load_all(manifest)
    called = {"namespace": namespace.name, "name": "webhook", "port": service.server_address[1]}
    crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"] |= called
    namespace.own(CRDS, crd)
    changes = {'service="widgets"': 'service="webhook", settle=0.3', "example.com": group}
    write_example(tmp_path, "conversion.py", changes | {"port=9443": f"host='127.0.0.1', port={port}"})
    kubeconfig = namespace.kubeconfig(role["rules"], cluster_role["rules"])
    server = start(port, "conversion.py", KUBECONFIG=kubeconfig)

    def unconverted():
        """To make a v2 takes a call to convert it to v1 for storage, and one to convert it back."""
        widget = {
            "apiVersion": f"{group}/v2",
            "kind": "Widget",
            "metadata": {"name": "a"},
            "spec": {"replicas": 3},
        }
        try:
            made = cluster.post(f"/apis/{group}/v2/namespaces/{namespace.name}/widgets?dryRun=All", widget)
        except Refused as error:
            return str(error)
        return None if made["spec"] == widget["spec"] else made

    change_ca(Secrets(namespace, "widgets-tls"), port, lambda: service.afresh(unconverted))

    assert service.opened > 6
    stops_cleanly(server)


def renew(namespace, secret, port, leaf, call):
    until(lambda: not call(), call)
    with Load(call) as calls:
        calls.more()
        namespace.put_secret(secret, leaf.files)
        until(lambda: serves(port) == leaf.certificate, "the new leaf")
        calls.more()
    none_failed(calls)


def test_secret_watcher_under_kopf_through_a_renewal(cluster, namespace, service, start, tmp_path, ca):
    port = free_port()
    changes = {"port=9443": f"addr='127.0.0.1', port={port}"}
    write_example(tmp_path, "kopf_secret_watcher.py", changes | KOPF_LOGIN)
    path = {"op": "replace", "path": "/webhooks/0/clientConfig/service/path", "value": "/owned"}
    cluster.patch(service.registration.path, [path])
    service.registration.trust(ca)
    namespace.put_secret("policy-tls", ca.issue(service.hostname).files)
    program = "-m", "kopf", "run", "--standalone", f"--namespace={namespace.name}", "kopf_secret_watcher.py"
    server = start(port, *program, KUBECONFIG=namespace.kubeconfig(user={"token": cluster.token}))

    renew(namespace, "policy-tls", port, ca.issue(service.hostname, key="rsa"), lambda: unanswered(service))

    stops_cleanly(server)


def test_grpc_through_a_renewal(namespace, start, tmp_path, ca):
    port = free_port()
    write_example(tmp_path, "grpc_server.py", {"[::]:9443": f"127.0.0.1:{port}"})
    namespace.put_secret("echo-tls", ca.issue().files)
    server = start(port, "grpc_server.py", KUBECONFIG=namespace.kubeconfig())

    def unechoed():
        afresh = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(
            f"127.0.0.1:{port}", grpc.ssl_channel_credentials(ca.pem), afresh
        ) as channel:
            return channel.unary_unary("/Echo/Say")(b"hello", timeout=30) != b"hello"

    renew(namespace, "echo-tls", port, ca.issue(key="rsa"), unechoed)

    stops_cleanly(server)

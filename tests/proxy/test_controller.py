"""The ConfigMap drives the listener, the certificate and the Service, under the documented RBAC."""

import socket
import sys
from signal import SIGINT

import pytest

from tests.harness import certs
from tests.harness.cluster import unique
from tests.harness.relay import answer, ignore_events
from tests.harness.waiting import containing, free_port, until
from tests.proxy.rig import CA_SECRET, CONFIG_MAP, SERVICE, Proxy, configure

NODES = "/api/v1/nodes"
IDLE_TIMEOUT = "service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout"


@pytest.fixture
def start(namespace, stack):
    return lambda **options: stack.enter_context(Proxy(namespace, **options))


@pytest.fixture
def service(cluster, namespace):
    """Reads the Service as it is now."""
    return lambda: cluster.get(f"{namespace.path}/services/{SERVICE}")


def test_each_mode_change_on_a_cluster_of_each_kind(cluster, namespace, start, service):
    """One test, since a control-plane node is visible to every proxy in mode auto."""
    node = namespace.own(NODES, {"metadata": {"name": unique("node")}})
    managed = start().wait_listening()  # With no ConfigMap at all.
    until(service, "the Service")

    configure(namespace, endpoint="proxy.example")
    cluster.patch(node, {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})
    self_hosted = start()
    self_hosted.reports(control_plane_visible=bool)
    assert not self_hosted.wait_ready().is_listening()
    cluster.delete(node)

    # Each keeps the answer that it got first.
    for mode in ("enabled", "disabled", "auto", "disabled", "enabled", "auto"):
        configure(namespace, mode=mode, endpoint="proxy.example")
        for proxy, in_auto in ((managed, True), (self_hosted, False)):
            proxy.reports(mode=mode)
            proxy.wait_listening({"enabled": True, "disabled": False, "auto": in_auto}[mode])

    assert managed.printed("the proxy is listening", 3) == 3
    assert managed.printed("control-plane node is visible") == 1


@pytest.mark.parametrize("mode", ["disabled", "enabled"])
def test_a_running_proxy_keeps_its_config_when_that_is_emptied_or_deleted(
    cluster, namespace, start, service, mode
):
    configure(namespace, mode=mode, endpoint="proxy.example")
    proxy = start().wait_ready()

    configure(namespace, "\n")
    proxy.logged(f"is empty, so this process keeps mode {mode}")
    until(
        lambda: "EmptyConfig" in {each["reason"] for each in cluster.get(f"{namespace.path}/events")["items"]}
    )
    cluster.delete(f"{namespace.path}/configmaps/{CONFIG_MAP}")
    proxy.logged(f"is missing, so this process keeps mode {mode}")

    proxy.reports(mode=mode)
    assert (proxy.is_listening(), service()) == (mode == "enabled", None)
    assert mode == "disabled" or proxy.leaf("proxy.example")
    configure(namespace, mode="enabled")
    until(service, "the Service of the next config")


def test_stopping_closes_open_connections_and_deletes_the_service(cluster, namespace, start, service):
    configure(namespace, mode="enabled")
    proxy = start().wait_listening()
    until(service, "the Service")
    idle, watcher = proxy.connect(), proxy.connect(token=cluster.token)
    version = cluster.get(f"{namespace.path}/pods")["metadata"]["resourceVersion"]
    assert watcher.send(f"GET {namespace.path}/pods?watch=1&resourceVersion={version}").reply().status == 200

    configure(namespace, mode="disabled")

    assert idle.rest() == watcher.rest() == b""
    proxy.wait_listening(False).wait_ready()
    until(lambda: not service(), "the Service to go")
    for gauge in ("listening", "connections", "requests_in_flight"):
        proxy.wait_metric(gauge, 0)


@pytest.mark.kubernetes_from("1.28")
def test_invalid_config_is_reported_and_changes_nothing(cluster, namespace, start, service):
    configure(namespace, "mode: on")
    proxy = start()
    proxy.wait_metric("config_invalid", 1)
    assert not proxy.is_listening()
    proxy.answers("/readyz", 503)

    configure(namespace, mode="enabled")
    before, leaf = until(service, "the Service"), proxy.wait_listening().leaf()
    caller = proxy.connect(token=cluster.token)
    configure(namespace, mode="disabled", endpoint="http://plain.example")

    def events():
        items = cluster.get(f"{namespace.path}/events")["items"]
        return [each for each in items if "endpoint is not a host" in each["message"]]

    (event,) = until(events, "an Event")
    assert (event["reason"], event["involvedObject"]["name"]) == ("InvalidConfig", CONFIG_MAP)
    proxy.reports(config_error=containing("endpoint is not a host"))
    assert caller.whoami()["username"] == "admin"
    assert (service(), proxy.leaf()) == (before, leaf)

    proxy.process.send_signal(SIGINT)
    assert proxy.exit_status() == 0
    assert service() == before, "other replicas still need it"


def test_a_change_of_config_does_not_wait_for_an_event(namespace, start, relay):
    relay.intercept = ignore_events
    configure(namespace, "mode: on")
    proxy = start(server=relay.url)
    until(lambda: any(seen.path.endswith("/events") for seen in relay.seen), "an Event")

    configure(namespace, mode="enabled")

    proxy.wait_listening()
    assert "dropped the Event" not in proxy.output()


def test_a_busy_port_is_retried(namespace, start, service):
    configure(namespace, mode="enabled")
    with socket.create_server(("127.0.0.1", port := free_port())):
        proxy = start(port=port)
        assert proxy.wait_fault("cannot listen")["reason"] == "port_busy"
        proxy.answers("/readyz", 503)
        assert not service()

    proxy.wait_listening().wait_metric("sync_failing", 0)
    until(service, "the Service")


def test_the_service_and_the_leaf_follow_each_change(cluster, namespace, start, service):
    path = f"{namespace.path}/services/{SERVICE}"
    configure(namespace, mode="enabled")
    proxy = start(pod_selector="app.kubernetes.io/name=proxy, tier=edge").wait_listening()
    assert proxy.leaf(), "it serves before the load balancer has an address"
    made = until(service, "the Service")["spec"]
    assert (made["type"], made["selector"]) == (
        "LoadBalancer",
        {"app.kubernetes.io/name": "proxy", "tier": "edge"},
    )
    assert [(each["port"], each["targetPort"]) for each in made["ports"]] == [(443, proxy.port)]

    for field, address in (("ip", "192.0.2.1"), ("hostname", "lb.example")):
        cluster.patch(f"{path}/status", {"status": {"loadBalancer": {"ingress": [{field: address}]}}})
        proxy.until(lambda address=address: proxy.leaf(address), f"the leaf covered {address}")
    assert not proxy.leaf("192.0.2.1")

    drift = {"selector": {"extra": "x"}, "ports": [made["ports"][0] | {"targetPort": 1}]}
    cluster.patch(path, {"metadata": {"annotations": {"cloud": "internal"}}, "spec": drift})
    until(lambda: service()["spec"] == made, "the repair")
    assert service()["metadata"]["annotations"] == {"cloud": "internal", IDLE_TIMEOUT: "4000"}

    cluster.delete(path)
    until(service, "a new Service")

    for endpoint, host in (("https://a.example:8443", "a.example"), ("[2001:db8::1]:443", "2001:db8::1")):
        configure(namespace, mode="enabled", endpoint=endpoint)
        proxy.until(lambda host=host: proxy.leaf(host), f"the leaf covered {host}")
        until(lambda: not service(), "the Service to go")
    assert proxy.leaf("impersonation-proxy")
    assert not proxy.leaf("a.example")

    configure(namespace, mode="enabled")
    until(service, "the Service to come back")
    assert proxy.printed("the proxy is listening") == 1


def test_replicas_that_disagree_do_not_flood_the_cluster(namespace, start):
    configure(namespace, mode="enabled")
    replicas = [start(pod_selector="app=old"), start(pod_selector="app=new")]

    until(lambda: any("keeps being changed back" in each.output() for each in replicas), "one to give way")

    assert all(each.output().count("repaired Service") <= 10 for each in replicas)


def test_somebody_elses_service_is_left_alone(cluster, namespace, start, service):
    theirs = {"metadata": {"name": SERVICE}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
    cluster.post(f"{namespace.path}/services", theirs)
    ingress = {"status": {"loadBalancer": {"ingress": [{"hostname": "theirs.example"}]}}}
    before = cluster.patch(f"{namespace.path}/services/{SERVICE}/status", ingress)
    configure(namespace, mode="enabled")
    proxy = start().wait_listening()
    proxy.wait_fault("was not made by the proxy")
    assert not proxy.leaf("theirs.example")

    configure(namespace, mode="disabled")

    proxy.wait_listening(False).wait_metric("sync_failing", 0)
    assert service() == before


def test_replicas_share_a_ca_and_never_overwrite_it(cluster, namespace, start):
    configure(namespace, mode="enabled", endpoint="proxy.example")
    replicas = [start(), start()]
    leaves = [each.wait_listening().leaf("proxy.example") for each in replicas]
    assert all(leaves)
    assert leaves[0] != leaves[1]
    first = replicas[0].context()

    damaged = namespace.put_secret(CA_SECRET, {"ca.crt": b"damaged"})
    configure(namespace, mode="enabled", endpoint="moved.example")
    for each in replicas:
        each.wait_fault("delete the Secret to get a new CA")
        each.until(lambda each=each: each.leaf("moved.example", first), "it issued from the CA it knew")
    assert cluster.get(f"{namespace.path}/secrets/{CA_SECRET}") == damaged

    namespace.delete_secret(CA_SECRET)
    for each in replicas:
        each.until(each.leaf, "it served from the new CA")
        assert not each.leaf(context=first)


def test_the_leaf_is_renewed_unprompted(namespace, start):
    shortened = (
        "from datetime import timedelta; from reloader.cli import main;"
        "from reloader.proxy.control import certificate;"
        "certificate.RENEW_BEFORE = certificate.LEAF_LIFETIME - timedelta(seconds=1.5); main()"
    )
    configure(namespace, mode="enabled", endpoint="proxy.example")
    proxy = start(program=(sys.executable, "-c", shortened)).wait_listening()
    first = proxy.leaf()

    proxy.until(lambda: proxy.leaf().not_valid_after_utc > first.not_valid_after_utc, "it renewed")

    ended = first.not_valid_after_utc.timestamp()
    proxy.shows("reloader_proxy_certificate_expiration_timestamp_seconds", lambda ends: ends > ended)


def test_the_secret_named_in_tls_is_served_and_followed(namespace, start, ca):
    tls = {"tlsSecretName": "pair", "certificateAuthoritySecretName": "trust"}
    namespace.put_secret("trust", {"ca.crt": ca.pem})
    configure(namespace, mode="enabled", endpoint="127.0.0.1", tls=tls)
    proxy = start(secrets=["pair", "trust"])
    proxy.wait_fault("/pair does not exist")
    assert not proxy.is_listening()

    def serves(cert):
        return proxy.leaf("127.0.0.1", certs.trusting(ca)) == cert.certificate

    namespace.put_secret("pair", (first := ca.issue()).files)
    proxy.wait_listening()
    assert serves(first)
    namespace.put_secret("pair", (second := ca.issue()).files)
    proxy.until(lambda: serves(second), "it served the renewed pair")

    for files, fault in (
        (first.files | {"tls.key": second.key_pem}, "does not match"),
        (certs.new_ca().issue().files, "ca.crt does not verify"),
    ):
        namespace.put_secret("pair", files)
        proxy.wait_fault(fault)
        assert serves(second)

    configure(namespace, mode="enabled", endpoint="127.0.0.1", tls={"tlsSecretName": "not-granted"})
    proxy.wait_fault('grant the verb "list" on "secrets"')
    assert serves(second)

    configure(namespace, mode="enabled", endpoint="127.0.0.1")
    proxy.until(proxy.leaf, "it served its own leaf")


def test_what_cannot_be_read_is_not_guessed(namespace, start, relay, service):
    """A ConfigMap that cannot be read is not an absent one, and unknown nodes are not workers."""
    failing = {"configmaps", "nodes"}
    relay.intercept = lambda seen: answer(500) if seen.path.rpartition("/")[2] in failing else None
    proxy = start(server=relay.url, pod_selector=None)
    for resource in ("configmaps", "nodes"):
        proxy.wait_fault(f"cannot list {resource}")
        assert not proxy.is_listening()
        failing.discard("configmaps")

    configure(namespace, mode="enabled")

    proxy.wait_listening().wait_fault("set RELOADER_POD_SELECTOR")
    assert not service()

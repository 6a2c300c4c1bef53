"""The verdict by the counters and conditions of the real API server. Its pod proxy needs tests/root/pods."""

import re
from contextlib import closing
from datetime import UTC, datetime

import pytest
from aiohttp import web

from tests.audit.shell import paste, printed
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.certs import HOUR, b64
from tests.harness.cluster import MUTATING, VALIDATING, Namespace
from tests.harness.controlplane import ApiServer
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load


def verdict(found):
    return found["state"], found["reason"]


@pytest.fixture
def port(site, ca):
    site.service("web")
    return site.serve(ca.issue(site.host("web")))


def set_path(site, hook, path):
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/service/path", "value": path}]
    site.cluster.patch(hook.path, patch)


def test_a_denial_is_no_failure(site, hook):
    hook.until(None)

    with Load(hook.call) as load:
        load.more(10)
        status, (found,) = site.audit(hook.reference)

    assert (status, verdict(found), found["confirmed"]) == (0, ("ok", None), True)
    assert found["calls"]["failed"] == 0 and found["calls"]["answered"] >= 10


@pytest.mark.parametrize(("collection", "policy"), [(VALIDATING, "Fail"), (MUTATING, "Ignore")])
def test_a_path_that_is_gone_is_broken_though_the_handshake_passes(site, port, ca, collection, policy):
    hook = site.webhook("web", site.calls("web", port, ca.pem), collection, failurePolicy=policy).until(None)
    set_path(site, hook, "/gone")
    until(hook.call)

    with Load(hook.call):
        status, (found,) = site.audit(hook.reference)

    assert (status, verdict(found)) == (1, ("broken", "calls_fail"))
    assert "404 for the path /gone" in found["message"] and found["endpoints"][0]["state"] == "ok"


def test_conversions_that_fail_are_broken(site, port, ca):
    hook = site.crd(site.namespace.name, site.calls("web", port, ca.pem, path="/gone")).until("conversion")

    with Load(hook.call):
        status, (found,) = site.audit(hook.reference)

    assert (status, verdict(found)) == (1, ("broken", "calls_fail"))


def test_failed_calls_with_no_answer_since_are_unknown_until_the_advised_request(site, port, ca, tmp_path):
    hook = site.webhook("web", site.calls("web", free_port(), ca.pem)).until("connection refused")
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/service/port", "value": port}]
    site.cluster.patch(hook.path, patch)

    report, commands = printed(site.kubeconfig, tmp_path, hook.reference)
    assert "unanswered" in report and "1 unknown" in report
    assert "denied the request" in paste(commands, tmp_path, check=False)

    status, (found,) = site.audit(hook.reference)
    assert (status, verdict(found)) == (0, ("ok", None))
    assert "since the API server started" in found["notes"][0]


def test_a_name_that_another_server_shares_gives_only_a_note(site, hook, ca):
    name = site.cluster.get(hook.path)["webhooks"][0]["name"]
    other = site.webhook("other", site.calls("web", free_port(), ca.pem))
    site.cluster.patch(other.path, [{"op": "replace", "path": "/webhooks/0/name", "value": name}])
    other.until(name)

    with Load(other.call):
        status, (found,) = site.audit(hook.reference)

    assert (status, verdict(found), found["confirmed"]) == (0, ("ok", None), False)
    assert "has the same name" in found["notes"][0]


def test_a_kept_connection_hides_an_expiry_and_it_says_so(site, ca):
    site.service("web")
    host, now = site.host("web"), datetime.now(UTC)
    context = site.context(ca.issue(host))
    hook = site.webhook("web", site.calls("web", site.listen(context, keeps_connections=True), ca.pem))
    hook.until(None)
    context.load_cert_chain(
        *ca.issue(host, start=now - 2 * HOUR, end=now - HOUR).write(site.namespace.folder)
    )

    status, (found,) = site.audit(hook.reference)

    assert hook.call() is None
    assert (status, verdict(found)) == (1, ("broken", "expired"))
    assert "its next connection will fail" in found["notes"][0]


@pytest.mark.kubernetes_from("1.32")
def test_a_chain_that_is_too_long_for_us_is_not_called_broken(site, ca):
    site.service("web")
    host = site.host("web")
    leaf = ca.issue(host, *(f"{'x' * 50}{number}.example.com" for number in range(1780)))
    hook = site.webhook("web", site.calls("web", site.serve(leaf), ca.pem)).until(None)

    _, (found,) = site.audit(hook.reference)

    assert len(leaf.der) > 119_000 and verdict(found) == ("unknown", "unverifiable")


def test_a_crd_with_a_placeholder_for_its_ca_is_broken_even_with_one_version(site, port):
    """From Kubernetes 1.31 no client finds its kind. Before that, each request for it fails."""
    hook = site.crd(site.namespace.name, site.calls("web", port, b"\n"), versions=["v1"])
    until(
        lambda: re.search("InvalidCABundle|InitialNamesAccepted", str(site.cluster.get(hook.path)["status"]))
    )

    status, (found,) = site.audit(hook.reference)

    said = site.cluster.kubectl("get", f"things.{site.namespace.name}.example.com", check=False).stderr
    assert re.search("doesn't have a resource type|error resolving resource", said), said
    assert (status, verdict(found), found["impact"]) == (1, ("broken", "bundle_empty"), "blocks")


def test_a_webhook_that_can_match_nothing_breaks_nothing(site):
    never = {"matchLabels": {"istio.io/deactivated": "never-match"}}
    hook = site.webhook("web", site.calls("gone"), namespaceSelector=never, objectSelector=never)

    status, (found,) = site.audit(hook.reference)

    assert (status, verdict(found), found["impact"]) == (0, ("warning", "no_service"), "none")


def test_the_control_planes_own_webhook_is_skipped_until_its_calls_tell(site, ca, relay):
    """The laptop has some other server on that port, or the same. The audit must not look."""
    far = {"serverAddressByClientCIDRs": [{"serverAddress": "192.0.2.1:443"}]}
    relay.intercept = lambda seen: web.json_response(far) if seen.path == "/api" else None
    laptop = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)
    url = f"https://127.0.0.1:{site.serve(ca.issue())}"
    idle, working, failing = (
        site.webhook(name, {"url": f"{url}/{name}", "caBundle": b64(ca.pem)}) for name in ("a", "b", "gone")
    )
    working.until(None)
    failing.until("failed calling")

    status, found = site.audit(idle.reference, working.reference, kubeconfig=laptop)
    with Load(failing.call):
        _, (broken,) = site.audit(failing.reference, kubeconfig=laptop)

    assert (status, list(map(verdict, found))) == (0, [("ok", None), ("skipped", "control_plane")])
    assert verdict(broken) == ("broken", "calls_fail")
    assert not any(each["endpoints"][0]["leaf"] for each in (*found, broken))


def test_an_external_name_fails_under_aggregator_routing(cluster, site, hook, stack):
    routing = stack.enter_context(ApiServer(cluster.folder, "--enable-aggregator-routing")).wait_ready()
    site.cluster, kubeconfig = routing, routing.write_kubeconfig(site.namespace.folder / "routing")
    hook.until("unsupported service type")

    with Load(hook.call):
        status, (found,) = site.audit(hook.reference, kubeconfig=kubeconfig)

    assert (status, verdict(found)) == (1, ("broken", "calls_fail")) and "ExternalName" in found["message"]


def test_a_webhook_that_calls_the_api_server_fares_as_the_api_service_in_its_path(
    own_cluster, tmp_path, stack, ca
):
    site = stack.enter_context(closing(Site(Namespace(own_cluster, tmp_path))))
    site.service("web")
    port = site.serve(ca.issue(site.host("web")))
    site.api_service("good", site.calls("web", port, ca.pem))
    site.api_service("bad", site.calls("web", port, certs.new_ca("other").pem))

    def through(name):
        called = {
            "namespace": "default",
            "name": "kubernetes",
            "path": f"/apis/{name}.example.com/v1/reviews",
        }
        return site.webhook(name, {"service": called})

    hooks = through("good").until(None), through("bad").until("failed calling"), through("gone")
    _, found = site.audit(*(hook.reference for hook in hooks))

    verdicts = {each["object"]: verdict(each) for each in found}
    assert [verdicts[hook.reference] for hook in hooks] == [
        ("ok", None),
        ("broken", "untrusted"),
        ("broken", "not_found"),
    ]

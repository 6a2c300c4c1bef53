"""Between two sync periods, `--serve` audits what has changed, and nothing else."""

import sys

import pytest

from tests.harness import certs
from tests.harness.cluster import rule
from tests.harness.waiting import until
from tests.harness.webhook import Load

HURRIED = (
    "from reloader.audit import exporter; from reloader import cli;"
    "exporter.POLL_SECONDS = exporter.LEAST_PAUSE_SECONDS = 1;"
    "exporter.RECHECK_SECONDS /= {slowness}; cli.main()"
)


@pytest.fixture
def serve(site, reloader):
    def start(*arguments, kubeconfig=site.kubeconfig, rechecks=False, sync_period="1h"):
        program = sys.executable, "-c", HURRIED.format(slowness=20 if rechecks else 0.001)
        settings = {"program": program, "sync_period": sync_period, "KUBECONFIG": kubeconfig}
        arguments = (getattr(each, "reference", each) for each in arguments)
        return reloader("audit", "--serve", *arguments, **settings).wait_ready()

    return start


@pytest.fixture
def other(site, ca):
    """A healthy webhook with a server, a pod and a Secret of its own."""
    leaf = ca.issue(site.host("other"))
    site.service("other", selector={"app": "other"})
    site.pod("other", "other-tls")
    site.namespace.put_secret("other-tls", leaf.files)
    return site.webhook("other", site.calls("other", site.serve(leaf), ca.pem))


@pytest.fixture
def through_relay(site, relay):
    return site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)


def becomes(running, state, **labels):
    running.shows("reloader_audit_state", bool, state=state, **labels)


def test_it_looks_again_when_the_object_changes(site, hook, serve):
    running = serve(hook)

    site.trust(hook, certs.new_ca("other"))
    becomes(running, "broken", reason="untrusted")
    site.cluster.delete(hook.path)
    becomes(running, "unknown", reason="not_found")


def test_it_looks_again_when_the_counters_move(site, hook, serve):
    running, service = serve(hook.until(None)), f"{site.namespace.path}/services/web"

    with Load(hook.call):
        site.cluster.delete(service)
        becomes(running, "broken", reason="no_service")
        site.service("web")
        becomes(running, "ok")


def test_what_has_just_broken_is_looked_at_again_though_nothing_calls_it(site, hook, serve):
    site.cluster.delete(f"{site.namespace.path}/services/web")
    running = serve(hook, rechecks=True)
    becomes(running, "broken")

    site.service("web")

    becomes(running, "ok")


def test_without_the_newer_rights_it_says_so_once_and_goes_on(site, hook, serve):
    listing = rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list")

    running = serve(hook, kubeconfig=site.namespace.kubeconfig([rule("", "services", "get")], [listing]))

    becomes(running, "ok")
    assert '"/metrics"' in running.logged("only handshakes")["message"]
    assert '"watch"' in running.logged("waits for the next sync period")["message"]
    assert sum(record["level"] == "warning" for record in running.records()) == 2


def test_a_change_costs_only_the_reads_of_that_webhooks_server(
    site, hook, other, serve, relay, through_relay
):
    running = serve("-n", site.namespace.name, kubeconfig=through_relay)
    running.shows("reloader_audit_webhooks", 2, state="ok")
    relay.seen.clear()

    site.trust(hook, certs.new_ca("other"))

    becomes(running, "broken", object=hook.reference)
    becomes(running, "ok", object=other.reference)
    reads = [seen.path.removeprefix(site.namespace.path) for seen in relay.lists()]
    assert [path for path in reads if path not in ("/metrics", "/version", "/api")] == [
        "/services/web",
        "/pods",
        "/secrets/tls",
    ]


def test_webhooks_come_and_go_and_share_their_servers_fate(site, hook, other, serve):
    running = serve("-n", site.namespace.name)
    site.cluster.delete(f"{site.namespace.path}/services/web")

    twin = site.webhook("twin", site.cluster.get(hook.path)["webhooks"][0]["clientConfig"])
    running.shows("reloader_audit_state", 2, reason="no_service")

    site.service("web")
    site.cluster.delete(twin.path)
    running.reports(webhooks=lambda rows: [row["state"] for row in rows] == ["ok", "ok"])


def test_the_commands_of_a_shared_fix_outlive_the_webhook_that_showed_them(site, hook, other, serve):
    site.trust(hook, certs.new_ca("other"))
    site.webhook("z-twin", site.cluster.get(hook.path)["webhooks"][0]["clientConfig"])
    running = serve("-n", site.namespace.name)
    running.reports(webhooks=lambda rows: [bool(row["commands"]) for row in rows] == [True, False, False])

    site.cluster.delete(other.path)
    running.reports(webhooks=lambda rows: [bool(row["commands"]) for row in rows] == [True, False])

    site.cluster.delete(hook.path)
    running.reports(webhooks=lambda rows: [bool(row["commands"]) for row in rows] == [True])


def test_a_changed_secret_is_seen_in_the_next_period_though_another_webhook_keeps_changing(
    site, hook, other, serve
):
    running = serve(hook, other, sync_period="4s")
    site.namespace.delete_secret("other-tls")
    rounds = iter(range(10**6))

    def change():
        site.cluster.patch(hook.path, {"metadata": {"annotations": {"round": str(next(rounds))}}})
        return running.reports(webhooks=bool)["webhooks"][0]["reason"] == "missing"

    until(change, "the audit to miss the Secret")


def test_a_change_during_an_audit_is_not_lost(site, hook, other, serve, relay, through_relay):
    running = serve(hook, other, kubeconfig=through_relay)

    def change_the_other(seen):
        if seen.path.endswith("/secrets/tls"):
            site.trust(other, certs.new_ca("other"))

    relay.intercept = change_the_other
    site.trust(hook, certs.new_ca("other"))

    running.shows("reloader_audit_state", 2, reason="untrusted")


def test_a_new_webhook_with_the_same_name_makes_the_counters_of_the_first_shared(site, hook, other, serve):
    running = serve("-n", site.namespace.name)
    name = site.cluster.get(hook.path)["webhooks"][0]["name"]

    site.cluster.patch(other.path, [{"op": "replace", "path": "/webhooks/0/name", "value": name}])

    running.reports(webhooks=lambda rows: [row["calls"]["shared"] for row in rows] == [True, True])

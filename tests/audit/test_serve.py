"""`--serve` does not wait for its sync period."""

import sys

import pytest

from tests.harness import certs
from tests.harness.cluster import rule
from tests.harness.webhook import Load

HURRIED = (
    "from reloader.audit import exporter; from reloader import cli;"
    "exporter.POLL_SECONDS = exporter.LEAST_PAUSE_SECONDS = 1; exporter.RECHECK /= {slowness}; cli.main()"
)


@pytest.fixture
def serve(site, reloader):
    def start(hook, kubeconfig=site.kubeconfig, rechecks=False):
        program = sys.executable, "-c", HURRIED.format(slowness=20 if rechecks else 0.001)
        settings = {"program": program, "sync_period": "1h", "KUBECONFIG": kubeconfig}
        return reloader("audit", "--serve", hook.reference, **settings).wait_ready()

    return start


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

    running = serve(hook, site.namespace.kubeconfig([rule("", "services", "get")], [listing]))

    becomes(running, "ok")
    assert '"/metrics"' in running.logged("only handshakes")["message"]
    assert '"watch"' in running.logged("waits for the next sync period")["message"]
    assert sum(record["level"] == "warning" for record in running.records()) == 2

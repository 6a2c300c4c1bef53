"""A real Prometheus finds the pods as the manual says, and runs the alerts and the dashboard's queries."""

import json

import pytest

from tests.harness import certs, tools
from tests.harness.helm import render
from tests.harness.pods import names
from tests.harness.prometheus import Prometheus

pytestmark = pytest.mark.timeout(600)

ON = {"enabled": True}
MONITORING = "--set=monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true"


@pytest.fixture(scope="module")
def program():
    """Fetched before the test enters the node's network. Debian's build cannot discover pods."""
    return tools.tool("prometheus")


def panels(monitoring, namespace, *opened):
    """Each panel in sight once these rows are opened, with its queries as Grafana would send them."""
    (dashboard,) = monitoring.one("ConfigMap", "monitoring")["data"].values()
    top = json.loads(dashboard)["panels"]
    inside = [
        panel for row in top if row["type"] == "row" and row["title"] in opened for panel in row["panels"]
    ]
    for panel in [each for each in top if each["type"] != "row"] + inside:
        queries = (target["expr"].replace("$namespace", namespace.name) for target in panel["targets"])
        yield panel, [query.replace("$__rate_interval", "1m") for query in queries]


def fills(prometheus, panels):
    for panel, queries in panels:
        for query in queries if panel["type"] == "table" else queries[:1]:
            prometheus.finds(query)


def test_it_scrapes_the_sidecars_fills_the_dashboard_and_notices_a_bad_secret(
    program, node, release, pods, stack, tmp_path
):
    installed, namespace = release({"example": ON}).upgrade(), pods.namespace
    example, here = installed.named("example"), f'namespace="{namespace.name}"'
    monitoring = installed.render(MONITORING)
    pods.rolled_out(example)
    rules = monitoring.one("PrometheusRule")["spec"]
    prometheus = stack.enter_context(Prometheus(program, tmp_path, node.kubeconfig, rules))

    prometheus.finds(f"sum(up{{{here}}}) == 3 and count(up{{{here}}}) == 3")
    prometheus.finds(f"sum(reloader_served_matches{{{here}}}) == 2")
    for _, queries in panels(monitoring, namespace, "Issuer", "Audit", "Signer", "Proxy"):
        for query in queries:
            prometheus.query(query)
    fills(prometheus, panels(monitoring, namespace, "Issuer"))
    assert not prometheus.query("ALERTS{alertstate='firing'}")
    prometheus.finds("absent(ALERTS)")

    pods.kubectl("scale", f"deploy/{installed.named('issuer')}", "--replicas=0")  # It would mend the Secret.
    pods.until(lambda: len(pods.all()) == 2, "the issuer to end")
    pods.cluster.patch(f"{namespace.path}/secrets/{example}", {"stringData": {"tls.key": "spoilt"}})

    prometheus.finds("count(ALERTS{alertname='ReloaderSecretRejected'}) == 2 and count(ALERTS) == 3")
    prometheus.finds(f"ALERTS{{alertname='ReloaderIssuerAbsent', {here}}}")
    assert {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == {
        "ok"
    }
    assert pods.admit(owner="test") is None


def test_an_overwritten_cabundle_pages_and_the_pod_names_the_cause(
    program, node, pods, plain, ca, stack, tmp_path
):
    plain.install(ca)
    replicas, here = names(pods.of("webhook")), f'namespace="{pods.namespace.name}"'
    monitoring = render({}, MONITORING, namespace=pods.namespace.name)
    shown = {panel["title"]: queries for panel, queries in panels(monitoring, pods.namespace)}
    (not_trusted,), (blind,) = shown["Not trusted"], shown["Gates blind"]
    rules = monitoring.one("PrometheusRule")["spec"]
    prometheus = stack.enter_context(Prometheus(program, tmp_path, node.kubeconfig, rules))
    prometheus.finds(f"sum(reloader_trusted{{{here}}}) == 2")
    prometheus.finds(f"{not_trusted} == 0 and {blind} == 0 and absent(ALERTS)")
    fills(prometheus, panels(monitoring, pods.namespace))

    plain.trust(certs.new_ca("someone else's CA"))

    pods.until(lambda: not plain.in_service(), "both replicas to leave the Service")
    prometheus.finds(
        "count(ALERTS{alertname='ReloaderTrustLost', severity='critical', alertstate='firing'}) == 2"
    )
    assert prometheus.query(f"sum(up{{{here}}}) == 2"), "pods that are not Ready are still scraped"
    assert prometheus.query(f"{not_trusted} == 2")
    assert "no endpoints available" in pods.admit(owner="test")
    for pod in replicas:
        cause = pods.event(pod, "Warning", "TrustLost")
        assert f"the caBundle of {plain.REFERENCE} does not trust the leaf" in cause

    plain.trust(ca)

    plain.wait_in_force()
    prometheus.finds(f"{not_trusted} == 0 and absent(ALERTS)")
    for pod in replicas:
        pods.event(pod, "Normal", "TrustRestored")

    plain.unregister()

    prometheus.finds(f"absent(reloader_trusted{{{here}}}) and on () {blind} == 0 and on () absent(ALERTS)")
    assert plain.in_service() == replicas
    assert pods.restarts() == 0

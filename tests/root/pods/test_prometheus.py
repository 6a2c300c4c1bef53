"""A real Prometheus finds the pods as docs/helm.md says, and runs the alerts and the dashboard's queries."""

import json

import pytest
import urllib3
import yaml

from tests.harness import certs, tools
from tests.harness.controlplane import Daemon
from tests.harness.helm import documented_files, render
from tests.harness.pods import PATIENCE, names
from tests.harness.waiting import free_port

pytestmark = pytest.mark.timeout(600)

ON = {"enabled": True}
MONITORING = "--set=monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true"
#: Panels of roles that this test does not install. tests/chart checks their metrics.
IDLE = {"Signer", "Proxy", "Audit: states", "Audit: findings", "Audit: time left"}


@pytest.fixture(scope="module")
def program():
    """Fetched before the test enters the node's network. Debian's build cannot discover pods."""
    return tools.tool("prometheus")


class Prometheus(Daemon):
    def __init__(self, program, folder, kubeconfig, rules):
        config = yaml.safe_load(documented_files()["prometheus.yml"])
        config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(kubeconfig)
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config | {"rule_files": ["rules.yml"]}))
        (folder / "rules.yml").write_text(yaml.safe_dump(rules))
        self._address = f"127.0.0.1:{free_port()}"
        flags = (
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self._address}",
        )
        super().__init__([program, *flags], folder / "prometheus.log", cwd=folder)
        self.until(lambda: "ready to receive web requests" in self.output(), "it started", timeout=PATIENCE)

    def get(self, path, **fields):
        reply = urllib3.request("GET", f"http://{self._address}/api/v1/{path}", fields=fields, timeout=60)
        assert reply.status == 200, reply.data
        return reply.json()["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def finds(self, expression):
        return self.until(lambda: self.query(expression), f"it had {expression}", timeout=PATIENCE)


def panels(monitoring, namespace):
    """Each panel, with its queries as Grafana would send them."""
    (dashboard,) = monitoring.one("ConfigMap", "monitoring")["data"].values()
    for panel in json.loads(dashboard)["panels"]:
        queries = (target["expr"].replace("$namespace", namespace.name) for target in panel["targets"])
        yield panel, [query.replace("$__rate_interval", "1m") for query in queries]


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
    for panel, queries in panels(monitoring, namespace):
        for query in queries:
            prometheus.query(query)
        if panel["title"] not in IDLE:
            for query in queries if panel["type"] == "table" else queries[:1]:
                prometheus.finds(query)
    assert not prometheus.query("ALERTS{alertstate='firing'}")
    prometheus.finds("absent(ALERTS)")

    pods.kubectl("scale", f"deploy/{installed.named('issuer')}", "--replicas=0")  # It would mend the Secret.
    pods.until(lambda: len(pods.all()) == 2, "the issuer to end")
    pods.cluster.patch(f"{namespace.path}/secrets/{example}", {"stringData": {"tls.key": "spoilt"}})

    prometheus.finds("count(ALERTS{alertname='ReloaderSecretRejected'}) == 2 and count(ALERTS) == 3")
    prometheus.finds(f"ALERTS{{alertname='ReloaderIssuerAbsent', {here}}}")
    (group,) = prometheus.get("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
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

    prometheus.finds(f"count(ALERTS{{alertname='ReloaderGateBlind', object='{plain.REFERENCE}'}}) == 2")
    assert prometheus.query(f"{blind} == 1")
    for pod in replicas:
        assert plain.REFERENCE in pods.event(pod, "Warning", "GateBlind")
    assert plain.in_service() == replicas
    assert pods.restarts() == 0

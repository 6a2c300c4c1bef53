"""A real Prometheus finds the pods as docs/helm.md says, and runs the alerts and the dashboard's queries."""

import json

import pytest
import urllib3
import yaml

from tests.harness import tools
from tests.harness.controlplane import Daemon
from tests.harness.helm import documented_files
from tests.harness.pods import PATIENCE
from tests.harness.waiting import free_port

pytestmark = pytest.mark.timeout(600)

ON = {"enabled": True}
#: Panels of roles that this test does not install. tests/chart checks their metrics.
IDLE = {"Signer", "Proxy"}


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


def test_it_scrapes_the_sidecars_fills_the_dashboard_and_notices_a_bad_secret(
    program, node, release, pods, stack, tmp_path
):
    installed, namespace = release({"example": ON}).upgrade(), pods.namespace
    example, here = installed.named("example"), f'namespace="{namespace.name}"'
    monitoring = installed.render(
        "--set=monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true"
    )
    pods.rolled_out(example)
    rules = monitoring.one("PrometheusRule")["spec"]
    prometheus = stack.enter_context(Prometheus(program, tmp_path, node.kubeconfig, rules))

    prometheus.finds(f"sum(up{{{here}}}) == 3 and count(up{{{here}}}) == 3")
    prometheus.finds(f"sum(reloader_served_matches{{{here}}}) == 2")
    (dashboard,) = monitoring.one("ConfigMap", "monitoring")["data"].values()
    for panel in json.loads(dashboard)["panels"]:
        queries = [
            target["expr"].replace("$namespace", namespace.name).replace("$__rate_interval", "1m")
            for target in panel["targets"]
        ]
        for query in queries:
            prometheus.query(query)
        if panel["title"] not in IDLE:
            prometheus.finds(queries[0])

    pods.kubectl("scale", f"deploy/{installed.named('issuer')}", "--replicas=0")  # It would mend the Secret.
    pods.until(lambda: len(pods.all()) == 2, "the issuer to end")
    pods.cluster.patch(f"{namespace.path}/secrets/{example}", {"stringData": {"tls.key": "spoilt"}})

    prometheus.finds("count(ALERTS{alertname='ReloaderSecretRejected'}) == 2 and count(ALERTS) == 2")
    (group,) = prometheus.get("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert pods.admit(owner="test") is None

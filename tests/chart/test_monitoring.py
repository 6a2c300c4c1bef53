"""The monitoring objects. tests/root runs their queries in a real Prometheus."""

import json
import re

import pytest

from tests.harness.cluster import ROOT
from tests.harness.helm import containers, render

ON = {"enabled": True}
RUNBOOK = "https://wiki.example.com/runbook?team=a&b"


@pytest.fixture(scope="module")
def manifests():
    monitoring = {
        "podMonitor": ON | {"labels": {"release": "prometheus"}},
        "prometheusRule": ON | {"runbookUrl": RUNBOOK},
        "dashboard": ON,
    }
    return render({"example": ON, "proxy": ON, "audit": ON, "monitoring": monitoring})


def test_each_alert_links_to_its_own_entry_in_the_runbook(manifests):
    rules = [rule for group in manifests.one("PrometheusRule")["spec"]["groups"] for rule in group["rules"]]

    entries = re.findall(r"^### (Reloader\w+)$", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules}
    assert links == {entry: f"{RUNBOOK}#{entry.lower()}" for entry in entries}


def test_the_podmonitor_names_a_port_of_every_deployment(manifests):
    monitor = manifests.one("PodMonitor")

    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    for suffix in ("example", "issuer", "proxy", "audit"):
        ports = [
            port["name"] for each in containers(manifests.pod(suffix)).values() for port in each["ports"]
        ]
        assert ports.count(endpoint["port"]) == 1


def test_the_dashboard_reaches_grafana_unchanged(manifests):
    config_map = manifests.one("ConfigMap", "monitoring")

    (text,) = config_map["data"].values()
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(text) == json.loads((ROOT / "helm/files/dashboard.json").read_text())

"""The references stay in step with the code."""

import re
from datetime import timedelta

import click
import pytest
import yaml
from prometheus_client import CollectorRegistry

from reloader import CertWatcher
from reloader.audit import metrics as audit
from reloader.certdir import CertDir
from reloader.cli import COMMANDS, reloader
from reloader.embedded import metrics as embedded
from reloader.enroll import metrics as enroll
from reloader.enroll.controller import Controller
from reloader.errors import Reason
from reloader.issuer import metrics as issuer
from reloader.issuer.rules.step import IssuerReason
from reloader.proxy import metrics as proxy
from reloader.runtime.metrics import export_version
from reloader.runtime.settings import Address
from reloader.sidecar import metrics as sidecar
from reloader.sidecar.probe import Probe
from reloader.signer import metrics as signer
from tests.harness.cluster import ROOT
from tests.harness.manual import PAGES


def section(heading):
    return (ROOT / "docs/configuration.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]


def options_of(name):
    command = reloader.get_command(click.Context(reloader), name)
    return [each for each in command.params if isinstance(each, click.Option)]


def documented_settings(heading):
    text = section(heading)
    return dict(re.findall(r"^\| `([A-Z_]+)` \| `?([^|`]*?)`? ?\|", text, re.MULTILINE))


def default_of(option):
    if option.required:
        return "required"
    if option.is_flag or not isinstance(option.default, str | int):
        return ""
    return "true" if option.default is True else str(option.default)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_setting_is_documented_with_its_default(name):
    options = [each for each in options_of(name) if each.envvar]
    actual = {each.envvar: default_of(each) for each in options}
    own = documented_settings(f"reloader {name}")
    shared = documented_settings("Every role") | (
        documented_settings("reloader run") if name == "doctor" else {}
    )

    assert {key: value for key, value in shared.items() if key in actual} | own == actual


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_that_is_not_a_variable_is_documented_with_its_commands(name):
    text = section("From a laptop")
    commands = re.findall(r"`(\w+)`", text.partition(" take these flags")[0])
    flags = re.findall(r"^\| `(-[\w-]+)`", text, re.MULTILINE)
    actual = [
        flag for each in options_of(name) for flag in each.opts if not (each.envvar and flag.startswith("--"))
    ]

    own = re.findall(r"Its short flag is `(-\w)`", section(f"reloader {name}"))

    assert sorted(actual) == sorted(flags + own if name in commands else [])


def test_every_metric_is_documented_with_its_labels(tmp_path):
    registry, minute = CollectorRegistry(auto_describe=True), timedelta(minutes=1)
    export_version(registry)
    sidecar.Metrics(registry, ())
    for role in (issuer, signer, proxy, audit, embedded):
        role.Metrics(registry)
    registry.register(Probe(Address("", 1), minute, list, list))
    registry.register(enroll.Metrics(Controller(CertDir(tmp_path), None, None, exit_after=minute)))
    CertWatcher(tmp_path).register_metrics(registry)
    actual = {
        family.name + ("_total" if family.type == "counter" else ""): ",".join(
            getattr(collector, "_labelnames", ())
        )
        for collector in registry._collector_to_names
        for family in collector.collect()
    }

    rows = re.findall(r"^\| `(\w+)(?:\{(.*?)\})?`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert dict(rows) == actual


def test_every_reason_for_a_fault_is_documented():
    text = (ROOT / "docs/failures.md").read_text()

    assert {reason for reason in Reason if f"`{reason}`" not in text} == {"up_to_date"}


def test_every_reason_of_the_issuer_is_documented():
    table = (ROOT / "docs/issuer-status.md").read_text().partition("## Reasons\n")[2].partition("\n## ")[0]
    words = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*?\|", table, re.MULTILINE))))

    assert set(IssuerReason) <= words <= {*IssuerReason, *Reason}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_runbooks_table_has_every_alert_with_its_severity():
    groups = yaml.safe_load((ROOT / "helm/files/alerts.yaml").read_text())["groups"]
    rows = re.findall(
        r"^\| \[(Reloader\w+)\]\S+ \| (\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE
    )

    assert dict(rows) == {
        rule["alert"]: rule["labels"]["severity"] for group in groups for rule in group["rules"]
    }

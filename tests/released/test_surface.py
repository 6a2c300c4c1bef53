"""What was written against a release keeps working. The surface may only grow."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import reloader
import reloader.enroll
from tests.harness.cluster import ROOT
from tests.harness.releases import LATEST
from tests.released.surface import surface

HERE = Path(__file__).parent
#: What differs from the latest release, and the words by which CHANGELOG.md tells users so.
ANNOUNCED = {
    ("options", f"{command} {flag}"): "The trust gate and the probe are on by default"
    for command in ("run", "doctor")
    for flag in ("--trust", "--probe-address")
}
ANNOUNCED |= {
    ("exports", f"reloader.embedded.ManagedCertificate.__init__({keyword})"): "`ca_lifetime`"
    for keyword in ("lifetime", "ca_lifetime")
}
ANNOUNCED |= {
    ("options", "issue --settle"): "`RELOADER_SETTLE`",
    ("options", "rotate --wait"): "`rotate --distrust`",
    ("chart values", "issuer.observe"): "`issuer.observe`",
    ("chart values", "issuer.certificates"): "`issuer.certificates`",
    ("chart values", "monitoring.prometheusRule.runbookUrl"): "`monitoring.prometheusRule.runbookUrl`",
}


@pytest.fixture(scope="module")
def now():
    return surface(ROOT)


def changed(before, now):
    return {
        (part, name): (promise, now[part].get(name, "gone"))
        for part, promises in before.items()
        for name, promise in promises.items()
        if now[part].get(name, "gone") != promise
    }


def newly_required(before, now):
    """Of the commands and functions that were there before."""
    options = (name for name, promise in now["options"].items() if str(promise).endswith("required True"))
    arguments = (name for name, promise in now["exports"].items() if str(promise).endswith(", required"))
    owners = {("options", name): name.split()[0] for name in options}
    owners |= {("exports", name): name.partition("(")[0] for name in arguments}
    return [
        name for (part, name), owner in owners.items() if owner in before[part] and name not in before[part]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("checkout", [LATEST], indirect=True)
def test_the_latest_release_differs_only_as_the_changelog_says(checkout, now):
    command = sys.executable, HERE / "surface.py"
    printed = subprocess.check_output(command, cwd=checkout, env={"PYTHONPATH": str(checkout)})
    before, changelog = json.loads(printed), (ROOT / "CHANGELOG.md").read_text()

    assert "status" not in before["options"], "it ran today's code"
    assert {name: change for name, change in changed(before, now).items() if name not in ANNOUNCED} == {}
    assert [words for words in ANNOUNCED.values() if words not in changelog] == []
    assert newly_required(before, now) == []


def test_the_library_exports_these_and_no_more():
    assert reloader.__all__ == ["CertInfo", "CertWatcher", "CertificateError"]
    assert reloader.enroll.__all__ == ["ConfigError", "NoCertificateError", "RotatingClient"]


def test_the_routes_answer_with_the_released_fields(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    running = sidecar().wait_ready()

    for route in ("/metrics", "/healthz", "/readyz"):
        running.answers(route, 200)
    status = running.answers("/status", 200).json()
    assert status.keys() >= {"ready", "source", "names", "served", "notify"}
    assert status["names"]["webhook"].keys() >= {
        "directory",
        "ready",
        "reason",
        "message",
        "held",
        "certificate",
    }

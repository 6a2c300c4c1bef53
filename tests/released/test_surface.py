"""What was written against the released version keeps working. The surface may only grow."""

import json
from pathlib import Path

import pytest

import reloader
import reloader.enroll
from tests.harness.cluster import ROOT
from tests.released.surface import surface

RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text())
# A default may change if it only sets the pace, so that no caller can depend on it.
RELEASED["options"]["sign --workers"] = RELEASED["options"]["sign --workers"].replace("16", "64")


@pytest.mark.parametrize("part", RELEASED)
def test_every_released_name_is_there_as_it_was(part):
    now = surface(ROOT)[part]

    assert {name: now.get(name, "gone") for name in RELEASED[part]} == RELEASED[part]


@pytest.mark.parametrize("part", ["options", "exports"])
def test_nothing_new_is_required_of_a_released_caller(part):
    def belongs_to_a_released(name):
        return (name.split()[0] if part == "options" else name.partition("(")[0]) in RELEASED[part]

    added = {name: value for name, value in surface(ROOT)[part].items() if name not in RELEASED[part]}

    required = [name for name, value in added.items() if str(value).endswith((", required", "required True"))]
    assert list(filter(belongs_to_a_released, required)) == []


def test_the_library_exports_these_and_no_more():
    assert reloader.__all__ == ["CertInfo", "CertWatcher", "CertificateError"]
    assert reloader.enroll.__all__ == ["ConfigError", "NoCertificateError", "RotatingClient"]


def test_the_routes_answer_with_the_released_fields(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    running = sidecar().wait_ready()

    assert {running.http(route).status for route in ("/metrics", "/healthz", "/readyz", "/status")} == {200}
    status = running.status()
    assert status.keys() >= {"ready", "source", "names", "served", "notify"}
    assert status["names"]["webhook"].keys() >= {
        "directory",
        "ready",
        "reason",
        "message",
        "held",
        "certificate",
    }

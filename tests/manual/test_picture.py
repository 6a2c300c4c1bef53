"""The manual's picture shows what the audit prints today."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.harness.cluster import ROOT
from tests.harness.command import clean_environment


def lines_of(picture):
    return ["".join(line.itertext()) for line in ElementTree.parse(picture).iterfind("{*}text")]


@pytest.mark.slow
def test_the_picture_is_current(tmp_path):
    script = sys.executable, ROOT / "docs/draw_audit.py", tmp_path / "audit.svg"
    subprocess.run(script, env=clean_environment(), check=True)

    lines = lines_of(tmp_path / "audit.svg")

    assert lines[-1] == "2 broken, 1 ok"
    assert lines == lines_of(ROOT / "docs/audit.svg"), "run `python docs/draw_audit.py`"

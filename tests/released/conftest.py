import subprocess
import sys

import pytest

from tests.harness.cluster import ROOT

#: The commits of the earlier releases.
RELEASES = ["5825748", "68c1f9c", "29ea765"]


@pytest.fixture(scope="session", params=RELEASES)
def checkout(request, tmp_path_factory):
    """An earlier release, from this repository's history."""
    folder = tmp_path_factory.mktemp(f"release-{request.param}")
    parts = "reloader", "helm", "docs"
    archive = subprocess.run(["git", "archive", request.param, *parts], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"{archive.stderr.decode()}; run `git fetch --unshallow`"
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def released(checkout):
    """The settings that run an earlier release's code."""
    check = f"import reloader.cli; assert reloader.__file__.startswith({str(checkout)!r})"
    return {"program": (sys.executable, "-c", f"{check}; reloader.cli.main()"), "PYTHONPATH": checkout}

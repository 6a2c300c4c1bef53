import subprocess

import pytest

from tests.harness.cluster import ROOT

#: The commits of the earlier releases.
RELEASES = ["5825748", "68c1f9c"]


@pytest.fixture(scope="session", params=RELEASES)
def checkout(request, tmp_path_factory):
    """An earlier release, from this repository's history."""
    folder = tmp_path_factory.mktemp(f"release-{request.param}")
    parts = "reloader", "helm", "docs"
    archive = subprocess.run(["git", "archive", request.param, *parts], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"{archive.stderr.decode()}; run `git fetch --unshallow`"
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder

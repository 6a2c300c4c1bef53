"""Earlier releases, from this repository's history."""

import subprocess

from tests.harness.cluster import ROOT

#: Their commits, oldest first.
RELEASES = ["5825748", "68c1f9c", "29ea765"]
LATEST = RELEASES[-1]


def check_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"{archive.stderr.decode()}; run `git fetch --unshallow`"
    subprocess.run(["tar", "x", "--exclude=tests"], input=archive.stdout, cwd=folder, check=True)
    return folder

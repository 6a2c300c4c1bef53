"""The project works as installed, away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.harness.cluster import ROOT


def run(*command, **options):
    subprocess.run([str(each) for each in command], check=True, capture_output=True, **options)


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_each_give_a_working_command(tmp_path, namespace, sidecar, reloader, ca):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "reloader", source / "reloader", ignore=shutil.ignore_patterns("__pycache__"))
    (source / "helm").mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", "helm/Chart.yaml"):
        shutil.copy(ROOT / name, source / name)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    url, program = git_url(source), [venv / "bin/reloader"]

    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel(source))

    # The demo must not look at the user's cluster or settings.
    demo = reloader("demo", program=program, KUBECONFIG="/nonexistent", secret="not-the-demo's")
    assert demo.exit_status() == 0, demo.output()
    assert "simulated" in demo.output()
    assert demo.output().endswith(" requests, 0 failed\n")

    run(*pip, "install", "--no-compile", "--no-deps", "--force-reinstall", url)
    shutil.rmtree(source)

    namespace.rotate((leaf := ca.issue()).files)
    once = sidecar("--once", program=program)
    assert once.exit_status() == 0, once.output()
    once.publishes(leaf)
    assert list(venv.glob("lib/*/site-packages/reloader/py.typed"))

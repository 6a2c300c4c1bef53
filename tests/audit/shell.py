"""Do with a report what a user does: copy its commands, and paste them into a shell."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.command import clean_environment
from tests.harness.tools import tool

SHELLS = "bash", "zsh"
#: Numbers the calls by folders, since those of a pipeline are made at once, and fails one of them.
_SHIM = """#!/bin/sh
n=1; until mkdir "{shims}/call-$n" 2>/dev/null; do n=$((n+1)); done
: > "{shims}/call-$n/{name}"
if [ $n = "$FAILING" ]; then $FAILURE; exit 1; fi
if [ -n "$REPLAY" ] && [ "$1" = audit ]; then exec cat "$REPLAY"; fi
exec {program} "$@"
"""


def run(lines, folder, shell="bash", interactive=False, helm="helm", path=(), **variables):
    """The shell has no kubeconfig, so each command must name its cluster."""
    environment = clean_environment() | {"HOME": str(folder)} | {k: str(v) for k, v in variables.items()}
    environment["PATH"] = _path(helm, *path)
    start = [tool("zsh"), "-f"] if shell == "zsh" else ["bash", "--norc"]
    script = "\n".join(lines) + "\n"
    return subprocess.run(
        ["env", "--default-signal=INT", *start, *(["-i"] if interactive else ["-c", script])],
        input=script if interactive else "",
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def paste(lines, folder, check=True, **options):
    """Returns the output."""
    done = run(["set -e", *lines] if check else lines, folder, **options)
    assert done.returncode == 0 or not check, "\n".join([*lines, done.stdout])
    return done.stdout


def run_failing(lines, folder, call, failure="false", programs=("kubectl", "openssl", "reloader"), **options):
    """Have the call of that number run `failure` instead. Returns the result, and each call's program."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        shims = Path(name)
        for program in programs:
            real = shutil.which(program, path=_path(options.get("helm", "helm")))
            (shims / program).write_text(_SHIM.format(shims=shims, name=program, program=real))
            (shims / program).chmod(0o755)
        done = run(lines, folder, path=[shims], FAILING=call, FAILURE=failure, **options)
        return done, {int(each.parent.name[5:]): each.name for each in shims.glob("call-*/*")}


def _path(helm, *first):
    programs = Path(sys.executable).parent, *(Path(tool(name)).parent for name in ("kubectl", helm))
    return ":".join(map(str, [*first, *programs, clean_environment()["PATH"]]))


def printed(kubeconfig, folder, *arguments):
    """The table's report, and the first script in it."""
    audit = shlex.join(["reloader", "audit", *arguments, f"--kubeconfig={kubeconfig}", "--context=test"])
    report = paste([audit], folder, check=False)
    found = re.search(r"^ {9}\(\n.*?^ {9}\)$", report, re.MULTILINE | re.DOTALL)
    assert found, report
    return report, found[0].splitlines()

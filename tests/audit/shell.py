"""Do with the audit's report what a user does: copy its commands, and paste them into a shell."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.harness.command import clean_environment
from tests.harness.tools import tool


def paste(lines, folder, check=True, **variables):
    """The shell has no kubeconfig, so each command must name its cluster. Returns the output."""
    environment = clean_environment() | {"HOME": str(folder)} | {k: str(v) for k, v in variables.items()}
    programs = Path(sys.executable).parent, *(Path(tool(name)).parent for name in ("kubectl", "helm"))
    environment["PATH"] = ":".join(map(str, [*programs, environment["PATH"]]))
    script = "\n".join(lines)
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 or not check, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout if check else done.stdout + done.stderr


def printed(kubeconfig, folder, *arguments):
    """The table's report, and the commands under its first fix."""
    audit = shlex.join(["reloader", "audit", *arguments, f"--kubeconfig={kubeconfig}", "--context=test"])
    report = paste([audit], folder, check=False)
    found = re.search(r"^  Fix .*\n((?: {9}\S.*\n)*)", report, re.MULTILINE)
    assert found and found[1], report
    return report, found[1].splitlines()

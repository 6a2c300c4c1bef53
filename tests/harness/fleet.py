"""A kubebuilder-shaped project, and the commands that docs/takeover.md gives for it."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.cluster import ROOT
from tests.harness.command import clean_environment
from tests.harness.manual import snippets
from tests.harness.tools import tool


class Fleet:
    """A copy of the project, beside a link to this checkout, after the page's first command."""

    def __init__(self, folder, namespace="fleet-system", kubeconfig=""):
        self.folder, self._namespace, self._kubeconfig = folder / "fleet", namespace, kubeconfig
        shutil.copytree(ROOT / "tests/examples/fleet", self.folder)
        (folder / "webhook-cert-reloader").symlink_to(ROOT)
        self.edit("default", "fleet-system", namespace)
        self.follow("cp -r")

    def edit(self, overlay, old, new):
        path = self.folder / "config" / overlay / "kustomization.yaml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def follow(self, words):
        """Run the page's one block of commands that has these words."""
        (block,) = (each for each in snippets(ROOT / "docs/takeover.md", "sh") if words in each)
        return self.run(block.replace("fleet-system", self._namespace))

    def run(self, script):
        environment = clean_environment() | {"KUBECONFIG": str(self._kubeconfig), "HOME": str(self.folder)}
        programs = Path(sys.executable).parent, Path(tool("kubectl")).parent, environment["PATH"]
        environment["PATH"] = ":".join(map(str, programs))
        done = subprocess.run(
            ["sh", "-ec", script], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

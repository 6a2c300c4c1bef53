import subprocess

import pytest

from tests.pki.pairs import LEAF, MIDDLE, ROOT


@pytest.fixture
def openssl(tmp_path):
    LEAF.write(tmp_path)
    ROOT.write(tmp_path, "root")
    (tmp_path / "issuers.crt").write_bytes(ROOT.pem + MIDDLE.pem)

    def run(command):
        return subprocess.run(
            ["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True
        ).stdout

    return run

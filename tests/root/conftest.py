import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _needs_root():
    assert os.geteuid() == 0, "these tests mount file systems and run pods: use `sudo make test-root`"

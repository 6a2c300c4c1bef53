import sys

import pytest

from tests.harness.releases import RELEASES, check_out


@pytest.fixture(scope="session", params=RELEASES)
def checkout(request, tmp_path_factory):
    return check_out(request.param, tmp_path_factory.mktemp(f"release-{request.param}"))


@pytest.fixture
def released(checkout):
    """The settings that run an earlier release's code."""
    check = f"import reloader.cli; assert reloader.__file__.startswith({str(checkout)!r})"
    return {"program": (sys.executable, "-c", f"{check}; reloader.cli.main()"), "PYTHONPATH": checkout}

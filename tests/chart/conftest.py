import pytest

from tests.harness.helm import documented_chart


@pytest.fixture(scope="session")
def users_chart(tmp_path_factory):
    return documented_chart(tmp_path_factory.mktemp("charts"))

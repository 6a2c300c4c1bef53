import pytest

from tests.signer.desk import Desk


@pytest.fixture
def desk(namespace, reloader):
    desk = Desk(namespace, reloader)
    yield desk
    desk.close()

"""In this folder `cluster` has a node, and the tests run inside its network."""

from contextlib import ExitStack

import pytest

from tests.harness import images
from tests.harness.helm import Release
from tests.harness.node import single_node
from tests.harness.plain import PlainWebhook
from tests.harness.pods import IMAGE, Pods


@pytest.fixture(scope="session")
def image():
    return images.product()


@pytest.fixture(scope="session")
def node(image):
    with single_node(image, images.released()) as node:
        yield node


@pytest.fixture
def cluster(node):
    with node.network():
        yield node.cluster


@pytest.fixture
def pods(namespace):
    pods = Pods(namespace)
    yield pods
    pods.close()


@pytest.fixture
def plain(pods):
    return PlainWebhook(pods)


@pytest.fixture
def release(namespace, pods):
    """Prepares a release with the image that was built. It is uninstalled when the test ends."""
    with ExitStack() as stack:
        yield lambda values: stack.enter_context(Release(namespace, values | {"image": IMAGE}))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "pods" in item.funcargs:
        report.sections.append(("pods, events and logs", item.funcargs["pods"].describe()))
    return report

from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from packaging.version import Version

from tests.harness import certs
from tests.harness.cluster import Namespace
from tests.harness.command import Reloader, Sidecar
from tests.harness.controlplane import control_plane
from tests.harness.lender import Lender, borrow
from tests.harness.relay import Relay
from tests.harness.tools import SERVER
from tests.signer.desk import Desk

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

#: A test that uses one of these, however indirectly, has the mark `cluster`.
CLUSTER_FIXTURES = {"cluster", "own_cluster"}
_LENDER = pytest.StashKey()


def pytest_itemcollected(item):
    if CLUSTER_FIXTURES & set(item.fixturenames):
        item.add_marker(pytest.mark.cluster)


def pytest_collection_modifyitems(config, items):
    """With `K8S` set to an old version, leave out the tests that use what it lacks."""

    def is_too_new(item):
        mark = item.get_closest_marker("kubernetes_from")
        return mark is not None and Version(SERVER) < Version(*mark.args)

    config.hook.pytest_deselected(items=[item for item in items if is_too_new(item)])
    items[:] = [item for item in items if not is_too_new(item)]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """With several workers, the main process keeps the control plane, and tells each where to ask for it."""
    config = node.config
    if _LENDER not in config.stash:
        config.stash[_LENDER] = Lender()
        config.add_cleanup(config.stash[_LENDER].close)
    node.workerinput["lender"] = config.stash[_LENDER].address


@pytest.fixture(scope="session")
def cluster(request):
    """The control plane that the whole run shares. It starts when a test first asks for it."""
    if hasattr(request.config, "workerinput"):
        yield borrow(request.config.workerinput["lender"])
    else:
        with control_plane() as cluster:
            yield cluster


@pytest.fixture
def own_cluster():
    """For a test that looks at a whole cluster, and must not see what other tests make."""
    with control_plane() as cluster:
        yield cluster


@pytest.fixture
def stack():
    """Whatever is entered here ends with the test."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def namespace(cluster, tmp_path):
    namespace = Namespace(cluster, tmp_path)
    yield namespace
    namespace.close()


@pytest.fixture
def ca():
    return certs.new_ca()


@pytest.fixture
def relay(cluster):
    with Relay(cluster) as relay:
        yield relay


@pytest.fixture(scope="session")
def system_roots(tmp_path_factory):
    """One root in place of this machine's, which take a sixth of a command's start to load."""
    return {"SSL_CERT_FILE": certs.new_ca("public CA").write(tmp_path_factory.mktemp("roots"))[0]}


@pytest.fixture
def reloader(tmp_path, stack, system_roots):
    """Starts the command. See `Reloader`."""

    def start(*arguments, **settings):
        return stack.enter_context(Reloader(tmp_path, *arguments, **system_roots | settings))

    return start


@pytest.fixture
def sidecar(namespace, tmp_path, stack, system_roots):
    """Starts `reloader run`, by default under a ServiceAccount with only the documented RBAC."""

    def start(*arguments, **settings):
        if "KUBECONFIG" not in settings:
            settings["KUBECONFIG"] = namespace.kubeconfig()
        return stack.enter_context(Sidecar(tmp_path, *arguments, **system_roots | settings))

    return start


@pytest.fixture
def desk(namespace, reloader):
    desk = Desk(namespace, reloader)
    yield desk
    desk.close()

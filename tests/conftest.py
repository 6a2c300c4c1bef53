from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import certs
from tests.harness.cluster import Cluster, Namespace
from tests.harness.command import Reloader, Sidecar
from tests.harness.controlplane import control_plane
from tests.harness.relay import Relay

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_CLUSTER = pytest.StashKey()


def _shared_cluster(config):
    if _CLUSTER not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_CLUSTER] = stack.enter_context(control_plane())
    return config.stash[_CLUSTER]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """With several workers, the main process runs the control plane and tells each where it is."""
    cluster = _shared_cluster(node.config)
    node.workerinput["cluster"] = (str(cluster.folder), cluster.port)


@pytest.fixture(scope="session")
def cluster(request):
    if hasattr(request.config, "workerinput"):
        return Cluster(*request.config.workerinput["cluster"])
    return _shared_cluster(request.config)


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

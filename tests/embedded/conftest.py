import pytest

from tests.embedded.rig import Secrets, Service, documented_rbac


@pytest.fixture
def secrets(namespace):
    return Secrets(namespace)


@pytest.fixture
def service(namespace, stack):
    return stack.enter_context(Service(namespace))


@pytest.fixture
def kubeconfig(namespace, monkeypatch):
    """The example's RBAC and no more, for this process too."""
    path = namespace.kubeconfig(*documented_rbac("webhook.yaml", namespace.name))
    monkeypatch.setenv("KUBECONFIG", str(path))
    return path


@pytest.fixture
def use(monkeypatch):
    return lambda kubeconfig: monkeypatch.setenv("KUBECONFIG", str(kubeconfig))


@pytest.fixture
def reader(namespace, use):
    """The sidecar's documented RBAC."""
    use(namespace.kubeconfig())

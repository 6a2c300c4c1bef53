from contextlib import closing

import pytest

from tests.audit.site import Site


@pytest.fixture
def site(namespace, stack):
    return stack.enter_context(closing(Site(namespace)))


@pytest.fixture
def hook(site, ca):
    """A healthy webhook, whose pod mounts its Secret."""
    leaf = ca.issue(site.host("web"))
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    site.namespace.put_secret("tls", leaf.files | {"ca.crt": ca.pem})
    return site.webhook("web", site.calls("web", site.serve(leaf), ca.pem))

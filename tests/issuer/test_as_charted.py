"""The issuer with the config and the rights that the chart gives it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.harness import certs
from tests.harness.helm import Release
from tests.harness.waiting import until
from tests.issuer.field import Field, days_on
from tests.issuer.site import is_signed


class Charted(Field):
    def __init__(self, namespace, reloader, stack):
        super().__init__(namespace, reloader, stack)
        self.signer = f"{namespace.name}/server-ca"
        self._release = stack.enter_context(Release(namespace, {}))

    def install(self, hook, keys=None, **issuer):
        """Or upgrade. `keys` shorten the times that the chart has no value for."""
        account = self._release.named("issuer")
        sidecar = {"secret": "server", "service": "webhook", "trust": [hook.reference]}
        values = {"sidecar": sidecar | {"serviceAccount": "web"}, "issuer": {"enabled": True} | issuer}
        self._release.upgrade(values=values)
        config_map = self.cluster.get(f"{self.namespace.path}/configmaps/{account}")
        config = yaml.safe_load(config_map["data"]["config.yaml"])
        config["certificates"][-1] |= keys or {}
        self.config.write_text(yaml.safe_dump(config))
        self.kubeconfig = self.namespace.kubeconfig(user={"token": self.namespace.token(account)})


@pytest.fixture
def site(namespace, reloader, stack):
    return Charted(namespace, reloader, stack)


def test_the_ca_of_a_server_that_never_reloads_is_kept_and_the_server_is_named(site):
    theirs, server = site.theirs(), site.server(follows=False)
    hook = site.hook(server)
    site.install(hook, {"followWithin": "1s"}, ca={"lifetime": "5s"})

    with site.admissions(hook) as load:
        issuer = site.issuer(sync_period="1s")
        site.says(issuer, f"127.0.0.1:{server.port} serves a leaf that needs one")
        issuer.shows("reloader_issuer_stale_replicas", 1)
        load.more()

    assert load.failures == []
    assert theirs.certificate in hook.cas


def test_a_restart_for_another_definition_does_not_begin_a_takeovers_wait_again(site):
    site.theirs()
    hook, leaf = site.hook(site.server()), site.certificate("server")
    site.install(hook)
    with site.issuer(settle="5s") as first:
        said = first.logged("it keeps its leaf until the new CA has settled")["message"]
    assert site.certificate("server") == leaf
    settled = datetime.fromisoformat(re.search(r"settled, at (\S+Z)", said)[1]) + timedelta(seconds=2)

    site.install(hook, definitions={"other": {"signer": {"secret": "other-ca"}}})
    until(lambda: datetime.now(UTC) > settled, "the settle time to pass")
    second = site.once(settle="5s")

    assert is_signed(site.certificate("server"), [site.certificate("server-ca")])
    assert "until the new CA has settled" not in second.output()


def test_anothers_ca_under_the_derived_name_is_refused(site, namespace):
    theirs = certs.new_ca("cert-manager", end=days_on(3650))
    site.create("server", theirs.issue(site.host).files | {"ca.crt": theirs.pem})
    namespace.put_secret("server-ca", theirs.files | {"ca.crt": theirs.pem})
    hook = site.hook(site.server())
    before = site.secret("server-ca"), site.secret("server"), hook.cas
    site.install(hook)

    assert "holds another's data, and is left as it is" in site.once(status=1).output()

    assert (site.secret("server-ca"), site.secret("server"), hook.cas) == before

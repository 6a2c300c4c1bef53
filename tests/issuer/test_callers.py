"""A leaf that works is kept until all who verify it are ready, whether the config names them or not."""

import ssl
import time

import pytest

from tests.harness import certs
from tests.harness.waiting import until
from tests.harness.webhook import Load
from tests.issuer.field import TARGET, Field, hosts_of
from tests.issuer.site import certificates, is_signed


@pytest.fixture
def site(namespace, reloader, stack):
    return Field(namespace, reloader, stack)


@pytest.mark.parametrize("mistake", ["a typo", "an omission"])
def test_a_takeover_that_misses_a_caller_keeps_the_leaf_and_names_the_caller(site, mistake):
    site.theirs()
    server, leaf = site.server(), site.certificate("server")
    validating, mutating = site.hook(server), site.hook(server, "mutating")
    misspelt = [f"{mutating.reference}x"] if mistake == "a typo" else []
    site.define(inject=[validating.reference, *misspelt], targets=[TARGET])

    with site.admissions(validating, mutating) as load:
        assert f"{mutating.reference} calls it" in site.once(status=1).output()
        assert site.certificate("server") == leaf

        site.configure(validating, mutating)
        site.once(settle="1s")
        site.issued()
        load.more()

    assert load.failures == []


def test_a_rotation_waits_for_a_program_that_injects_itself_and_is_down(site):
    site.configure()
    issuer = site.issuer(settle="1s")
    first, server = site.issued(), site.server()
    hooks = site.hook(server), site.hook(server, "mutating")
    leaf = site.certificate("server")

    with site.admissions(*hooks) as load:
        site.rotate("ca")
        until(lambda: len(certificates(site.files("server")["ca.crt"])) == 2, "the new CA in ca.crt")
        hooks[0].put(site.files("server")["ca.crt"])
        site.says(issuer, f"{hooks[1].reference} calls it, and has not gained the new CA")
        assert site.certificate("server") == leaf

        hooks[1].put(site.files("server")["ca.crt"])
        site.issued(after=first)
        load.more()

    assert load.failures == []


class LateMount:
    """The target as a kubelet delivers it, a second late."""

    def __init__(self, site):
        self._site, self._history = site, [(0, site.files("server"))]

    def __call__(self):
        self._history.append((time.monotonic(), self._site.files("server")))
        return next(files for at, files in reversed(self._history) if at < time.monotonic() - 1)


def shake_hands(client, server, host):
    context = ssl.create_default_context(cadata=client.files["ca.crt"].decode())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    certs.served(server.port, context, host)


@pytest.mark.parametrize("change", ["a takeover", "a scheduled change"])
def test_peers_that_verify_each_other_by_a_late_ca_crt_never_fail(site, change):
    if change == "a takeover":
        site.theirs()
        site.configure()
    else:
        site.configure(lifetime="1m", refresh="6s")
        site.once()
    first = site.certificate("ca")
    prompt, late = site.server(), site.server(read=LateMount(site))

    def both_ways():
        shake_hands(late, prompt, site.host)
        shake_hands(prompt, late, site.host)

    with Load(both_ways, pause=0.05) as load:
        site.issuer(settle="2s")
        new = site.issued(after=first)
        until(lambda: is_signed(late.leaf, [new]), "the late peer to follow")
        load.more()

    assert load.failures == []


@pytest.mark.parametrize("when", ["before the takeover", "after it"])
def test_a_name_in_a_tenants_forged_leaf_is_not_signed(site, namespace, when):
    site.theirs()
    hook, tenant = site.hook(site.server()), f"tenant.{namespace.name}.svc"
    config = hook.webhook["clientConfig"] | {"service": {"namespace": namespace.name, "name": "tenant"}}
    second = hook.webhook | {"name": "tenant.example.com", "clientConfig": config, "rules": []}
    site.cluster.patch(hook.path, {"webhooks": [hook.webhook, second]})
    site.configure(hook, targets=[TARGET, {"secret": "client", "hostnames": [tenant]}])
    if when == "after it":
        site.once()
    forger = certs.new_ca("forger")
    forged = forger.issue(tenant, site.host).files | {"ca.crt": forger.pem}
    site.patch_files("client", forged) if site.secret("client") else site.create("client", forged)

    site.once()

    leaf = site.certificate("client")
    assert is_signed(leaf, [site.issued()]) and hosts_of(leaf) == [tenant]
    assert forger.certificate not in hook.cas


def test_leaves_keep_up_with_a_signer_whose_refresh_is_barely_over_the_settle_time(site):
    site.configure(lifetime="200s", refresh="2100ms")
    site.once()
    hook = site.hook(site.server())
    site.configure(hook, lifetime="200s", refresh="2100ms")
    signers = {site.certificate("server").issuer}

    with site.admissions(hook) as load:
        issuer = site.issuer(settle="2s")
        issuer.until(lambda: signers.add(site.certificate("server").issuer) or len(signers) > 3, "3 switches")

    assert load.failures == []

"""A change of CA under load, among replicas, through crashes, and from another tool."""

import asyncio
import random
from datetime import timedelta

import pytest

from reloader.issuer.config.parse import parse_config
from reloader.issuer.main import Issuer
from reloader.issuer.settings import Settings
from reloader.kube.client import connect
from reloader.kube.kubeconfig import kubeconfig_loader
from reloader.kube.resources import EVENTS
from reloader.runtime.metrics import new_registry
from reloader.tasks import forever
from tests.harness.relay import Relay
from tests.harness.waiting import at_least, free_port, until
from tests.harness.webhook import Load, Registration, Webhook
from tests.issuer.site import READ, SERVER, Site, certificates, inject_rules, is_signed


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def serves(running, cas):
    return is_signed(certificates((running.directory / "tls.crt").read_bytes())[0], cas)


class SlowInjection(Relay):
    """Otherwise a caBundle outruns the leaf by luck, in whatever order the two are written."""

    async def _handle(self, request):
        if request.method == "PATCH":
            await asyncio.sleep(0.4)
        return await super()._handle(request)


def test_no_admission_fails_over_a_takeover_and_10_ca_rotations_with_replicas_killed(
    site, namespace, sidecar, ca, stack
):
    namespace.put_secret("server", ca.issue().files)
    # No trust gate: the issuer's order alone must be enough. The slow replica lags behind each swap.
    sidecars = [sidecar(secret="server"), sidecar(secret="server", watch="false", sync_period="1s")]
    servers = [stack.enter_context(Webhook(each.directory)) for each in sidecars]
    registration = Registration(namespace, *(server.port for server in servers), ca_bundle=ca.pem)
    site.define(inject=[registration.reference])
    kubeconfig = site.through(stack.enter_context(SlowInjection(site.cluster)))
    chance, seen = random.Random(5), set()

    with Load(registration.wait_in_force().admit, pause=0.05) as admissions:
        replicas = [site.issuer(settle="1s", KUBECONFIG=kubeconfig) for _ in range(2)]
        current = site.issued()
        for _ in range(10):
            site.request_rotation()
            if chance.random() < 0.7:
                admissions.more(chance.randrange(1, 20))
                victim = chance.choice(replicas)
                victim.kill()
                victim.start()
            seen.add(current := site.issued(after=current))
            until(lambda current=current: serves(sidecars[0], [current]))
        until(lambda: serves(sidecars[1], [current]))
        admissions.more()

    assert admissions.failures == []
    assert len(seen) == 10
    assert len(site.bundle()) == 11
    assert set(site.ca_bundle(registration)) == {*site.bundle(), ca.certificate}


def test_the_clock_alone_rotates_a_ca_and_drops_it_when_it_expires(site):
    site.define(lifetime="6s", refresh="2s", targets=[SERVER | {"lifetime": "1h"}])
    issuer = site.issuer()
    first = site.issued()

    site.issued(after=first)
    issuer.until(lambda: first not in site.bundle(), "the first CA was dropped")
    issuer.shows("reloader_issuer_rotations_total", at_least(2), kind="signer")


class StartingGate(Relay):
    """Processes start too far apart to race, so this holds the first Secrets until five are being made."""

    def __init__(self, cluster):
        self._arrivals, self._all_in = 0, asyncio.Event()
        super().__init__(cluster)

    async def _handle(self, request):
        if request.method == "POST" and request.path.endswith("/secrets"):
            self._arrivals += 1
            if self._arrivals == 5:
                self._all_in.set()
            await self._all_in.wait()
        return await super()._handle(request)


def test_five_replicas_started_together_make_one_ca(site, namespace, stack):
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference])
    kubeconfig = site.through(stack.enter_context(StartingGate(site.cluster)))
    replicas = [site.issuer("--once", KUBECONFIG=kubeconfig) for _ in range(5)]

    assert [each.exit_status() for each in replicas] == [0] * 5
    assert site.bundle() == site.ca_bundle(registration) == [site.issued()]
    assert sum("making a CA" in each.output() for each in replicas) == 1
    assert "RotationError" not in site.reasons()


class DeafToSecrets(Relay):
    async def _handle(self, request):
        if "watch" in request.query and request.path.endswith("/secrets"):
            await forever()
        return await super()._handle(request)


def test_a_replica_whose_view_of_the_signer_lags_takes_no_ca_out_of_a_bundle(site, stack):
    site.define()
    lagging = site.issuer(KUBECONFIG=site.through(stack.enter_context(DeafToSecrets(site.cluster))))
    first = site.issued()
    lagging.logged("it does not exist; issuing a leaf")
    site.request_rotation()
    site.once()

    second = site.issued(after=first)
    assert set(site.bundle()) == {first, second}
    assert "its CAs differ" not in lagging.output()


def test_two_replicas_with_different_configs_do_not_fight(site, tmp_path):
    site.define(lifetime="30d")
    old = site.issuer()
    first = site.issued()
    old.logged("issuing a leaf")
    edited = site.define(lifetime="60d", targets=[SERVER | {"key": "ecdsa-p384"}], path=tmp_path / "new.yaml")
    new = site.issuer(config=edited)
    second = site.issued(after=first)

    def reasons(replica):
        definition = replica.reports("certificates", site.signer, objects=bool)
        return [each["reason"] for each in definition["objects"].values()]

    truce = [["contested", "up_to_date", "contested"], ["up_to_date"] * 3]
    until(lambda: [reasons(old), reasons(new)] == truce, lambda: f"a truce: {reasons(old)}, {reasons(new)}")
    assert set(site.bundle()) == {first, second}
    # The first leaf, and one more if the promotion came before the new replica's leaf.
    old.shows("reloader_issuer_rotations_total", lambda count: count <= 2, kind="target")
    assert site.certificate("server").public_key().key_size == 384
    old.shows("reloader_issuer_conflicts_total", at_least(2))


async def write_once_and_crash(site):
    """Run a new issuer, and end it the moment that one write is through. False if it had none to make."""
    settings = Settings(
        namespace=None,
        sync_period=timedelta(minutes=5),
        metrics_address=None,
        config=site.config,
        identity="reloader",
        settle=timedelta(milliseconds=100),
        watched_targets=0,
    )
    definitions = parse_config(site.config.read_bytes(), site.namespace.name, settings.settle)
    only_one, wrote = asyncio.Lock(), asyncio.Event()

    def fatal(write):
        async def call(resource, *arguments):
            if resource is EVENTS:
                return {}
            async with only_one:
                await write(resource, *arguments)
                wrote.set()
                run.cancel()
                return await forever()

        return call

    async with connect(kubeconfig_loader(str(site.kubeconfig), "KUBECONFIG")) as client:
        client.create, client.update, client.patch = map(fatal, (client.create, client.update, client.patch))
        run = asyncio.create_task(Issuer(settings, client, new_registry()).run_once(definitions))
        await asyncio.wait([run])
    return wrote.is_set() or run.result()


async def test_a_crash_after_each_single_write_converges(site, namespace, ca):
    namespace.put_secret("server", ca.issue().files)
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    site.define(inject=[registration.reference])
    current = None

    for turn in (1, 2):  # A takeover, then a rotation.
        crashes = 0
        while await write_once_and_crash(site):
            crashes += 1
            assert crashes < 15
            assert is_signed(site.certificate("server"), site.ca_bundle(registration))
        assert crashes >= 5
        current = site.issued(after=current)
        assert len(site.bundle()) == turn
        assert site.state()["staged"] is None
        site.request_rotation()


def test_an_unwritable_bundle_keeps_the_old_ca_signing(site, namespace):
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference], grant=False)
    site.once(KUBECONFIG=site.admin)
    first = site.issued()
    namespace.grant(site.account, inject_rules([registration.reference], READ))
    issuer = site.issuer()

    assert "every bundle" in site.rotate(f"{namespace.name}/ca")
    assert 'grant the verb "patch"' in issuer.logged("the new CA waits for")["message"]
    issuer.shows("reloader_issuer_failing", 1)
    issuer.shows("reloader_issuer_staged", 1)
    namespace.delete_secret("server")
    assert site.issued() == first

    namespace.grant(site.account, inject_rules([registration.reference]))
    second = site.issued(after=first)
    assert set(site.ca_bundle(registration)) == {first, second}
    issuer.shows("reloader_issuer_failing", 0)


def test_an_emptied_signer_breaks_no_trust_and_a_distrusted_ca_never_returns(site, namespace):
    registration = Registration(namespace, free_port())
    site.define(inject=[registration.reference])
    issuer = site.issuer()
    first = site.issued()
    until(lambda: site.ca_bundle(registration))

    def is_untrusted():
        return not is_signed(site.certificate("server"), site.ca_bundle(registration))

    with Load(is_untrusted) as checks:
        emptied = {"tls.crt": "", "tls.key": ""}
        site.cluster.patch(f"{namespace.path}/secrets/ca", [{"op": "add", "path": "/data", "value": emptied}])
        second = site.issued(after=first)
        checks.more()
    assert checks.failures == []
    assert set(site.ca_bundle(registration)) == {first, second}

    def trusts_only(ca):
        in_target = certificates(site.files("server")["ca.crt"])
        return site.bundle() == site.ca_bundle(registration) == in_target == [ca]

    backup = site.secret("ca")
    assert "Admissions may fail briefly" in site.rotate("ca", "--distrust", "--wait=30s")
    third = site.issued(after=second)
    assert trusts_only(third)

    del backup["metadata"]["resourceVersion"]
    site.cluster.request("PUT", f"{namespace.path}/secrets/ca", backup)
    until(lambda: site.certificate("ca") not in (second, third))
    fourth = site.issued(after=third)
    issuer.until(
        lambda: set(site.ca_bundle(registration)) == set(site.bundle()) == {third, fourth}, "it was done"
    )

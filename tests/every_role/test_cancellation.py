"""Each role ends when it is cancelled, at whichever turn of the event loop, and leaves no task behind.

Each runs in this process against the real API server, which grants it some of what it asks, or nothing.
"""

import itertools
from datetime import timedelta

import pytest

from reloader.audit import main as audit
from reloader.audit.settings import Settings as AuditSettings
from reloader.enroll import RotatingClient
from reloader.issuer import main as issuer
from reloader.issuer.settings import Settings as IssuerSettings
from reloader.kube.cabundles import Reference
from reloader.pki.pair import STANDARD
from reloader.proxy import main as proxy
from reloader.proxy.settings import Settings as ProxySettings
from reloader.runtime.settings import Address
from reloader.sidecar import main as sidecar
from reloader.sidecar.settings import Settings as SidecarSettings
from reloader.sidecar.settings import Trust
from reloader.signer import main as signer
from reloader.signer.policy import PolicyName
from reloader.signer.settings import Settings as SignerSettings
from reloader.tasks import forever
from tests.harness.cluster import rule
from tests.harness.turns import cancel_at_every_turn
from tests.issuer.site import Site
from tests.proxy.rig import CONFIG_MAP, configure

HOUR = timedelta(hours=1)
ROLE = {"namespace": None, "sync_period": HOUR, "metrics_address": None}
ABSENT = Reference.parse("validatingwebhookconfiguration/absent")
CSRS = "certificates.k8s.io", "certificatesigningrequests"


@pytest.fixture
def sweep(caplog, monkeypatch):
    """Cancels `job()` at every turn until it has logged each of `words`."""
    caplog.set_level("INFO", "reloader")

    def sweep(job, kubeconfig, *words):
        def make_job():
            caplog.clear()
            return job(), lambda: all(word in caplog.text for word in words)

        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        assert cancel_at_every_turn(make_job) > 10

    return sweep


@pytest.mark.parametrize("granted", ["", "create"], ids=["nothing", "no list"])
def test_a_rotating_client(sweep, namespace, tmp_path, granted):
    async def job():
        async with RotatingClient(tmp_path / "certs", "CN=agent", f"example.com/{namespace.name}"):
            await forever()

    sweep(job, namespace.kubeconfig([], [rule(*CSRS, granted)] if granted else []), "trying again")


@pytest.mark.parametrize("trust", [Trust((ABSENT,)), Trust(is_auto=True)], ids=["a list", "auto"])
def test_the_sidecar(sweep, namespace, tmp_path, ca, trust):
    namespace.put_secret("webhook", ca.issue().files)
    folders = itertools.count()

    def job():
        settings = SidecarSettings(
            **ROLE,
            secret=("webhook",),
            server_secret_name=(),
            identity=None,
            label_selector=None,
            secret_keys=STANDARD,
            cert_dir=tmp_path / str(next(folders)),
            startup_timeout=HOUR,
            hostnames=(),
            trust=trust,
            settle=HOUR,
        )
        return sidecar.run(settings)

    sweep(job, namespace.kubeconfig(), "published", "blind")


def test_the_issuer(sweep, namespace):
    site = Site(namespace, None)
    path = site.define(targets=[{"secret": "forbidden", "hostnames": ["webhook"]}])
    settings = IssuerSettings(**ROLE, config=path, identity="test", settle=HOUR, watched_targets=1)
    kubeconfig = namespace.kubeconfig([rule("", "secrets configmaps", "get list watch")])

    sweep(lambda: issuer.run(settings), kubeconfig, "trying again")


def test_the_signer(sweep, namespace, tmp_path, ca):
    cert, key = ca.write(tmp_path)
    settings = SignerSettings(
        **ROLE,
        signer_name=f"example.com/{namespace.name}",
        ca_cert_file=cert,
        ca_key_file=key,
        policy=PolicyName("node-client"),
        approve_group=None,
        allowed_names=(),
        allowed_groups=(),
        max_lifetime=HOUR,
        workers=2,
    )

    sweep(lambda: signer.run(settings), namespace.kubeconfig([], [rule(*CSRS, "list")]), "listing again")


def test_the_proxy(sweep, namespace):
    configure(namespace, mode="disabled")
    settings = ProxySettings(
        **ROLE,
        config_map=CONFIG_MAP,
        listen_address=Address("127.0.0.1", 0),
        client_ca_file=None,
        pod_selector=None,
    )

    sweep(lambda: proxy.run(settings), namespace.kubeconfig([rule("", "configmaps", "list watch")]), "trying")


def test_the_audit(sweep, namespace):
    settings = AuditSettings(**ROLE, objects=(ABSENT,))

    sweep(lambda: audit.serve(settings), namespace.kubeconfig([]), "the first audit is done")

"""Today's issuer finishes whatever an earlier release had begun, and that release can renew after it."""

import sys

import pytest

from tests.harness.relay import Relay, answer
from tests.issuer.field import HAND_BACK, Field
from tests.issuer.site import certificates, is_signed

#: The first release that hands back, and that applications embed.
with_29ea765 = pytest.mark.parametrize("checkout", ["29ea765"], indirect=True)
PHASES = ["joining", "settling", "returning", "following", "leaving", "done"]


@pytest.fixture
def site(namespace, reloader, stack):
    return Field(namespace, reloader, stack)


def stop_when(site, has_come, settings):
    """Run an issuer until that state, and let no later write through."""

    def intercept(seen):
        return answer(503) if seen.method != "GET" and has_come() else None

    with Relay(site.cluster) as relay:
        relay.intercept = intercept
        with site.issuer(KUBECONFIG=site.through(relay), **{"settle": "1s"} | settings) as issuer:
            issuer.until(has_come, "it had come that far")
    assert has_come()


def is_staged_in(site, hook):
    staged = certificates(site.files("ca").get("staged.crt"))
    return staged and staged[0] in hook.cas


def test_at_rest_with_the_default_lifetimes_an_upgrade_issues_nothing(site, released):
    site.theirs()
    hook = site.hook(site.server())
    site.configure(hook)
    site.once(**released)
    before = site.files("ca"), site.files("server"), hook.cas

    site.once()

    assert (site.files("ca"), site.files("server"), hook.cas) == before


def test_a_staged_ca_comes_to_sign(site, released):
    site.configure()
    site.once(**released)
    first, hook = site.issued(), site.hook(site.server())
    site.configure(hook)
    site.request_rotation()
    stop_when(site, lambda: is_staged_in(site, hook), released)
    (staged,) = certificates(site.files("ca")["staged.crt"])

    with site.admissions(hook) as load:
        site.once(settle="1s")
        load.more()

    assert load.failures == []
    assert site.issued() == staged and set(hook.cas) == {first, staged}


@pytest.mark.parametrize("moment", ["a CA is made", "it is injected", "the leaf is replaced"])
def test_a_takeover_is_finished(site, released, moment):
    theirs, found = site.theirs(), site.files("server")
    hook = site.hook(site.server())
    site.configure(hook)
    moments = {
        "a CA is made": lambda: site.certificate("ca"),
        "it is injected": lambda: len(hook.cas) == 2,
        "the leaf is replaced": lambda: site.files("server")["tls.crt"] != found["tls.crt"],
    }
    stop_when(site, moments[moment], released)
    ours, before = site.certificate("ca"), site.files("server")

    with site.admissions(hook) as load:
        site.once(settle="1s")
        load.more()
        assert site.issued() == ours and set(hook.cas) == {theirs.certificate, ours}
        site.end_the_inheritance()
        site.once()
        load.more()

    assert load.failures == []
    assert hook.cas == [ours]
    # The first release kept no copy.
    assert (found["tls.key"] in site.files("server").values()) == (found["tls.key"] in before.values())


@pytest.mark.parametrize("moment", ["the CA is replaced", "the leaf is replaced"])
def test_a_distrust_is_finished(site, released, moment):
    site.theirs()
    hook = site.hook(site.server())
    site.configure(hook)
    site.once(**released)
    leaked = site.issued()
    annotations = {"webhook-cert-reloader/rotate": "distrust"}
    site.cluster.patch(f"{site.namespace.path}/secrets/ca", {"metadata": {"annotations": annotations}})
    moments = {
        "the CA is replaced": lambda: site.certificate("ca") != leaked,
        "the leaf is replaced": lambda: not is_signed(site.certificate("server"), [leaked]),
    }
    stop_when(site, moments[moment], released)
    new = site.certificate("ca")

    site.once()

    assert site.issued() == new != leaked
    assert hook.cas == site.bundle() == certificates(site.files("server")["ca.crt"]) == [new]
    assert site.note("webhook-cert-reloader/distrusting") is None
    hook.wait_working()


@with_29ea765
@pytest.mark.parametrize("phase", PHASES)
def test_a_hand_back_is_finished(site, released, phase):
    theirs, found = site.theirs(with_ca_key=True), site.files("server")
    hook = site.hook(site.server())
    site.configure(hook)
    site.once(**released)
    site.end_the_inheritance()
    site.once(**released)
    assert hook.cas == [site.issued()]
    site.hand_back(hook)
    stop_when(site, lambda: site.note(HAND_BACK) == phase, released)

    with site.admissions(hook) as load:
        site.once(settle="1s")
        load.more()

    assert load.failures == []
    assert site.note(HAND_BACK) == "done" and hook.cas == [theirs.certificate]
    assert site.files("server") == found and not site.secret("server")["metadata"].get("labels")


APPLICATION = """
import logging, sys, threading, reloader.embedded
assert reloader.__file__.startswith(sys.argv[1])
logging.basicConfig(level=logging.INFO)
options = {"service": "webhook", "inject": sys.argv[2], "ca_secret": "ca", "lifetime": 5, "settle": 1}
with reloader.embedded.ManagedCertificate("server", **options):
    threading.Event().wait()
"""


@with_29ea765
@pytest.mark.parametrize("moment", ["at rest", "a CA is staged", "the leaf has switched"])
def test_an_application_that_is_rolled_back_still_renews(site, reloader, checkout, moment):
    site.theirs()
    hook = site.hook(site.server())
    site.configure(hook)
    site.once()
    first = site.issued()
    moments = {
        "a CA is staged": lambda: is_staged_in(site, hook),
        "the leaf has switched": lambda: not is_signed(site.certificate("server"), [first]),
    }
    if moment in moments:
        site.request_rotation()
        stop_when(site, moments[moment], {})
    leaves = {site.certificate("server")}

    with site.admissions(hook) as load:
        program = sys.executable, "-c", APPLICATION
        application = reloader(
            checkout, hook.reference, program=program, PYTHONPATH=checkout, KUBECONFIG=site.kubeconfig
        )
        application.until(lambda: leaves.add(site.certificate("server")) or len(leaves) > 3, "three renewals")
        site.issued(after=first if moment in moments else None)

    assert load.failures == []
    assert "replaced.tls.key" in site.files("server")

"""The trust gate while the objects that it goes by are rolled back, renamed, emptied or first made."""

import pytest

from tests.harness import forge
from tests.harness.certs import make, new_ca
from tests.harness.cluster import VALIDATING, unique
from tests.harness.gated import Gated, holds, may_read
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration, Webhook


@pytest.fixture
def gated(namespace, sidecar, stack):
    return Gated(namespace, sidecar, stack)


def test_a_rollback_of_the_ca_bundle_brings_back_a_pair_that_no_secret_holds(gated):
    running = gated.serve()
    running.publishes(gated.replace_everything())

    gated.registration.trust(gated.ca)

    running.publishes(gated.leaf).logged("from memory")
    gated.registration.wait_in_force()


def test_a_ca_that_cryptography_cannot_parse_still_judges(namespace, sidecar, stack):
    odd = forge.root(critical=forge.FALSE)
    gated = Gated(namespace, sidecar, stack, odd, odd.leaf())
    running = gated.serve()

    gated.hold_a_stranger()

    running.shows("reloader_trusted", 1)
    assert gated.registration.admit() is None
    running.publishes(gated.write(odd.leaf()))


def test_with_no_gate_a_leaf_with_no_san_does_not_replace_one_that_has(gated):
    running = gated.serve(trust="none")

    gated.write(make("127.0.0.1", issuer=gated.ca))

    holds(running, "wrong_names")
    assert "no subject alternative name" in gated.event("LeafHeld")["message"]
    assert gated.registration.admit() is None


# A gate that simply never left a trusted pair would break each of these.


def test_a_renamed_object_stops_judging(gated, cluster):
    running = gated.serve()
    stranger = gated.hold_a_stranger()

    cluster.delete(gated.registration.path)

    running.publishes(stranger)
    assert "does not exist" in gated.event("GateBlind")["message"]
    running.shows("reloader_trusted", None)
    running.answers("/trustz", 200)


def test_a_move_to_a_public_ca_goes_through(gated):
    running = gated.serve()
    public = gated.hold_a_stranger()

    gated.registration.trust()

    running.publishes(public)
    running.shows("reloader_trusted", 0)
    running.reports("names", "webhook", reason="up_to_date")
    running.answers("/trustz", 200)
    assert "gone blank" in gated.event("TrustLost")["message"]


def test_an_object_whose_webhooks_are_removed_holds_nothing_and_is_not_blind(gated, cluster):
    running = gated.serve()
    stranger = gated.hold_a_stranger()

    cluster.patch(gated.registration.path, {"webhooks": None})

    running.publishes(stranger)
    running.shows("reloader_gate_blind", 0)
    assert "the trust gate is blind" not in running.output()


def test_a_stale_second_object_does_not_hold_back_the_first(gated, namespace):
    stale = Registration(namespace, 1, ca_bundle=new_ca().pem, name=unique("stale"))
    trust, paths = f"{gated.registration.reference},{stale.reference}", [gated.registration.path, stale.path]
    running = gated.start(trust=trust, may_read=paths).wait_ready()

    running.publishes(gated.replace_everything())

    running.shows("reloader_trusted", 0)
    running.answers("/trustz", 200)


def test_once_takes_the_newest_that_is_vouched_for(namespace, sidecar, ca):
    registration = Registration(namespace, 1, ca_bundle=ca.pem + (new := new_ca()).pem)
    for leaf in (ca.issue(), vouched := new.issue(), new_ca().issue()):
        namespace.rotate(leaf.files)

    once = sidecar("--once", trust=registration.reference, KUBECONFIG=may_read(namespace, registration.path))

    assert once.exit_status() == 0
    once.publishes(vouched)


@pytest.mark.parametrize("order", ["secret object bundle", "object secret bundle", "object bundle secret"])
def test_a_first_install_works_in_any_order(namespace, sidecar, stack, ca, order):
    port, path = free_port(), f"{VALIDATING}/{namespace.name}"
    running = sidecar(
        trust=f"validatingwebhookconfiguration/{namespace.name}", KUBECONFIG=may_read(namespace, path)
    )
    running.logged("does not exist")

    for step in order.split():
        if step == "secret":
            namespace.rotate(ca.issue().files)
            # Whoever writes the caBundle may be waiting for Ready pods.
            running.answers("/trustz", 200)
        elif step == "object":
            registration = Registration(namespace, port)
        else:
            registration.trust(ca)

    stack.enter_context(Webhook(running.directory, port))
    registration.wait_in_force()
    running.shows("reloader_trusted", 1)
    running.shows("reloader_gate_blind", 0)

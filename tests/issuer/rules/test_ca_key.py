"""A target's `ca` key, for those who go by it."""

from dataclasses import replace

import pytest

from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.signer_secret import REQUEST
from tests.issuer.site import certificates, is_signed
from tests.issuer.takeovers import TARGET, Lagging, Theirs, hand_back, taken_over
from tests.issuer.world import DAY, HOOK, HOUR, MINUTE, SECOND, SERVER, SETTLE, SIGNER, World, files


def test_keep_previous_ca_keeps_theirs_first_for_as_long_as_its_key_is_there():
    world, theirs = taken_over(800, replace(TARGET, keep_previous_ca=True))
    first, *ours = certificates(files(world.target_secret)["ca.crt"])
    assert first == theirs.ca.certificate and is_signed(world.leaf, ours)
    assert first not in world.trusted(HOOK)

    world.patch(SERVER.secret, {"ca.key": None, "replaced.ca.key": None})
    world.converge()
    assert certificates(files(world.target_secret)["ca.crt"]) == ours


@pytest.mark.parametrize("places", [(HOOK,), ()], ids=["injected", "it injects for itself"])
def test_those_who_go_by_the_ca_key_trust_every_leaf_throughout_the_takeover(places):
    world = World(target=TARGET, places=places)
    theirs = Theirs(world)
    world.run(HOUR, Lagging(world))
    assert world.leaf != theirs.leaf.certificate
    assert world.ca_key == [world.current, theirs.ca.certificate]
    world.run(31 * DAY)
    assert theirs.ca.certificate not in world.ca_key


def test_a_takeover_can_be_handed_back_before_its_first_leaf():
    world = World(target=replace(TARGET, keep_previous_ca=True))
    theirs = Theirs(world)
    world.run(SECOND)
    assert hand_back(world).reason is IssuerReason.HANDED_BACK
    assert files(world.target_secret) == theirs.files and world.value(HOOK) == theirs.ca.pem


def test_the_leafs_ca_is_first_even_in_a_hand_back():
    world, theirs = taken_over(100, TARGET)
    world.configure(hand_back=True)

    def check():
        assert is_signed(world.leaf, certificates(files(world.target_secret)["ca.crt"])[:1])

    world.run(10 * MINUTE, check)
    assert files(world.target_secret) == theirs.files


def test_a_distrust_takes_the_previous_ca_out_at_once():
    world, theirs = taken_over(1, replace(TARGET, keep_previous_ca=True))
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    assert theirs.ca.pem not in files(world.target_secret)["ca.crt"]


def test_with_a_bundle_the_takeover_takes_no_longer():
    world = World(target=replace(TARGET, keep_previous_ca=True))
    theirs = Theirs(world)
    world.run(SETTLE)
    assert world.leaf != theirs.leaf.certificate

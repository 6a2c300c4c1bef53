"""A distrust keeps a short order, ends in any case, and drops no more than it names."""

import copy
from dataclasses import replace

import pytest

from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.stored.signer_secret import DISTRUSTED, DISTRUSTING, REQUEST
from tests.harness import certs
from tests.issuer.site import is_signed
from tests.issuer.takeovers import TARGET, Theirs, taken_over
from tests.issuer.world import (
    CALLER,
    DAY,
    HOOK,
    MAP,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    files,
    fingerprint,
    installed,
)


@pytest.fixture
def world():
    world = installed()
    world.after(DAY)
    return world


def is_under_way(world):
    return DISTRUSTING in world.signer_secret["metadata"]["annotations"]


def test_the_leaf_in_the_target_is_trusted_at_every_write(world):
    old = world.current
    world.annotate(SIGNER, REQUEST, "distrust")
    for batch in world.writes():
        for address in sorted(batch, key=lambda address: address != ObjectKey.of(SERVER.secret)):
            world.attempt(address)
            assert is_signed(world.leaf, world.trusted(HOOK))
            assert is_under_way(world) or old not in world.trusted(HOOK) | world.trusted(MAP)
    assert world.trusted(HOOK) == world.trusted(MAP) == {world.current} != {old}
    assert not is_under_way(world)


def test_a_target_waits_5_seconds_for_a_bundle(world):
    leaf = world.leaf
    world.refuse_writes_to(MAP)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    world.after(4 * SECOND)
    assert world.leaf == leaf
    world.after(SECOND)
    assert world.leaf != leaf and is_under_way(world)


def test_a_bundle_waits_10_seconds_for_a_target_even_over_a_restart(world):
    old = world.current
    world.refuse_writes_to(SERVER.secret)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    world.now += 9 * SECOND
    world.restart()
    world.converge()
    assert old in world.trusted(HOOK) and not world.agenda.is_finished
    world.after(SECOND)
    assert old not in world.trusted(HOOK) and is_under_way(world)


def test_a_bundle_never_regains_a_distrusted_ca(world):
    world.refuse_writes_to(SERVER.secret)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    world.put(HOOK, b"")
    world.converge()
    assert world.trusted(HOOK) == {world.current}


def test_naming_a_retired_ca_drops_that_one_alone(world):
    adopted = certs.new_ca(end=world.now + 99 * DAY)
    retired = world.current
    world.patch(SIGNER, adopted.files)
    world.converge()
    world.after(SETTLE)
    leaf = world.leaf
    world.annotate(SIGNER, DISTRUSTED, fingerprint(retired))
    world.converge()
    assert (world.trusted(HOOK), world.leaf) == ({adopted.certificate}, leaf)
    assert files(world.signer_secret)["adopted.key"] == adopted.key_pem

    world.annotate(SIGNER, DISTRUSTED, fingerprint(adopted.certificate))
    world.converge()
    assert adopted.certificate not in world.trusted(HOOK) and is_signed(world.leaf, world.trusted(HOOK))
    assert "adopted.key" not in files(world.signer_secret)


def test_naming_the_current_ca_promotes_the_staged_one(world):
    world.after(19 * DAY)
    current, staged = world.current, world.staged
    world.annotate(SIGNER, DISTRUSTED, fingerprint(current))
    world.converge()
    assert world.trusted(HOOK) == {staged} and is_signed(world.leaf, [staged])


def test_a_restore_from_before_a_distrust_keeps_the_good_ca_and_its_leaf(world):
    backup, leaked = copy.deepcopy(world.signer_secret), world.current
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    good, leaf = world.current, world.leaf
    world.now += DAY / 4
    world.signer_secret = backup
    world.converge()
    assert world.leaf == leaf
    world.after(SETTLE)
    assert world.trusted(HOOK) == {good, world.current} != {good, leaked}
    assert is_signed(world.leaf, [world.current])


def test_it_covers_a_ca_that_only_a_targets_ca_key_still_holds():
    world, theirs = taken_over(100, replace(TARGET, keep_previous_ca=True))
    assert theirs.ca.certificate in set(world.ca_key) - world.trusted(HOOK)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    assert world.ca_key == [world.current] and not is_under_way(world)


def test_it_is_not_complete_while_a_caller_that_we_do_not_write_has_the_ca(world):
    world.put(CALLER, world.value(HOOK))
    world.annotate(SIGNER, REQUEST, "distrust")
    assert str(CALLER) in world.run(DAY).message and is_under_way(world)
    world.put(CALLER, world.value(HOOK))
    world.converge()
    assert not is_under_way(world)


def test_it_covers_a_ca_that_was_never_in_a_bundle():
    world = World(target=TARGET, places=())
    Theirs(world)
    world.run(DAY)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    assert world.ca_key == [world.current]

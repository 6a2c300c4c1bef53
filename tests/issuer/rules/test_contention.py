"""How the issuer gives way to another writer, and to a replica with another config."""

from dataclasses import replace

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.contention import FIRST_CONFIG_BACKOFF, REPAIR_BURST, REPAIR_INTERVAL
from reloader.issuer.rules.step import IssuerReason
from tests.harness import certs
from tests.issuer.world import DAY, HOOK, SECOND, SERVER, SETTLE, SIGNER, World


def installed(**arguments):
    world = World(**arguments)
    world.converge()
    return world


def as_another_replica(world, **changes):
    """Let a process with another config do its work."""
    other = World()
    other.now = world.now
    named = (SIGNER, SERVER.secret, *world.definition.places)
    for name in named:
        other[name] = world[name]
    other.restart(world.definition)
    other.configure(**changes)
    other.converge()
    for name in named:
        world[name] = other[name]


def test_a_config_that_was_replaced_waits_twice_as_long_each_time():
    world = installed()
    for length in (FIRST_CONFIG_BACKOFF, 2 * FIRST_CONFIG_BACKOFF):
        as_another_replica(world, targets=(replace(SERVER, profile=Profile(2 * DAY, DAY)),))
        theirs = world.leaf
        world.converge()
        world.after(length - SECOND)
        assert (world.leaf, world.step(SERVER.secret).reason) == (theirs, IssuerReason.CONTESTED)
        world.after(SECOND)
        assert world.leaf != theirs


def test_a_signer_of_another_replicas_config_is_left_for_a_while():
    world = installed()
    as_another_replica(world, profile=Profile(31 * DAY, 20 * DAY))
    world.converge()
    assert world.after(SETTLE).reason is IssuerReason.CONTESTED
    assert world.after(FIRST_CONFIG_BACKOFF).reason is Reason.SETTLING


def test_a_backoff_ends_when_the_other_replicas_renewal_is_overdue():
    world = installed()
    as_another_replica(world, targets=(replace(SERVER, profile=Profile(200 * SECOND, 100 * SECOND)),))
    theirs = world.leaf
    world.converge()
    world.after(150 * SECOND)
    assert world.leaf == theirs
    world.after(40 * SECOND)
    assert world.leaf != theirs


def test_repairs_are_limited_but_an_urgent_one_waits_a_second_at_most():
    world = installed()
    ours, stray = world.value(HOOK), certs.new_ca().pem
    for _ in range(REPAIR_BURST):
        world.put(HOOK, ours + stray)
        world.converge()
        assert world.value(HOOK) == ours
    world.put(HOOK, ours + stray)
    world.converge()
    assert "keeps changing it" in str(world.step(HOOK).fault)
    assert world.step(HOOK).look_again == world.now + REPAIR_INTERVAL
    for _ in range(100):
        world.put(HOOK, b"")
        world.converge()
        assert world.value(HOOK) == b""
        world.after(SECOND)
        assert world.value(HOOK) == ours
    world.after(REPAIR_INTERVAL)
    assert world.step(HOOK).fault is None

"""How the issuer gives way to another writer, and to a replica with another config."""

import copy
import itertools
from dataclasses import replace

import pytest

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.config_change import FIRST_CONFIG_BACKOFF
from reloader.issuer.rules.limiter import QUIET, REPAIR_BURST, REPAIR_INTERVAL
from reloader.issuer.rules.snapshot import Origin
from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.records import PREVIOUS_CONFIG, PreviousConfig
from reloader.issuer.stored.signer_secret import DISTRUSTED, REQUEST
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.takeovers import Theirs, trusts_every_replica
from tests.issuer.world import (
    DAY,
    HOOK,
    MINUTE,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    fault,
    fingerprint,
    installed,
    issues,
)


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


def test_each_turn_of_two_configs_doubles_the_wait():
    world = installed()
    for length in (FIRST_CONFIG_BACKOFF, 4 * FIRST_CONFIG_BACKOFF):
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


def test_a_process_that_starts_with_the_replaced_config_holds_back_but_an_edit_and_once_do_not():
    world = installed()
    old = world.definition
    world.configure(profile=Profile(31 * DAY, 20 * DAY), targets=(replace(SERVER, hostnames=("127.0.0.1",)),))
    world.converge()
    world.after(SETTLE)
    reasons = {}
    for origin in Origin:
        world.restart(old, origin)
        reasons[origin] = {world.step(SIGNER).reason, world.step(SERVER.secret).reason}
    assert reasons == {
        Origin.START: {IssuerReason.CONTESTED},
        Origin.EDIT: {IssuerReason.CONFIG_CHANGED},
        Origin.ONCE: {IssuerReason.CONFIG_CHANGED},
    }
    world.now += FIRST_CONFIG_BACKOFF
    world.restart(old)
    assert issues(world.step(SIGNER)) and issues(world.step(SERVER.secret))


def test_two_configs_whose_processes_keep_starting_make_few_cas():
    world = installed()
    configs = itertools.cycle(
        [replace(world.definition, profile=Profile(60 * DAY, 20 * DAY)), world.definition]
    )
    for _ in range(120):
        world.restart(next(configs))
        world.converge()
        world.after(SETTLE)
    assert len(world.trusted(HOOK)) == 5  # In an hour: the first, and one after 0, 5, 15 and 35 minutes.


@pytest.mark.parametrize(
    "text", ["", "[]", '{"config": 1}', '{"config": "", "until": "x", "seconds": 1e999}']
)
def test_a_damaged_record_of_a_config_change_is_no_record(text):
    assert PreviousConfig.read({"metadata": {"annotations": {PREVIOUS_CONFIG: text}}}) is None


def test_a_leaf_that_lacks_a_called_host_is_never_contested():
    world = installed()
    world.put(HOOK, world.value(HOOK), host="hook")
    as_another_replica(world, targets=(replace(SERVER, hostnames=("hook",)),))
    world.converge()
    assert world.step(SERVER.secret).reason is IssuerReason.CONTESTED
    theirs = world.leaf
    world.put(HOOK, world.value(HOOK), host="127.0.0.1")
    world.converge()
    assert world.leaf != theirs


def test_an_urgent_repair_waits_a_second_at_most_and_never_pauses():
    world = installed()
    ours = world.value(HOOK)
    for turn in range(100):
        world.put(HOOK, b"")
        world.converge()
        assert turn >= REPAIR_BURST or world.value(HOOK) == ours
        world.after(SECOND)
        assert world.value(HOOK) == ours
    assert "keeps changing it" in str(fault(world.step(HOOK)))
    world.after(REPAIR_INTERVAL)
    assert fault(world.step(HOOK)) is None


class Fight:
    """Another writer puts back a caBundle that has one CA more, and so works."""

    def __init__(self, **arguments):
        self.world = installed(**arguments)
        self.world.run(SETTLE)
        self.theirs = self.world.value(HOOK) + certs.new_ca(end=self.world.now + 99 * DAY).pem

    def undo(self, times=1):
        for _ in range(times):
            self.world.put(HOOK, self.theirs)
            self.world.converge()
        return self

    @property
    def is_paused(self):
        return self.world.value(HOOK) == self.theirs


def test_a_write_that_was_undone_three_times_pauses_for_a_minute_doubling_to_an_hour():
    fight = Fight().undo(2)
    assert not fight.is_paused
    for minutes in (1, 2, 4, 8, 16, 32, 60, 60):
        fight.undo().world.after(minutes * MINUTE - SECOND)
        assert fight.is_paused
        assert fault(fight.world.step(HOOK)).reason is Reason.CONFLICT
        fight.world.after(SECOND)
        assert not fight.is_paused
    fight.world.after(QUIET)
    assert not fight.undo(2).is_paused
    assert fight.undo().world.step(HOOK).look_again == fight.world.now + MINUTE


ENDS = {
    "a refused leaf": lambda world: world.patch(SERVER.secret, certs.new_ca().issue().files),
    "rotate": lambda world: world.annotate(SIGNER, REQUEST, "orderly"),
    "a changed definition": lambda world: world.configure(settle=2 * SETTLE),
    "a distrust of their CA": lambda world: world.annotate(
        SIGNER, DISTRUSTED, fingerprint(certificates(world.value(HOOK))[-1])
    ),
}


@pytest.mark.parametrize("event", ENDS.values(), ids=ENDS)
def test_what_ends_a_pause_at_once(event):
    fight = Fight().undo(3)
    assert fight.is_paused
    event(fight.world)
    fight.world.refuse_writes_to(SERVER.secret)
    fight.world.converge()
    assert not fight.is_paused


def test_a_pause_ends_in_the_last_15_percent_of_a_leaf():
    fight = Fight(target=replace(SERVER, profile=Profile(60 * SECOND, 40 * SECOND))).undo(3)
    fight.world.refuse_writes_to(SERVER.secret)
    fight.world.after(50 * SECOND - SETTLE)
    assert fight.is_paused
    fight.world.after(2 * SECOND)
    assert not fight.is_paused


def test_once_never_pauses():
    fight = Fight()
    fight.world.restart(origin=Origin.ONCE)
    fight.world.converge()
    assert not fight.undo(4).is_paused


def test_another_writers_leaf_that_works_is_left_for_the_settle_time():
    world, theirs = World(), certs.new_ca()
    world.put(HOOK, theirs.pem)
    for wait in (0 * SECOND, SETTLE, SETTLE):
        world.after(wait)
    leaf = theirs.issue()
    world.patch(SERVER.secret, leaf.files)
    world.converge()
    world.after(SETTLE - SECOND)
    assert world.leaf == leaf.certificate
    world.after(SECOND)
    assert world.leaf != leaf.certificate


def test_there_is_no_pause_while_a_replica_needs_the_write():
    world = World()
    theirs = Theirs(world)
    reverted = copy.deepcopy(world.target_secret)
    world.run(MINUTE)
    world.add_replica("never-reloads", follows=False)
    for _ in range(8):
        world.target_secret = copy.deepcopy(reverted)
        world.put(HOOK, theirs.ca.pem)
        world.run(2 * SECOND)
        trusts_every_replica(world)


def test_a_write_whose_reply_needs_the_same_write_is_a_fault_that_names_the_field():
    world = World()

    def policy(item):
        if "managed-by" in item["metadata"].get("labels", ()):
            item["metadata"]["labels"]["managed-by"] = "platform"
        return item

    world.policy = policy
    world.run(10 * MINUTE)
    assert "metadata.labels.managed-by" in str(fault(world.step(SERVER.secret))) and world.written < 20
    world.annotate(SIGNER, REQUEST, "orderly")
    world.run(2 * SETTLE)
    assert world.signer.retired and is_signed(world.leaf, [world.current]), "a rotation goes on all the same"
    world.policy = lambda item: item
    world.run(MINUTE)
    assert fault(world.step(SERVER.secret)) is None

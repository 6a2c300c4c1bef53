"""What the issuer does with what the replicas serve."""

import base64
import copy
from dataclasses import replace

import pytest

from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.replicas import stale_replicas
from reloader.issuer.stored.signer_secret import REQUEST
from tests.harness import certs
from tests.harness.certs import b64
from tests.issuer.site import certificates, is_signed
from tests.issuer.takeovers import Theirs, trusts_every_replica
from tests.issuer.world import (
    DAY,
    FORBIDDEN,
    HOOK,
    HOUR,
    MAP,
    MINUTE,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    fault,
    installed,
)

#: Its leaves are renewed seldom, so that months take few rounds.
TARGET = replace(SERVER, profile=Profile(30 * DAY, 20 * DAY))


def taken_over(**replicas):
    """Each keyword is a pod, and says whether it follows its Secret."""
    world = World(target=TARGET)
    theirs = Theirs(world)
    for pod, follows in replicas.items():
        world.add_replica(pod, follows=follows)
    world.run(HOUR)
    return world, theirs


def stale(world):
    snapshot = world.agenda.memory.snapshot
    return stale_replicas(snapshot.round, snapshot.calls, world.definition.follow_within)


def test_a_server_that_never_reloads_stays_trusted_for_three_signer_lifetimes():
    world, _ = taken_over(old=False, new=True)
    assert fault(world.run(28 * DAY, lambda: trusts_every_replica(world))) is None
    for _ in range(7):
        world.restart()
        step = world.run(10 * DAY, lambda: trusts_every_replica(world))
    assert "pod policy/old serves a leaf that needs one; restart it" in step.message


def test_its_ca_goes_once_it_has_been_restarted():
    world, theirs = taken_over(old=False)
    world.run(50 * DAY)
    world.add_replica("old", follows=True)
    assert fault(world.run(2 * DAY)) is None
    assert theirs.ca.certificate not in world.trusted(HOOK)


def test_after_an_outage_a_round_comes_before_the_drop():
    world, theirs = taken_over(old=False)
    world.now += 45 * DAY
    world.restart()
    world.converge()
    assert theirs.ca.certificate in world.trusted(HOOK)


def test_inherited_cas_go_after_30_days_and_only_once_every_replica_is_seen():
    world = World(365 * DAY, 240 * DAY, TARGET)
    theirs = Theirs(world)
    world.add_replica("new", follows=True)
    assert "stay until" in world.run(29 * DAY).message
    world.unseen = FORBIDDEN
    assert "not every replica is seen (it is forbidden)" in world.run(400 * DAY).message
    assert theirs.ca.certificate in world.trusted(HOOK) and world.agenda.is_at_rest
    world.unseen = None
    world.run(2 * DAY)
    assert theirs.ca.certificate not in world.trusted(HOOK)


def test_a_replica_is_stale_only_after_follow_within_and_is_given_its_date():
    world = installed()
    world.add_replica("old", follows=False)
    world.add_replica("new", follows=True)
    first = world.leaf
    world.run(12 * HOUR - 10 * MINUTE)
    while world.leaf == first:
        world.run(MINUTE / 6)
    world.run(4 * MINUTE)
    assert stale(world) == []
    world.run(MINUTE + MINUTE / 30)
    assert [(one.name, one.fails_at) for one in stale(world)] == [
        ("pod policy/old", first.not_valid_after_utc)
    ]
    world.run(DAY)
    assert "is refused already" in str(stale(world)[0])


def test_a_served_chain_never_adds_a_ca_nor_keeps_one_for_another_host():
    world, theirs = taken_over()
    stranger = certs.new_ca()
    elsewhere = theirs.ca.issue("elsewhere.example.com", end=world.now + 400 * DAY)
    world.replicas = {
        "stranger": lambda: [stranger.issue().certificate, stranger.certificate],
        "elsewhere": lambda: [elsewhere.certificate],
    }
    world.run(31 * DAY)
    assert not {stranger.certificate, theirs.ca.certificate} & world.trusted(HOOK)


def test_a_server_that_makes_a_leaf_for_each_handshake_is_stale_too():
    world, ca = installed(), certs.new_ca()
    world.replicas = {"odd": lambda: [ca.issue().certificate]}
    world.restart()
    world.run(6 * MINUTE)
    assert [one.name for one in stale(world)] == ["pod policy/odd"]


def test_a_round_during_which_the_cabundle_changes_still_counts():
    world, _ = taken_over(old=False)
    began, served = world.now, world.served()
    world.annotate(SIGNER, REQUEST, "orderly")
    world.write(SIGNER)
    world.write(HOOK)
    world.agenda.observed(began, served)
    seen = world.agenda.memory.snapshot.round
    assert (seen.began, seen.gap, len(seen.replicas)) == (began, None, 1)


def test_a_distrust_overrides_a_replica():
    world, theirs = taken_over(old=False)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.run(MINUTE)
    assert theirs.ca.certificate not in world.trusted(HOOK)


def test_observe_false_asks_for_no_round():
    world, theirs = taken_over(old=False)
    world.configure(observe=False)
    world.run(31 * DAY)
    assert world.agenda.memory.snapshot.round is None and theirs.ca.certificate not in world.trusted(HOOK)


def test_an_entry_that_calls_another_teams_server_keeps_its_ca_and_is_named():
    world = World(target=TARGET)
    other = certs.new_ca(end=world.now + 400 * DAY)
    theirs = Theirs(world)
    item = copy.deepcopy(world[HOOK])
    item["webhooks"].append(
        {"clientConfig": {"url": "https://other.example.com", "caBundle": b64(other.pem)}}
    )
    world[HOOK] = item
    world.run(SETTLE)
    assert "it calls other.example.com" in world.step(HOOK).warning
    world.run(70 * DAY)
    kept = certificates(base64.b64decode(world[HOOK]["webhooks"][1]["clientConfig"]["caBundle"]))
    assert other.certificate in kept
    assert world.trusted(HOOK).isdisjoint({other.certificate, theirs.ca.certificate})
    assert is_signed(world.leaf, world.trusted(HOOK))


MISHAPS = {
    "an unreadable bundle": lambda world: world.refuse_reads_of(HOOK),
    "an absent object": lambda world: world.__setitem__(HOOK, None),
    "an unreadable target": lambda world: world.refuse_reads_of(SERVER.secret),
    "an absent target": lambda world: (
        world.refuse_writes_to(SERVER.secret),
        world.__setitem__(SERVER.secret, None),
    ),
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)
def test_a_failed_read_or_an_absent_object_never_drops_a_ca(mishap):
    world = World(365 * DAY, 240 * DAY, TARGET)
    theirs = Theirs(world)
    world.run(29 * DAY)
    mishap(world)
    world.run(3 * DAY)
    assert theirs.ca.certificate in world.trusted(MAP)

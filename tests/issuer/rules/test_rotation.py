"""The signer's rules."""

import pytest

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.signer_secret import REQUEST
from reloader.pki.keys import KeyType
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.world import (
    CALLER,
    DAY,
    HOOK,
    HOUR,
    MAP,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    fault,
    files,
    secret,
)


@pytest.fixture
def world():
    world = World()
    world.converge()
    return world


@pytest.mark.parametrize(
    ("refresh", "due"), [(20 * DAY, 20 * DAY), (30 * DAY, 24 * DAY - 60 * SECOND)], ids=["refresh", "80%"]
)
def test_a_ca_is_staged_when_it_is_due(refresh, due):
    world = World(refresh=refresh)
    assert world.converge().look_again == world.now + due
    assert world.after(due - SECOND).reason is Reason.UP_TO_DATE
    assert world.after(SECOND).reason is Reason.SETTLING


@pytest.mark.parametrize(
    "profile",
    [Profile(31 * DAY, 20 * DAY), Profile(30 * DAY, 19 * DAY), Profile(30 * DAY, 20 * DAY, KeyType.RSA_2048)],
)
def test_a_change_of_config_stages_a_ca(world, profile):
    world.configure(profile=profile)
    assert world.step(SIGNER).reason is IssuerReason.CONFIG_CHANGED


def test_a_staged_ca_signs_only_after_every_bundle_has_held_it_without_a_break(world):
    old = world.signer.current
    world.refuse_writes_to(HOOK)
    assert world.after(20 * DAY).reason is Reason.WAITING
    world.refuse_writes_to()
    assert world.after(HOUR).reason is Reason.SETTLING

    world.now += SETTLE - SECOND
    world.put(HOOK, b"")
    world.write(HOOK)  # Mended before the signer's loop saw the gap.
    world.converge()
    world.after(SETTLE - SECOND)
    assert world.signer.current == old

    world.after(SECOND)
    assert world.signer.retired == (old.certificate,)
    assert is_signed(world.leaf, [world.current])
    assert files(world.signer_secret).keys() == {"tls.crt", "tls.key", "retired.crt", "state.json"}
    world.after(old.certificate.not_after - world.now)
    assert world.trusted(HOOK) == world.trusted(MAP) == {world.current}


def test_the_old_ca_renews_a_blocked_leaf_until_an_hour_before_it_expires(world):
    old = world.current
    world.refuse_writes_to(MAP)
    world.run(old.not_valid_after_utc - HOUR - SECOND - world.now)
    assert world.leaf.not_valid_after_utc == old.not_valid_after_utc and is_signed(world.leaf, [old])
    world.now += SECOND
    assert world.write(SERVER.secret).reason is IssuerReason.FORCED


def test_an_issuer_that_returns_in_the_last_hour_still_keeps_the_order(world):
    assert world.after(30 * DAY - HOUR / 2).reason is Reason.SETTLING


def test_an_expired_ca_is_replaced_at_once(world):
    assert world.after(31 * DAY).reason is Reason.UP_TO_DATE
    assert len(world.trusted(HOOK)) == 1
    assert is_signed(world.leaf, world.trusted(HOOK))


def test_a_request_during_a_rotation_stages_no_second_ca(world):
    world.after(20 * DAY)
    staged = world.signer.staged
    world.annotate(SIGNER, REQUEST, "orderly")
    world.converge()
    assert world.after(SETTLE).reason is Reason.UP_TO_DATE
    assert (world.signer.current, world.signer.request) == (staged, None)


def test_a_distrusted_ca_is_not_inherited_from_a_bundle_that_still_has_it(world):
    old = world.current
    world.refuse_writes_to(MAP)
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()
    world.after(5 * SECOND)
    assert world.trusted(HOOK) == {world.current} != {old}

    world.signer_secret = world.signer_secret | {"data": {}}
    world.refuse_writes_to()
    world.converge()
    assert old not in world.trusted(MAP)


def test_a_takeover_keeps_unexpired_cas_in_their_own_object_for_one_lifetime():
    world = World()
    theirs = certs.new_ca(end=world.now + 3650 * DAY)
    world.put(HOOK, theirs.pem + certs.new_ca(end=world.now - SECOND).pem + b"not PEM")
    world.target_secret = before = secret(world.target.secret, theirs.issue().files)
    world.converge()
    ours = world.current
    assert (world.trusted(HOOK), world.trusted(MAP)) == ({ours, theirs.certificate}, {ours})
    assert files(world.target_secret) == files(before)

    world.put(HOOK, b"")
    world.converge()
    world.after(SETTLE)
    assert is_signed(world.leaf, [ours])
    world.run(30 * DAY - SETTLE - SECOND)
    assert theirs.certificate in world.trusted(HOOK)
    world.after(SECOND)
    assert theirs.certificate not in world.trusted(HOOK)


def test_a_takeover_that_cannot_write_a_cabundle_never_replaces_the_served_leaf():
    world = World()
    theirs = certs.new_ca(end=world.now + 3650 * DAY)
    world.put(HOOK, theirs.pem)
    world.target_secret = before = secret(world.target.secret, theirs.issue(end=world.now + 400 * DAY).files)
    world.refuse_writes_to(HOOK)
    for _ in range(5):
        world.after(20 * DAY)
        assert "is not ready: it is forbidden" in str(fault(world.step(SERVER.secret)))
    assert files(world.target_secret) == files(before)


def test_a_first_leaf_does_not_wait_for_a_config_map_that_its_own_webhook_refuses():
    world = World()
    world.put(HOOK, certs.new_ca().pem)
    world.refuse_writes_to(MAP)
    world.converge()
    world.after(SETTLE)
    assert is_signed(world.leaf, world.trusted(HOOK))


def test_no_signer_is_made_while_a_bundle_cannot_be_read():
    world = World()
    world.refuse_reads_of(HOOK)
    assert world.converge().reason is Reason.WAITING
    assert world.signer_secret is None


@pytest.mark.parametrize(
    "key", ["tls.crt", "tls.key", "staged.crt", "staged.key", "retired.crt", "state.json"]
)
def test_damage_to_any_part_of_the_signer_breaks_no_trust(world, key):
    world.after(20 * DAY)
    world.after(SETTLE)
    world.annotate(SIGNER, REQUEST, "orderly")
    world.converge()
    leaf = world.leaf

    world.signer_secret = secret(SIGNER, files(world.signer_secret) | {key: b"damaged"})
    world.converge()
    assert world.leaf == leaf
    assert world.after(SETTLE).reason is Reason.UP_TO_DATE
    assert is_signed(leaf, world.trusted(HOOK))
    assert is_signed(world.leaf, world.trusted(HOOK))


def test_with_no_bundle_a_staged_ca_settles_in_the_targets_and_a_first_ca_does_not():
    world = World(places=())
    world.converge()
    first = world.current
    assert is_signed(world.leaf, [first])

    world.refuse_writes_to(SERVER.secret)
    world.annotate(SIGNER, REQUEST, "orderly")
    assert world.after(HOUR).reason is Reason.WAITING
    world.refuse_writes_to()
    world.converge()
    assert world.staged in certificates(files(world.target_secret)["ca.crt"])
    world.after(SETTLE - SECOND)
    assert is_signed(world.leaf, [first])
    world.after(SECOND)
    assert not is_signed(world.leaf, [first])


def test_a_ca_that_is_due_before_the_targets_have_switched_to_it_is_still_their_goal():
    world = World(HOUR, SETTLE + SECOND, places=())
    world.put(CALLER, b"")
    world.converge()
    issuers = set()
    for _ in range(10):
        world.put(CALLER, files(world.target_secret)["ca.crt"])
        world.run(SETTLE + 5 * SECOND)
        issuers.add(world.leaf.issuer)
    assert len(issuers) >= 5


def test_a_request_between_a_switch_and_the_promotion_is_not_lost(world):
    world.after(20 * DAY)
    staged = world.staged
    world.now += SETTLE
    world.write(SERVER.secret)
    world.annotate(SIGNER, REQUEST, "orderly")
    world.run(2 * SETTLE)
    assert world.current != staged and is_signed(world.leaf, [world.current])

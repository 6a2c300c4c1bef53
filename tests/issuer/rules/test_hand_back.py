"""The way out: `handBack`."""

import copy

import pytest
from cryptography import x509

from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.backups import without_backups
from reloader.issuer.stored.signer_secret import REQUEST
from tests.harness import certs
from tests.issuer.site import is_signed
from tests.issuer.takeovers import Lagging, Theirs, hand_back, taken_over, trusts_every_replica
from tests.issuer.world import (
    DAY,
    FORBIDDEN,
    HOOK,
    HOUR,
    MAP,
    MINUTE,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    fault,
    files,
    installed,
    secret,
)


def marks(item):
    return (item["metadata"].get("labels") or {}) | (item["metadata"].get("annotations") or {})


def versions(world):
    return [world[named]["metadata"]["resourceVersion"] for named in (SIGNER, SERVER.secret, MAP, HOOK)]


@pytest.mark.parametrize("days", [1, 100, 800], ids=["CA still inherited", "CA dropped", "three CAs later"])
def test_every_object_is_left_as_it_was_found_and_then_nothing_is_written(days):
    world, theirs = taken_over(days)
    step = hand_back(world)

    assert (step.reason, step.warning, fault(step)) == (IssuerReason.HANDED_BACK, "", None)
    assert files(world.target_secret) == theirs.files
    assert world.value(HOOK) == theirs.ca.pem and world[MAP]["data"] == {MAP.key: theirs.ca.pem.decode()}
    assert marks(world.target_secret) == marks(world[MAP]) == {}

    world.put(HOOK, certs.new_ca().pem)
    before = versions(world)
    world.restart()
    world.run(400 * DAY)
    assert versions(world) == before


def test_a_restart_after_every_write_changes_nothing():
    world, theirs = taken_over(100)
    check = Lagging(world)
    world.configure(hand_back=True)
    for _ in range(60):
        for batch in world.writes():
            if batch:
                world.attempt(batch[-1])
                check()
                world.restart()
        world.now += 10 * SECOND
    assert world.converge().reason is IssuerReason.HANDED_BACK
    assert files(world.target_secret) == theirs.files


def test_a_leaf_near_its_end_is_replaced_by_a_last_one_from_their_ca():
    world, theirs = taken_over(360, leaf_days=365)
    assert hand_back(world).warning == ""

    leaf = world.leaf
    assert is_signed(leaf, [theirs.ca.certificate]) and world.value(HOOK) == theirs.ca.pem
    assert abs(leaf.not_valid_after_utc - world.now - 365 * DAY) < HOUR
    assert leaf.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value.key_identifier
    left = files(world.target_secret)
    assert left["replaced.tls.crt"] == theirs.leaf.pem, "its bytes are not back in place"
    assert without_backups(left) == theirs.files | {"tls.crt": left["tls.crt"]}


@pytest.mark.parametrize("has_a_copy", [True, False], ids=["no CA key", "no copy"])
def test_with_nothing_to_go_back_to_a_last_ca_and_leaf_of_ours_are_left_with_a_warning(has_a_copy):
    world = taken_over(400, leaf_days=365, has_ca_key=False)[0] if has_a_copy else installed()
    step = hand_back(world)

    assert step.reason is IssuerReason.HANDED_BACK and "a rotator will replace those at once" in step.warning
    (ca,) = world.trusted(HOOK)
    assert is_signed(world.leaf, [ca]) and world.leaf.not_valid_after_utc > world.now + 300 * DAY
    assert marks(world.target_secret)["name"] == "server", "a new sidecar finds it by its labels"
    leaf = world.leaf
    world.run(360 * DAY)
    assert world.leaf == leaf


def test_a_ca_that_was_only_written_to_the_target_never_joins_a_bundle():
    world, theirs = taken_over(100)
    tenant = certs.new_ca(end=world.now + 3650 * DAY)
    planted = tenant.issue(end=world.now + 3650 * DAY).files | {
        "ca.crt": tenant.pem,
        "ca.key": tenant.key_pem,
    }
    world.patch(SERVER.secret, {f"replaced-last.{key}": value for key, value in planted.items()})
    world.configure(hand_back=True)

    def check():
        assert tenant.certificate not in world.trusted(HOOK)

    world.run(10 * MINUTE, check)
    assert world.leaf == theirs.leaf.certificate
    assert files(world.target_secret)["replaced-last.ca.key"] == tenant.key_pem, "a key is never lost"


def test_our_ca_stays_while_a_replica_serves_our_leaf():
    world, theirs = taken_over(100)
    world.add_replica("stuck", follows=False)
    world.configure(hand_back=True)
    world.run(HOUR, lambda: trusts_every_replica(world))
    assert "pod policy/stuck serves a leaf that needs one" in str(fault(world.step(HOOK)))

    world.add_replica("stuck", follows=True)
    assert world.run(HOUR).reason is IssuerReason.HANDED_BACK
    assert world.value(HOOK) == theirs.ca.pem


def test_a_failed_look_never_drops_our_ca():
    world, theirs = taken_over(100)
    world.unseen = FORBIDDEN
    hand_back(world, 3 * DAY)
    assert world.leaf == theirs.leaf.certificate and len(world.trusted(HOOK)) == 2
    assert "`observe: false`" in str(fault(world.step(HOOK)))


def test_with_nothing_to_dial_the_replicas_get_follow_within():
    world, theirs = taken_over(100)
    world.configure(observe=False)
    hand_back(world, SETTLE + 4 * MINUTE)
    assert world.leaf == theirs.leaf.certificate and len(world.trusted(HOOK)) == 2
    assert world.run(2 * MINUTE).reason is IssuerReason.HANDED_BACK


def test_a_bundle_that_cannot_be_written_holds_the_leaf_back():
    world, _ = taken_over(100)
    ours = world.leaf
    world.refuse_writes_to(HOOK)
    hand_back(world)
    assert f"{HOOK} is not ready: it is forbidden" in str(fault(world.step(SERVER.secret)))
    assert world.leaf == ours


@pytest.mark.parametrize("seconds", [0, 15, 45, 600])
def test_taking_hand_back_out_of_the_config_takes_over_again_from_any_phase(seconds):
    world, theirs = taken_over(100)
    check = Lagging(world)
    world.configure(hand_back=True)
    world.run(seconds * SECOND, check)
    world.configure(hand_back=False)
    world.run(HOUR, lambda: trusts_every_replica(world))

    assert is_signed(world.leaf, [world.current])
    assert hand_back(world).reason is IssuerReason.HANDED_BACK
    assert files(world.target_secret) == theirs.files


@pytest.mark.parametrize("has_ca_key", [True, False], ids=["their leaf is back", "a last leaf of ours"])
def test_taking_over_again_pushes_no_key_out_of_the_copies(has_ca_key):
    world, _ = taken_over(400, leaf_days=3650 if has_ca_key else 365, has_ca_key=has_ca_key)
    stray = certs.new_ca().issue()
    world.patch(SERVER.secret, stray.files)
    world.run(HOUR)
    hand_back(world, 45 * SECOND if has_ca_key else HOUR)
    world.configure(hand_back=False)
    world.run(HOUR)
    assert files(world.target_secret)["replaced-last.tls.key"] == stray.key_pem


def test_a_replica_with_the_config_of_before_does_not_call_it_off_at_once():
    world, _ = taken_over(100)
    old = world.definition
    hand_back(world, SETTLE + SECOND)
    before = versions(world)
    world.restart(old)
    assert world.run(SETTLE).reason is IssuerReason.CONTESTED and versions(world) == before


def test_a_distrusted_ca_is_not_handed_back_to():
    world, theirs = taken_over(1)
    copies = copy.deepcopy(world.target_secret["data"])
    world.annotate(SIGNER, REQUEST, "distrust")
    world.run(HOUR)
    world.target_secret = world.target_secret | {"data": copies | world.target_secret["data"]}
    assert "a rotator will replace" in hand_back(world).warning
    assert theirs.ca.certificate not in world.trusted(HOOK)


def test_a_deleted_signer_is_not_made_again():
    world, _ = taken_over(1)
    hand_back(world)
    world.signer_secret = None
    assert world.run(DAY).reason is IssuerReason.HANDED_BACK and world.signer_secret is None


def test_a_leaf_that_is_not_ours_is_never_replaced():
    world, theirs = taken_over(100)
    newer = theirs.ca.issue(end=world.now + 400 * DAY)
    world.patch(SERVER.secret, newer.files)
    world.configure(hand_back=True)
    assert world.run(HOUR).reason is IssuerReason.HANDED_BACK
    assert world.leaf == newer.certificate and world.value(HOOK) == theirs.ca.pem
    assert files(world.target_secret)["replaced.tls.key"] == theirs.leaf.key_pem


@pytest.mark.parametrize("seconds", [0, 15, 45])
@pytest.mark.parametrize("lost", [SERVER.secret, SIGNER, MAP], ids=["target", "signer", "bundle"])
def test_an_object_that_is_deleted_on_the_way_is_repaired_and_handed_back(lost, seconds):
    world, _ = taken_over(1)
    hand_back(world, seconds * SECOND)
    world[lost] = None
    assert world.run(HOUR).reason is IssuerReason.HANDED_BACK
    assert is_signed(world.leaf, world.trusted(HOOK)) and is_signed(world.leaf, world.trusted(MAP))
    ours = [ca for ca in world.trusted(HOOK) if "certs_ca@" in ca.subject.rfc4514_string()]
    assert len(ours) == (lost == SERVER.secret), "only a last leaf keeps a CA of ours"


def test_a_target_that_is_restored_after_the_end_is_handed_back_again():
    world, theirs = taken_over(1)
    backup = copy.deepcopy(world.target_secret)
    hand_back(world)
    world.target_secret = backup
    world.converge()
    assert is_signed(world.leaf, world.trusted(HOOK))
    assert world.run(HOUR).reason is IssuerReason.HANDED_BACK
    assert files(world.target_secret) == theirs.files and world.value(HOOK) == theirs.ca.pem


def test_a_ca_that_its_owner_has_removed_does_not_return_in_a_second_takeover():
    world, first = taken_over(1)
    hand_back(world)
    second = Theirs(world)
    world.configure(hand_back=False)

    def check():
        assert first.ca.certificate not in world.trusted(HOOK) | world.trusted(MAP)

    world.run(DAY, check)
    assert is_signed(world.leaf, [world.current])
    world.configure(hand_back=True)
    world.run(HOUR, check)
    assert files(world.target_secret) == second.files


def test_an_applications_own_key_and_roots_are_put_back_as_they_were():
    world, raw = World(), {"tls.key": bytes(range(9, 41))}
    roots = b"# ours\n" + certs.new_ca(end=world.now + 999 * DAY).pem
    world.target_secret = secret(SERVER.secret, raw)
    world.put(MAP, roots)
    del world[MAP]["metadata"]["labels"]
    world.restart()
    world.run(40 * DAY)
    assert files(world.target_secret)["tls.key"] != raw["tls.key"] and len(world.trusted(MAP)) == 2
    world.configure(hand_back=True)
    assert world.run(HOUR).reason is IssuerReason.HANDED_BACK
    assert files(world.target_secret) == raw and world[MAP]["data"] == {MAP.key: roots.decode()}


@pytest.mark.parametrize("days", [1, 50], ids=["it still signs", "it was rotated away"])
def test_an_adopted_signer_is_restored(days):
    world = World()
    ca = certs.new_ca(start=world.now - DAY, end=world.now + 3650 * DAY)
    world.signer_secret = secret(SIGNER, ca.files)
    world.run(days * DAY)
    step = hand_back(world, HOUR)
    assert files(world.signer_secret) == ca.files and "may be deleted" not in step.message
    assert step.reason is IssuerReason.HANDED_BACK and is_signed(world.leaf, world.trusted(HOOK))


@pytest.mark.parametrize("unseen", [None, FORBIDDEN], ids=["it is served", "it may be"])
def test_a_placeholder_never_replaces_a_leaf_in_service(unseen):
    world, placeholder = World(), {"tls.key": b"to be filled in by the operator at its start"}
    world.target_secret = secret(SERVER.secret, placeholder)
    world.run(HOUR)
    world.add_replica("web", follows=True)
    world.unseen = unseen
    hand_back(world, HOUR)
    assert files(world.target_secret)["replaced.tls.key"] == placeholder["tls.key"]

"""When a leaf is issued."""

from dataclasses import replace

import pytest

from reloader.errors import Reason
from reloader.issuer.config.definitions import Profile, Usage
from reloader.issuer.rules.step import IssuerReason
from reloader.pki.keys import KeyType
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.world import DAY, HOOK, HOUR, SECOND, SERVER, SETTLE, files, installed, issues, secret

CLIENT = replace(SERVER, hostnames=(), user="uploader", groups=("a", "b"))
UNCALLED = replace(SERVER, hostnames=("hook",))
BOTH = replace(SERVER, usages=(Usage.CLIENT, Usage.SERVER))


@pytest.mark.parametrize(
    ("profile", "due"),
    [
        (Profile(DAY, 12 * HOUR), 12 * HOUR),
        (Profile(DAY, DAY), 0.8 * DAY - 60 * SECOND),
        (Profile(10 * DAY, 60 * SECOND), 60 * SECOND),
        (Profile(3650 * DAY, 5 * DAY), 5 * DAY),
    ],
    ids=["refresh", "80%", "a refresh shorter than the backdating", "cut short by its CA"],
)
def test_a_leaf_is_renewed_when_it_is_due(profile, due):
    world = installed(target=replace(SERVER, profile=profile))
    assert world.leaf.not_valid_after_utc == world.now + min(profile.lifetime, 30 * DAY)
    assert world.step(SERVER.secret).look_again == world.now + due
    world.now += due - SECOND
    assert not issues(world.step(SERVER.secret))
    world.now += SECOND
    assert world.step(SERVER.secret).reason is IssuerReason.DUE


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SERVER, replace(SERVER, hostnames=("127.0.0.1",))),
        (SERVER, replace(SERVER, hostnames=("127.0.0.1", "hook", "more"))),
        (SERVER, replace(SERVER, profile=Profile(2 * DAY, 12 * HOUR))),
        (SERVER, replace(SERVER, profile=Profile(DAY, 11 * HOUR))),
        (SERVER, replace(SERVER, profile=Profile(DAY, 12 * HOUR, KeyType.ECDSA_P384))),
        (UNCALLED, CLIENT),
        (CLIENT, SERVER),
        (SERVER, BOTH),
        (BOTH, SERVER),
        (UNCALLED, replace(UNCALLED, usages=(Usage.CLIENT,))),
        (CLIENT, replace(CLIENT, user="other")),
        (CLIENT, replace(CLIENT, groups=("a",))),
    ],
)
def test_a_change_of_config_issues_a_leaf_at_once(before, after):
    world = installed(target=before)
    leaf, world.target = world.leaf, after
    world.converge()
    assert world.leaf != leaf
    assert world.step(SERVER.secret).reason is Reason.UP_TO_DATE


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda: {"tls.crt": b""}, Reason.EMPTY),
        (lambda: {"tls.key": b"junk"}, Reason.MALFORMED),
        (lambda: {"tls.key": certs.new_ca().key_pem}, Reason.KEY_MISMATCH),
        (lambda: certs.new_ca().issue("127.0.0.1", "hook").files, Reason.UNTRUSTED),
    ],
)
def test_the_pem_decides_though_the_annotations_are_in_order(damage, reason):
    world = installed()
    world.patch(SERVER.secret, damage())
    step = world.write(SERVER.secret)
    assert (step.reason, issues(step)) == (reason, True)


def test_all_but_the_pair_is_mended_without_a_new_leaf_and_what_is_not_ours_stays():
    world = installed()
    leaf, good = world.leaf, files(world.target_secret)
    world.target_secret = secret(SERVER.secret, good | {"ca.crt": b"?", "more": b"x"}, labels={"team": "a"})
    world.converge()
    copied = {f"replaced.{name}": value for name, value in (good | {"ca.crt": b"?"}).items()}
    assert (world.leaf, files(world.target_secret)) == (leaf, good | {"more": b"x"} | copied)
    assert world.target_secret["metadata"]["labels"].items() >= {("team", "a"), ("name", "server")}


def test_ca_crt_starts_with_the_ca_that_signed_the_leaf():
    world = installed()
    for step in [20 * DAY, SETTLE] * 8:
        world.after(step)
        first, *rest = certificates(files(world.target_secret)["ca.crt"])
        assert is_signed(world.leaf, [first])
        assert {first, *rest} == world.trusted(HOOK)


def test_a_default_lifetime_applies_from_the_next_renewal():
    world = installed(target=replace(SERVER, profile=Profile(7 * DAY, 3.5 * DAY)))
    written, year = world.written, Profile(365 * DAY, 243 * DAY, is_default=True)
    world.configure(
        profile=year, targets=(replace(SERVER, profile=Profile(90 * DAY, 45 * DAY, is_default=True)),)
    )
    world.run(3 * DAY)
    assert world.written == written
    world.run(18 * DAY)
    assert world.current.not_valid_after_utc > world.now + 360 * DAY
    assert world.leaf.not_valid_after_utc > world.now + 85 * DAY


def test_a_lifetime_that_the_signer_cuts_short_is_a_warning():
    world = installed(target=replace(SERVER, profile=Profile(90 * DAY, 45 * DAY)))
    assert "no leaf outlives its CA" in world.step(SERVER.secret).warning

"""The rules that keep a typo, a clock or another writer from becoming an outage or a lost key."""

import base64
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from reloader.errors import Reason
from reloader.issuer.stored.signer_secret import REQUEST
from reloader.pki.pair import PartNames
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.world import (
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
    issues,
    secret,
)

TYPO = replace(SERVER, hostnames=("127.0.0.2", "hook"))


@pytest.fixture
def world():
    world = World()
    world.converge()
    return world


@pytest.fixture
def theirs():
    return certs.new_ca(end=World().now + 3650 * DAY)


def paste(world, data):
    """Over the signer's pair, as `kubectl apply` does: its other keys and its annotations stay."""
    world.patch(SIGNER, data)


def distrust(world):
    world.annotate(SIGNER, REQUEST, "distrust")
    world.converge()


def serve(world, ca, **more):
    leaf = ca.issue(end=world.now + 400 * DAY)
    world.target_secret = secret(SERVER.secret, leaf.files | more)
    return leaf.certificate


def external(world, ca):
    world.configure(is_external=True)
    world.signer_secret = secret(SIGNER, ca.files)
    return world.signer_secret


UNUSABLE = {
    "encrypted": lambda ca: ca.files | {"tls.key": ca.key_as(Encoding.PEM, PrivateFormat.PKCS8, b"secret")},
    "mismatched": lambda ca: ca.files | {"tls.key": certs.new_ca().key_pem},
    "weak": lambda ca: certs.new_ca(key="rsa-1024").files,
    "a key alone": lambda ca: {"tls.key": ca.key_pem},
    "encoded twice": lambda ca: {name: base64.b64encode(value) for name, value in ca.files.items()},
    "swapped and cut short": lambda ca: {"tls.crt": ca.key_pem, "tls.key": ca.pem[:20]},
    "an unknown format": lambda ca: {"tls.crt": b"", "tls.key": bytes(range(200))},
}


@pytest.mark.parametrize("is_ours_before", [False, True])
@pytest.mark.parametrize("data", UNUSABLE.values(), ids=UNUSABLE)
def test_a_key_that_cannot_be_used_is_refused_and_left(data, is_ours_before, theirs):
    world = World()
    if is_ours_before:
        world.converge()
    paste(world, data(theirs))
    before = world.signer_secret
    assert "left as it is" in str(fault(world.converge()))
    assert world.signer_secret is before


def test_each_adopted_ca_is_kept_through_rotations_until_a_distrust(world, theirs):
    second = certs.new_ca(end=world.now - SECOND)
    for ca in (theirs, second, theirs):
        paste(world, ca.files)
        for step in (SECOND, SETTLE, 20 * DAY, SETTLE):
            world.after(step)
        assert world.current != ca.certificate
    kept = files(world.signer_secret)
    assert (kept["adopted.crt"], kept["adopted.key"]) == (
        theirs.pem + second.pem,
        theirs.key_pem + second.key_pem,
    )
    distrust(world)
    assert files(world.signer_secret).keys() == {"tls.crt", "tls.key", "state.json"}


def test_a_ca_that_the_first_release_adopted_is_copied_when_its_key_is_dropped(theirs):
    world = World()
    paste(world, theirs.files)
    world.converge()
    world.patch(SIGNER, {"adopted.crt": None, "adopted.key": None})
    assert world.step(SIGNER).reason is Reason.UP_TO_DATE
    world.after(20 * DAY)
    world.after(SETTLE)
    assert files(world.signer_secret)["adopted.key"] == theirs.key_pem


@pytest.mark.parametrize(
    "case", ["a CA's Secret", "an encrypted CA", "ca.key as the key", "ca.key as the CA"]
)
def test_a_target_that_holds_a_cas_key_is_refused(world, theirs, case):
    beside = theirs.issue().files | {"ca.crt": theirs.pem, "ca.key": theirs.key_pem}
    data, keys = {
        "a CA's Secret": (theirs.files, PartNames()),
        "an encrypted CA": (UNUSABLE["encrypted"](theirs), PartNames()),
        "ca.key as the key": (beside, PartNames(key="ca.key")),
        "ca.key as the CA": (beside, PartNames(ca="ca.key")),
    }[case]
    world.target, world.target_secret = replace(SERVER, keys=keys), secret(SERVER.secret, data)
    world.converge()
    assert "holds a CA's key" in str(fault(world.step(SERVER.secret)))


def test_an_object_added_later_keeps_its_ca_and_its_leaf_until_ours_has_settled_there(world, theirs):
    world.put(HOOK, theirs.pem)
    leaf = serve(world, theirs)
    world.restart()
    world.converge()
    assert world.trusted(HOOK) - world.trusted(MAP) == {theirs.certificate}
    world.after(SETTLE - SECOND)
    assert world.leaf == leaf
    world.after(SECOND)
    assert is_signed(world.leaf, world.trusted(MAP))
    for step in (20 * DAY, SETTLE, 10 * DAY):
        world.after(step)
    assert theirs.certificate not in world.trusted(HOOK)


def test_an_inherited_ca_stays_while_a_target_that_cannot_be_written_needs_it(theirs):
    world = World()
    world.put(HOOK, theirs.pem)
    serve(world, theirs)
    world.target_secret |= {"immutable": True}
    for step in (SECOND, SETTLE, 15 * DAY, 15 * DAY - SECOND):
        world.after(step)
    assert fault(world.step(SERVER.secret)).reason is Reason.IMMUTABLE
    world.target_secret |= {"immutable": False}
    world.after(DAY)
    assert theirs.certificate in world.trusted(HOOK)


def test_a_ca_that_no_leaf_needs_is_removed_and_only_that_is_not_urgent(world, theirs):
    ours = world.value(HOOK)
    for value, is_urgent in ((ours + theirs.pem, False), (theirs.pem, True), (b"", True)):
        world.put(HOOK, value)
        assert world.step(HOOK).is_urgent == is_urgent
        world.converge()
        assert world.value(HOOK) == ours
        world.now += HOUR


@pytest.mark.parametrize("has_ca", [True, False], ids=["its CA", "the leaf itself"])
def test_a_blank_cabundle_keeps_what_vouches_for_the_targets_leaf(theirs, has_ca):
    world = World()
    leaf = serve(world, theirs, **({"ca.crt": theirs.pem} if has_ca else {}))
    world.converge()
    assert world.trusted(HOOK) - world.trusted(MAP) == {theirs.certificate if has_ca else leaf}
    assert world.leaf == leaf
    world.after(SETTLE)
    assert is_signed(world.leaf, world.trusted(MAP))


def test_an_adopted_ca_that_a_restore_has_lost_stays_trusted_even_if_the_target_comes_first(world, theirs):
    backup = world.signer_secret
    paste(world, theirs.files)
    world.converge()
    world.after(SETTLE)
    served, world.signer_secret = world.leaf, backup
    world.write(SERVER.secret)
    world.run(SETTLE)
    assert world.leaf != served and is_signed(served, [theirs.certificate])
    assert theirs.certificate in world.trusted(HOOK)


def test_a_distrust_also_removes_the_cas_that_a_restore_had_lost(world):
    backup = world.signer_secret
    world.after(20 * DAY)
    world.after(SETTLE)
    world.signer_secret = backup
    distrust(world)
    assert len(world.trusted(HOOK)) == 1
    assert is_signed(world.leaf, world.trusted(HOOK))


@pytest.mark.parametrize("typo", [TYPO, replace(SERVER, hostnames=(), user="u")], ids=["a host", "the usage"])
def test_a_called_host_is_kept_through_every_reissue(world, typo):
    leaf, world.target = world.leaf, typo
    world.converge()
    assert world.leaf == leaf
    for reissue in (lambda: world.after(DAY), lambda: distrust(world)):
        reissue()
        assert leaf != (leaf := world.leaf)
        assert f"{HOOK} calls 127.0.0.1" in str(fault(world.step(SERVER.secret)))
    world.target = replace(SERVER, hostnames=("127.0.0.1", "127.0.0.2"))
    assert not fault(world.step(SERVER.secret))


def test_no_name_is_dropped_while_an_injected_object_cannot_be_read(world):
    world.target = TYPO
    world.refuse_reads_of(HOOK)
    world.converge()
    step = world.step(SERVER.secret)
    assert not issues(step) and "may call 127.0.0.1" in str(fault(step))


def test_anothers_ca_from_the_future_is_waited_for():
    world = World()
    paste(world, certs.new_ca(start=world.now + HOUR).files)
    assert "not valid until" in str(fault(world.converge()))
    world.after(HOUR)
    assert is_signed(world.leaf, certificates(files(world.signer_secret)["adopted.crt"]))


def test_a_rotation_that_never_settles_is_a_fault(world):
    world.after(20 * DAY)
    for _ in range(10):
        world.put(HOOK, b"")
        world.after(SETTLE / 2)
    assert f"{HOOK} keeps losing the new CA" in str(fault(world.step(SERVER.secret)))
    world.after(SETTLE)
    assert not fault(world.step(SERVER.secret)) and not world.signer.staged


def test_an_external_ca_is_never_written_and_its_successor_settles_first(theirs):
    world = World()
    first = certs.new_ca("first", end=world.now + 100 * DAY)
    stored = external(world, first)
    assert world.converge().look_again < world.now + 85 * DAY
    assert world.after(99.5 * DAY).warning
    assert world.signer_secret is stored
    assert world.leaf.not_valid_after_utc == first.certificate.not_valid_after_utc

    external(world, theirs)
    world.converge()
    assert world.trusted(HOOK) == {first.certificate, theirs.certificate}
    assert is_signed(world.leaf, [first.certificate])
    world.after(SETTLE)
    assert is_signed(world.leaf, [theirs.certificate])
    world.after(DAY)
    assert world.trusted(HOOK) == {theirs.certificate}
    assert "expired" in str(fault(world.after(3650 * DAY)))


@pytest.mark.parametrize(
    "extension",
    [x509.ExtendedKeyUsage([certs.CLIENT]), x509.NameConstraints([x509.DNSName("example.com")], None)],
    ids=["usage", "names"],
)
def test_no_leaf_is_issued_that_its_cas_constraints_rule_out(extension):
    world = World()
    external(world, certs.new_ca(extensions=[(extension, True)]))
    world.converge()
    assert (world.target_secret, world.step(SERVER.secret).reason) == (None, Reason.WAITING)


def test_an_immutable_signer_or_bundle_is_named(world):
    world.signer_secret = world.signer_secret | {"immutable": True}
    assert world.converge().reason is Reason.UP_TO_DATE
    assert "external: true" in str(fault(world.after(20 * DAY)))
    world.put(MAP, b"")
    world[MAP] |= {"immutable": True}
    assert "immutable" in str(fault(world.step(MAP)))

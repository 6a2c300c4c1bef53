"""Nothing is replaced without a copy, and no CA's key is replaced at all."""

from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from reloader.issuer.config.definitions import BundleKey, Name
from reloader.issuer.stored.signer_secret import REQUEST
from reloader.kube.resources import SECRETS
from reloader.pki.pair import PartNames
from tests.harness import certs
from tests.issuer.site import is_signed
from tests.issuer.world import DAY, HOOK, MAP, SERVER, SETTLE, SIGNER, World, fault, files, installed, secret

ROOTS = BundleKey(Name("certs", "roots"), SECRETS, "tls.crt")


def copied(world, prefix, named=SERVER.secret):
    values = files(world[named])
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def rotators_secret():
    ca = certs.new_ca()
    return ca.issue().files | {"ca.crt": ca.pem}


def taken_over(values, **arguments):
    world = World(**arguments)
    world.target_secret = secret(SERVER.secret, values)
    world.converge()
    world.after(SETTLE)
    return world


def named(*hosts):
    return [(x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts]), False)]


def test_the_first_set_has_only_what_was_replaced_and_outlasts_every_later_write():
    ca = certs.new_ca()
    theirs = ca.issue().files | {"ca.crt": ca.pem}
    world = taken_over(theirs | {"ca.key": ca.key_pem})
    for wait in (DAY, 20 * DAY, SETTLE, 40 * DAY):
        world.after(wait)
    assert (copied(world, "replaced."), copied(world, "replaced-last.")) == (theirs, {})
    assert files(world.target_secret)["ca.key"] == ca.key_pem


LATER = {
    "another leaf": rotators_secret,
    "another key": lambda: {"tls.key": certs.new_ca().issue().key_pem},
    "a ca without its issuer": lambda: {"ca.crt": certs.new_ca().pem},
    "a key in ca": lambda: {"ca.crt": certs.new_ca().issue().key_pem},
}


@pytest.mark.parametrize("change", LATER.values(), ids=LATER)
def test_what_another_writer_puts_there_later_goes_to_the_last_set(change):
    first = rotators_secret()
    world = taken_over(first)
    for _ in range(2):
        values = change()
        world.patch(SERVER.secret, values)
        world.after(DAY)
        assert copied(world, "replaced-last.").items() >= values.items()
    assert copied(world, "replaced.") == first


def test_damage_does_not_push_a_key_out_of_the_last_set():
    world, theirs = installed(), rotators_secret()
    for values in (theirs, {"ca.crt": b"?"}):
        world.patch(SERVER.secret, values)
        world.converge()
    assert copied(world, "replaced-last.") == theirs


def test_a_secret_whose_labels_were_removed_keeps_its_first_set():
    first, second = rotators_secret(), rotators_secret()
    world = taken_over(first)
    for values in ({}, second):
        world.target_secret = secret(
            SERVER.secret,
            files(world.target_secret) | values,
            annotations=world.target_secret["metadata"]["annotations"],
        )
        world.converge()
        assert (copied(world, "replaced."), copied(world, "replaced-last.")) == (first, values)


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        ({"tls.crt": b"x" * 600_000, "more": b"x" * 400_000}, PartNames()),
        ({"k" * 250: b"x"}, PartNames(key="k" * 250)),
    ],
    ids=["too large", "too long a name"],
)
def test_a_first_write_with_no_room_for_a_copy_is_refused(values, keys):
    world = taken_over(values, target=replace(SERVER, keys=keys))
    assert "would not fit" in str(fault(world.step(SERVER.secret)))
    assert files(world.target_secret) == values


def test_a_later_write_with_no_room_for_a_copy_still_repairs():
    world = installed()
    world.patch(SERVER.secret, {"tls.crt": b"x" * 1_000_000})
    world.converge()
    assert is_signed(world.leaf, world.trusted(HOOK)) and not copied(world, "replaced-last.")


def test_a_copy_is_no_evidence_of_a_ca():
    ca = certs.new_ca()
    world = taken_over({"replaced.ca.crt": ca.pem, "tls.key": ca.key_pem})
    assert is_signed(world.leaf, world.trusted(HOOK))
    assert copied(world, "replaced-last.") == {"tls.key": ca.key_pem}


def test_a_distrust_removes_the_copies_and_makes_none():
    world = taken_over(rotators_secret())
    world.patch(SERVER.secret, {"tls.key": certs.new_ca().key_pem})
    world.annotate(SIGNER, REQUEST, "distrust")
    world.write(SIGNER)
    world.converge()
    assert files(world.target_secret).keys() == {"tls.crt", "tls.key", "ca.crt"}


@pytest.mark.parametrize(
    ("make", "is_refused"),
    [
        (lambda: certs.new_ca(extensions=named("hook")), False),
        (lambda: certs.new_ca(extensions=named("elsewhere")), True),
        (lambda: certs.new_ca("middle", extensions=named("hook"), issuer=certs.new_ca()), True),
    ],
    ids=["openssl req -x509", "self-signed for another host", "an intermediate with the host's name"],
)
def test_a_ca_with_names_is_a_ca_unless_it_is_the_servers_own_certificate(make, is_refused):
    values = make().files
    world = taken_over(values)
    assert (files(world.target_secret) == values) == is_refused
    assert is_refused or copied(world, "replaced.") == values


def test_a_key_whose_ca_is_only_in_a_cabundle_is_refused():
    world, ca = World(), certs.new_ca()
    world.put(HOOK, ca.pem)
    world.target_secret = secret(SERVER.secret, {"tls.key": ca.key_pem})
    world.converge()
    world.after(SETTLE)
    assert "holds a CA's key" in str(fault(world.step(SERVER.secret)))


FORMS = {
    "PEM": lambda pair: pair.key_pem,
    "after a certificate": lambda pair: pair.pem + pair.key_pem,
    "UTF-16": lambda pair: pair.key_pem.decode().encode("utf-16"),
    "DER": lambda pair: pair.key_as(Encoding.DER, PrivateFormat.PKCS8),
    "SEC 1 DER": lambda pair: pair.key_as(Encoding.DER, PrivateFormat.TraditionalOpenSSL),
    "encrypted DER": lambda pair: pair.key_as(Encoding.DER, PrivateFormat.PKCS8, b"password"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_key_is_refused_in_a_bundle_and_in_a_new_targets_ca(form):
    value = form(certs.new_ca().issue())
    world = taken_over({"ca.crt": value})
    assert "holds a private key" in str(fault(world.step(SERVER.secret)))
    assert files(world.target_secret) == {"ca.crt": value}

    world = installed(places=(ROOTS,))
    world.patch(ROOTS.name, {"tls.crt": value})
    world.converge()
    assert "holds a private key" in str(fault(world.step(ROOTS)))
    assert files(world[ROOTS]) == {"tls.crt": value}


def test_a_bundle_keeps_what_it_held():
    world, first, second = World(places=(ROOTS, MAP, HOOK)), certs.new_ca(), certs.new_ca()
    world[ROOTS] = secret(ROOTS.name, first.files)
    world[MAP] = {"metadata": {}, "data": {MAP.key: "no: certificate"}}
    world.converge()
    world.after(SETTLE)
    world.patch(ROOTS.name, second.files)
    world.after(20 * DAY)
    assert (copied(world, "replaced.", ROOTS), copied(world, "replaced-last.", ROOTS)) == (
        {"tls.crt": first.pem},
        {"tls.crt": second.pem},
    )
    assert world[MAP]["data"][f"replaced.{MAP.key}"] == "no: certificate"


def test_a_signer_keeps_what_its_secret_held():
    world, values = World(), {"tls.crt": certs.new_ca().pem, "staged.key": certs.new_ca().key_pem}
    world.signer_secret = secret(SIGNER, values)
    world.converge()
    assert copied(world, "replaced.", SIGNER) == values


@pytest.mark.parametrize(
    ("values", "is_taken"),
    [
        ({}, True),
        ({"tls.crt": b"", "tls.key": b""}, True),
        ({"ca.crt": b"x"}, False),
        (certs.new_ca().files, False),
    ],
    ids=["no data", "all empty", "a bundle", "a CA"],
)
def test_a_signer_that_the_user_did_not_name_must_be_empty_or_ours(values, is_taken):
    world = World()
    world.configure(adopt=False)
    world.signer_secret = secret(SIGNER, values)
    assert (fault(world.converge()) is None) == is_taken
    assert (files(world.signer_secret) != values) == is_taken
    assert (fault(world.after(21 * DAY)) is None) == is_taken

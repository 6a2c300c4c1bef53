"""An upgrade and a rollback of the issuer: each opens what the other stored, and issues nothing for it."""

import json
from datetime import UTC, datetime

import pytest

from tests.harness import certs
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration
from tests.issuer.site import SERVER, Site


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def test_an_upgrade_writes_nothing(site, namespace, ca, released):
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    site.define(inject=[registration.reference])
    site.once(**released)
    before = site.versions(registration.path)

    site.once()

    assert site.versions(registration.path) == before


def test_a_rotation_that_either_has_begun_is_finished_by_the_other(site, namespace, ca, released):
    adopted = certs.new_ca("adopted", end=ca.certificate.not_valid_after_utc + 500 * certs.HOUR)
    namespace.put_secret("ca", adopted.files)
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    site.define(inject=[registration.reference], targets=[SERVER | {"lifetime": "7d"}], lifetime="30d")
    site.once()
    expected = {ca.certificate, adopted.certificate}

    for begins, finishes in ((released, {}), ({}, released)):
        leaf = site.certificate("server")
        with site.issuer(settle="1h", **begins).wait_ready():
            site.request_rotation()
            until(lambda: site.files("ca").get("staged.crt", b"none") in site.files("server")["ca.crt"])
        staged = site.files("ca")["staged.crt"]
        assert site.certificate("server") == leaf

        site.once(**finishes)

        assert site.files("ca")["tls.crt"] == staged
        expected.add(site.issued())
        assert set(site.ca_bundle(registration)) == expected
        assert site.files("ca")["adopted.key"] == adopted.key_pem


def test_a_rollback_writes_nothing_and_its_rotation_keeps_the_copies(site, namespace, ca, released):
    """The lifetimes are given, since an earlier release would reissue to its own shorter defaults."""
    theirs = ca.issue().files
    site.create("server", theirs)
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    for lifetime in ("7d", "8d"):
        site.define(
            inject=[registration.reference], targets=[SERVER | {"lifetime": lifetime}], lifetime="30d"
        )
        site.once()
    first, before = site.issued(), site.versions(registration.path)

    site.once(**released)
    assert site.versions(registration.path) == before

    site.request_rotation()
    site.once(**released)
    site.issued(after=first)
    assert site.files("server")["replaced.tls.key"] == theirs["tls.key"]


def test_a_takeover_that_was_made_before_a_rollback_can_still_be_handed_back(site, namespace, released):
    end = datetime.now(UTC) + 10_000 * certs.HOUR
    ca = certs.new_ca(end=end)
    theirs = ca.issue(end=end).files | {"ca.crt": ca.pem}
    site.create("server", theirs)
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    unseen = {"observe": False, "followWithin": "0s"}
    site.define(inject=[registration.reference], keys=unseen)
    site.once()
    state = site.state() | {"inheritedUntil": "2020-01-01T00:00:00+00:00"}
    site.patch_files("ca", {"state.json": json.dumps(state).encode()})
    site.once()
    assert ca.certificate not in site.ca_bundle(registration)

    site.define(inject=[registration.reference])
    site.request_rotation()
    site.once(**released)
    site.define(inject=[registration.reference], keys=unseen | {"handBack": True})
    site.once()

    assert (site.files("server"), site.ca_bundle(registration)) == (theirs, [ca.certificate])

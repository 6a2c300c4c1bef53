"""The issuer opens what an earlier release stored, and issues nothing for it."""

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


def test_a_rotation_that_an_earlier_release_began_is_finished(site, namespace, ca, released):
    adopted = certs.new_ca("adopted", end=ca.certificate.not_valid_after_utc + 500 * certs.HOUR)
    namespace.put_secret("ca", adopted.files)
    registration = Registration(namespace, free_port(), ca_bundle=ca.pem)
    site.define(inject=[registration.reference], targets=[SERVER | {"lifetime": "7d"}], lifetime="30d")
    site.once(**released)
    leaf = site.certificate("server")
    with site.issuer(settle="1h", **released).wait_ready():
        site.request_rotation()
        until(lambda: site.files("ca").get("staged.crt", b"none") in site.files("server")["ca.crt"])
    staged = site.files("ca")["staged.crt"]
    assert site.certificate("server") == leaf

    site.once()

    assert site.files("ca")["tls.crt"] == staged
    assert set(site.ca_bundle(registration)) == {ca.certificate, adopted.certificate, site.issued()}
    assert site.files("ca")["adopted.key"] == adopted.key_pem

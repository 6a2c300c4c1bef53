"""Secrets as this release, library-go and CDI store them. They are spelled out here, so none can drift."""

import copy
import json

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Profile
from reloader.issuer.rules.step import IssuerReason
from reloader.issuer.stored.signer_secret import read_signer, write_signer
from tests.harness import certs
from tests.issuer.site import certificates, is_signed
from tests.issuer.world import DAY, HOOK, HOUR, MAP, SETTLE, SIGNER, World, files, fingerprint, secret

MONTH = '{"lifetime":"720h0m0s","refresh":"480h0m0s"}'


def dates(certificate, issuer):
    return {
        "auth.openshift.io/certificate-not-before": f"{certificate.not_valid_before_utc:%Y-%m-%dT%H:%M:%SZ}",
        "auth.openshift.io/certificate-not-after": f"{certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}",
        "auth.openshift.io/certificate-issuer": issuer,
    }


def test_a_version_1_signer_in_mid_rotation_is_read_written_back_and_carried_on():
    world = World()
    current, staged, retired, theirs = (certs.new_ca(end=world.now + 29 * DAY) for _ in range(4))
    hook = "validatingwebhookconfiguration/policy"
    state = {
        "current": {
            "certConfig": MONTH,
            "fingerprint": fingerprint(current.certificate),
            "key": "ecdsa-p256",
        },
        "inherited": {hook: [fingerprint(theirs.certificate)]},
        "inheritedUntil": "2100-01-02T03:04:05+00:00",
        "sightings": {hook: {"since": "2026-01-02T03:04:05.678000+00:00", "version": "uid/7"}},
        "staged": {"certConfig": MONTH, "fingerprint": fingerprint(staged.certificate), "key": "ecdsa-p256"},
        "version": 1,
    }
    data = current.files | {
        "staged.crt": staged.pem,
        "staged.key": staged.key_pem,
        "retired.crt": retired.pem,
        "inherited.crt": theirs.pem,
        "state.json": json.dumps(state).encode(),
    }
    annotations = dates(current.certificate, "test CA") | {
        "certificates.openshift.io/refresh-period": "480h0m0s",
        "operator.cdi.kubevirt.io/certConfig": MONTH,
        "webhook-cert-reloader/distrusted": f"{'0' * 64},{'f' * 64}",
        "webhook-cert-reloader/rotate": "orderly",
    }
    labels = {"auth.openshift.io/managed-certificate-type": "signer"}
    stored = secret(SIGNER, data, labels=labels, annotations=annotations)

    world.signer_secret = copy.deepcopy(stored)
    stored["data"]["state.json"] = certs.b64(json.dumps(state | {"sightings": {}}).encode())
    assert write_signer(world.signer, SIGNER, None) == stored | {"type": "kubernetes.io/tls"}
    world.converge()
    world.after(SETTLE)
    assert is_signed(world.leaf, [staged.certificate])
    assert world.trusted(HOOK) == {each.certificate for each in (current, staged, retired, theirs)}
    bundle = [each.public_bytes(Encoding.DER) for each in certificates(world.value(MAP))]
    assert bundle == sorted(each.der for each in (current, staged, retired))


def test_a_later_format_is_refused():
    with pytest.raises(ReloaderError, match="format 2"):
        read_signer(secret(MAP.name, {"state.json": b'{"version": 2}'}))


def test_a_target_has_the_annotations_of_library_go_and_cdi():
    world = World()
    world.converge()
    issuer = f"certs_ca@{int(world.now.timestamp())}"
    assert world.target_secret["metadata"]["annotations"] == dates(world.leaf, issuer) | {
        "auth.openshift.io/certificate-hostnames": "127.0.0.1,hook",
        "certificates.openshift.io/refresh-period": "12h0m0s",
        "operator.cdi.kubevirt.io/certConfig": '{"lifetime":"24h0m0s","refresh":"12h0m0s"}',
    }
    assert files(world.target_secret).keys() == {"tls.crt", "tls.key", "ca.crt"}


def from_library_go(annotations):
    world = World(lifetime=48 * HOUR, refresh=24 * HOUR)
    previous = certs.new_ca("certs_ca@1700000000", key="rsa")
    signer = certs.new_ca("certs_ca@1700086400", key="rsa", start=world.now - HOUR, end=world.now + 47 * HOUR)
    data = {"tls.crt": signer.pem, "tls.key": signer.key_as(Encoding.PEM, PrivateFormat.TraditionalOpenSSL)}
    annotations = dates(signer.certificate, "certs_ca@1700086400") | annotations
    world.signer_secret = secret(SIGNER, data, annotations=annotations)
    world.put(MAP, previous.pem + signer.pem)
    return world, previous.certificate, signer.certificate


CDI = {"operator.cdi.kubevirt.io/certConfig": '{"lifetime":"48h0m0s","refresh":"24h0m0s"}'}


@pytest.mark.parametrize("annotations", [{}, CDI], ids=["library-go", "CDI"])
def test_a_signer_and_bundle_are_adopted_with_no_rotation(annotations):
    world, previous, signer = from_library_go(annotations)
    assert world.converge().reason is Reason.UP_TO_DATE
    assert world.current == signer
    assert world.trusted(MAP) == world.trusted(HOOK) == {previous, signer}
    assert is_signed(world.leaf, [signer])
    assert world.signer_secret["metadata"]["annotations"].items() >= CDI.items()


def test_an_adopted_signer_with_another_cert_config_is_rotated():
    world, _, _ = from_library_go(CDI)
    world.configure(profile=Profile(72 * HOUR, 24 * HOUR), places=(MAP,))
    assert [world.write(SIGNER).reason for _ in range(2)] == [
        IssuerReason.ADOPTED,
        IssuerReason.CONFIG_CHANGED,
    ]


def test_an_adopted_ca_that_a_cabundle_lacks_settles_before_it_signs():
    world, _, signer = from_library_go({})
    world.put(HOOK, certs.new_ca().pem)
    world.converge()
    assert world.target_secret is None
    assert certificates(files(world.signer_secret)["tls.crt"]) == [signer]
    world.after(SETTLE)
    assert is_signed(world.leaf, [signer])

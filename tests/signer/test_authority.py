"""Following the CA's files."""

import ipaddress
from datetime import UTC, datetime

import pytest
from cryptography import x509

from reloader.errors import ConfigError
from reloader.pki.certificate import CLIENT_AUTH
from reloader.signer.authority import CaFiles
from tests.harness import certs
from tests.harness.certs import HOUR, SERVER
from tests.signer.csrs import dns, ip

NOW = datetime.now(UTC)
_NO_CERT_SIGN = x509.KeyUsage(True, *[False] * 8)


@pytest.fixture
def files(ca, tmp_path):
    return CaFiles(*ca.write(tmp_path), CLIENT_AUTH)


async def in_use(files, now=NOW):
    await files.refresh(now)
    return files.in_use.pair.leaf.as_x509


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: (folder / "tls.key").write_bytes(certs.new_ca().key_pem), "key_mismatch"),
        (lambda folder: (folder / "tls.crt").write_bytes(b""), "empty"),
        (lambda folder: (folder / "tls.key").unlink(), "disk_error"),
        (lambda folder: certs.new_ca().issue().write(folder), "bad_config"),
        (lambda folder: certs.new_ca(end=NOW - HOUR).write(folder), "expired"),
    ],
)
async def test_unusable_files_leave_the_last_ca_until_a_good_one_comes(
    ca, files, tmp_path, caplog, spoil, reason
):
    spoil(tmp_path)
    assert await in_use(files) == await in_use(files) == ca.certificate
    assert [record.reason for record in caplog.records] == [files.fault.reason] == [reason]

    (renewed := certs.new_ca("renewed")).write(tmp_path)

    assert await in_use(files) == renewed.certificate
    assert files.fault is None


async def test_a_ca_is_used_only_between_its_dates(ca, files, tmp_path):
    (early := certs.new_ca("early", start=NOW + HOUR, end=NOW + 3 * HOUR)).write(tmp_path)

    assert await in_use(files) == ca.certificate
    assert await in_use(files, NOW + 2 * HOUR) == early.certificate
    assert "the CA expired at" in files.in_use.date_fault(NOW + 4 * HOUR).cause


def test_one_file_may_hold_the_key_and_a_chain_whose_root_is_not_passed_on(ca, tmp_path):
    intermediate = certs.new_ca("intermediate", issuer=ca)
    (both := tmp_path / "ca.pem").write_bytes(ca.pem + intermediate.key_pem + intermediate.pem)

    assert CaFiles(both, both, CLIENT_AUTH).in_use.intermediates == intermediate.pem


@pytest.mark.parametrize(
    ("unfit", "words"),
    [
        (certs.make("leaf"), "needs CA:TRUE"),
        (certs.new_ca(extensions=[(_NO_CERT_SIGN, True)]), "keyCertSign"),
        (certs.new_ca(extensions=[(x509.ExtendedKeyUsage([SERVER]), False)]), "extended key usage"),
        (certs.new_ca(key="rsa-1024"), "too weak"),
    ],
)
def test_a_start_with_an_unfit_ca_is_refused(tmp_path, unfit, words):
    with pytest.raises(ConfigError, match=words):
        CaFiles(*unfit.write(tmp_path), CLIENT_AUTH)


def below(folder, *above):
    """A signing CA under the first of `above`, with them all in its file."""
    cert_file, key_file = (signing := certs.new_ca("signing", issuer=above[0])).write(folder)
    cert_file.write_bytes(b"".join(each.pem for each in (signing, *above)))
    return CaFiles(cert_file, key_file, CLIENT_AUTH).in_use


@pytest.mark.parametrize(
    ("dates", "words"), [({"end": NOW - HOUR}, "expired at"), ({"start": NOW + HOUR}, "is not valid until")]
)
@pytest.mark.parametrize("is_root", [True, False])
def test_a_ca_above_that_is_out_of_date_stops_the_signing_one(ca, tmp_path, dates, words, is_root):
    above = certs.new_ca("above", issuer=None if is_root else ca, **dates)

    fault = below(tmp_path, above, ca).date_fault(NOW)

    assert f"the CA 'above' above the signing one {words}" in fault.cause


def test_an_expired_copy_of_a_root_does_no_harm_beside_its_renewal(tmp_path):
    old = certs.new_ca("root", end=NOW - HOUR)
    renewed = certs.new_ca("root", key=old.key, end=NOW + HOUR)

    signing = below(tmp_path, old, renewed)

    assert signing.date_fault(NOW) is None
    assert signing.chain.first_to_end(NOW).not_after == renewed.certificate.not_valid_after_utc


@pytest.mark.parametrize(
    ("root", "words"),
    [
        (certs.new_ca(path_length=0), "path length of 0"),
        (certs.new_ca(extensions=[(_NO_CERT_SIGN, True)]), "lacks keyCertSign"),
        (certs.make("no CA"), "lacks CA:TRUE"),
    ],
)
def test_a_start_below_an_unfit_ca_is_refused(tmp_path, root, words):
    with pytest.raises(ConfigError, match=words):
        below(tmp_path, root)


@pytest.mark.parametrize(
    ("name", "is_allowed"),
    [
        (dns("a.example.com"), True),
        (ip("10.0.0.1"), True),
        (dns("example.org"), False),
        (dns("a.secret.example.com"), False),
        (ip("10.0.1.1"), False),
    ],
)
def test_the_name_constraints_of_a_ca_above_count(tmp_path, name, is_allowed):
    permitted = [dns("example.com"), x509.IPAddress(ipaddress.ip_network("10.0.0.0/24"))]
    constraints = x509.NameConstraints(permitted, [dns("secret.example.com")])

    signing = below(tmp_path, certs.new_ca("root", extensions=[(constraints, True)]))

    assert (signing.chain.broken_constraint([dns("example.com"), name], NOW) is None) == is_allowed

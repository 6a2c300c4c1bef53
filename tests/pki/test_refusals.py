"""A pair that cannot be served is refused, with a reason and a remedy."""

import base64
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed448, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from reloader.errors import CertificateError
from reloader.pki.checks import check_servable
from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness import chains, forge
from tests.harness.certs import CLIENT, HOUR, Cert, new_ca
from tests.pki.pairs import CLEAN, LEAF, MIDDLE, NOW, ROOT, RSA_LEAF, STRANGER


def refusal(values, hostnames=()):
    with pytest.raises(CertificateError) as failure:
        check_servable(read_pair(values), NOW, hostnames)
    return failure.value


def test_what_openssl_writes_that_cannot_be_served(openssl):
    archive = openssl("pkcs12 -export -in tls.crt -inkey tls.key -passout pass:x")
    assert "PKCS#12" in str(refusal({"tls.crt": archive, "tls.key": b""}))

    openssl("req -new -key tls.key -subj /CN=leaf -out leaf.csr")
    sha1 = openssl("x509 -req -in leaf.csr -CA root.crt -CAkey root.key -set_serial 1 -sha1")
    with pytest.raises(CertificateError, match="SHA-1"):
        check_servable(read_pair({"tls.crt": sha1, "tls.key": LEAF.key_pem}), datetime.now(UTC))

    openssl("ecparam -name prime256v1 -param_enc explicit -genkey -out explicit.key")
    explicit = openssl("req -x509 -key explicit.key -subj /CN=leaf") + openssl("ec -in explicit.key")
    assert "-param_enc named_curve" in str(refusal({"tls.crt": explicit}))


def test_an_expired_cross_certificate_is_no_fault_beside_its_root():
    cross = new_ca("root", key=ROOT.key, issuer=STRANGER, end=NOW - HOUR)
    files = (leaf := ROOT.issue()).files | {"tls.crt": leaf.pem + cross.pem}

    check_servable(read_pair(files | {"ca.crt": ROOT.pem}), NOW)
    assert refusal(files | {"ca.crt": new_ca("root").pem}).reason == "expired"


def damaged_rsa_key():
    """One CRT value is wrong, which OpenSSL would sign past and Go would refuse."""
    n = RSA_LEAF.key.private_numbers()
    numbers = rsa.RSAPrivateNumbers(n.p, n.q, n.d, n.dmp1 + 2, n.dmq1, n.iqmp, n.public_numbers)
    return Cert(RSA_LEAF.certificate, numbers.private_key(unsafe_skip_rsa_key_validation=True)).files


@pytest.mark.parametrize("field", ["p", "q", "d", "dmp1", "dmq1", "iqmp"])
def test_damage_to_any_one_value_of_an_rsa_key_shows(field):
    sound = RSA_LEAF.key.private_numbers()
    value = getattr(sound, field)
    size = (value.bit_length() + 7) // 8
    der = RSA_LEAF.key_as(Encoding.DER, PrivateFormat.PKCS8)
    assert der.count(value.to_bytes(size)) == 1

    damaged = der.replace(value.to_bytes(size), (value ^ 2**100).to_bytes(size))

    assert "tls.key is damaged" in str(refusal(RSA_LEAF.files | {"tls.key": damaged}))


def ec_key_with_another_secret():
    """Its copy of the public point still matches the leaf."""
    ours, other = (each.key.private_numbers().private_value.to_bytes(32) for each in (LEAF, STRANGER))
    return LEAF.key_as(Encoding.DER, PrivateFormat.PKCS8).replace(ours, other)


def ed25519_key_labelled_ed448():
    """cryptography raises InternalError for it, not ValueError."""
    return (
        new_ca(key="ed25519")
        .key_as(Encoding.DER, PrivateFormat.PKCS8)
        .replace(b"\x2b\x65\x70", b"\x2b\x65\x71")
    )


def chain_of(length):
    chain = [ROOT]
    while len(chain) < length - 1:
        chain.append(new_ca(f"level {len(chain)}", issuer=chain[-1]))
    leaf = chain[-1].issue()
    return {"tls.crt": b"".join(each.pem for each in (leaf, *chain)), "tls.key": leaf.key_pem}


def under(ca):
    leaf = ca.issue()
    return {"tls.crt": leaf.pem + ca.pem, "tls.key": leaf.key_pem}


def without_line(pem, index):
    return b"".join(line for number, line in enumerate(pem.splitlines(True)) if number != index)


ECDSA_WITH_SHA256 = bytes.fromhex("2a8648ce3d040302")
REFUSALS = [
    ({"tls.key": None}, "missing", "tls.key is missing"),
    ({"tls.key": LEAF.pem}, "missing", "tls.key holds no private key"),
    ({"tls.crt": b" \r\n"}, "empty", "tls.crt is empty"),
    ({"tls.crt": CLEAN["tls.crt"][:-40]}, "truncated", "tls.crt"),
    ({"tls.crt": LEAF.pem + b"-----BEGIN CERT"}, "truncated", "tls.crt"),
    ({"tls.crt": CLEAN["tls.crt"][100:]}, "truncated", "tls.crt"),
    ({"tls.crt": without_line(LEAF.pem, 3)}, "truncated", "tls.crt"),
    ({"tls.crt": LEAF.der[:-1]}, "truncated", "tls.crt"),
    ({"tls.crt": base64.b64encode(LEAF.pem)}, "double_base64", "stringData"),
    ({"tls.key": base64.encodebytes(LEAF.key_pem)}, "double_base64", "tls.key"),
    ({"tls.crt": base64.b64encode(LEAF.der)}, "double_base64", "tls.crt"),
    ({"tls.key": LEAF.key_as(Encoding.PEM, PrivateFormat.PKCS8, b"x")}, "encrypted", "openssl pkey"),
    ({"tls.key": LEAF.key_as(Encoding.DER, PrivateFormat.PKCS8, b"x")}, "encrypted", "tls.key"),
    ({"tls.key": LEAF.key_as(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, b"x")}, "encrypted", "tls.key"),
    ({"tls.key": STRANGER.key_pem}, "key_mismatch", "does not match"),
    ({"tls.key": MIDDLE.key_pem}, "key_mismatch", "the key of the CA 'middle'"),
    ({"tls.key": ROOT.key_pem}, "key_mismatch", "the key of the CA 'root'"),
    (chains.ROOT.leaf(**chains.pss_only()).files, "unsupported_key", "RSA-PSS only"),
    (chains.ROOT.leaf(forge.usages()).files, "malformed", "RFC"),
    (chains.ROOT.leaf(parameters=forge.NULL).files, "malformed", "parameters in its ECDSA signature"),
    (chains.ROOT.leaf(version=2).files, "malformed", "has version 2"),
    ({"tls.crt": b"/etc/ssl/tls.crt"}, "malformed", "neither PEM nor DER"),
    ({"tls.crt": LEAF.pem + MIDDLE.pem.decode().encode("utf-16")}, "malformed", "mixes UTF-16"),
    ({"tls.crt": LEAF.pem.decode().encode("utf-16") + MIDDLE.pem}, "malformed", "mixes UTF-16"),
    ({"ca.crt": b"<no value>"}, "malformed", "ca.crt"),
    ({"tls.key": ed25519_key_labelled_ed448()}, "malformed", "damaged key"),
    ({"tls.key": ec_key_with_another_secret()}, "malformed", "damaged"),
    (damaged_rsa_key(), "malformed", "tls.key is damaged"),
    ({"tls.crt": LEAF.pem.ljust(2**20 + 1)}, "too_large", "1 MiB"),
    ({"tls.key": b"".join(new_ca().key_pem for _ in range(17))}, "too_large", "16 keys"),
    (chain_of(11), "chain_too_long", "over 10"),
    ({"tls.crt": LEAF.pem + b"".join(new_ca("middle").pem for _ in range(101))}, "chain_too_long", "over 10"),
    (ROOT.issue(key="rsa-1024").files, "too_weak", "1024-bit RSA"),
    (ROOT.issue(key=ec.generate_private_key(ec.SECP224R1())).files, "too_weak", "224-bit ECDSA"),
    (under(new_ca("weak", key="rsa-1024", issuer=ROOT)), "too_weak", "an issuer in tls.crt"),
    (ROOT.issue(key=ec.generate_private_key(ec.SECP256K1())).files, "unsupported_key", "secp256k1"),
    (ROOT.issue(key=ed448.Ed448PrivateKey.generate()).files, "unsupported_key", "Ed25519"),
    (
        {"tls.crt": LEAF.der.replace(ECDSA_WITH_SHA256, ECDSA_WITH_SHA256[:-1] + b"\x7f")},
        "unsupported_key",
        "signature",
    ),
    ({"tls.crt": b"\\" * 2**20}, "malformed", "neither PEM nor DER"),
    (ROOT.issue(end=NOW - HOUR).files, "expired", "renew it"),
    (under(new_ca("late", issuer=ROOT, end=NOW - HOUR)), "expired", "the intermediate"),
    (ROOT.issue(start=NOW + HOUR).files, "not_yet_valid", "will be used then"),
    (ROOT.issue(usages=[CLIENT]).files, "not_for_servers", "server auth"),
    (
        new_ca(extensions=[(x509.KeyUsage(*[False] * 5, True, *[False] * 3), True)]).files,
        "not_for_servers",
        "",
    ),
    (ROOT.issue("other.example.com").files, "wrong_names", "127.0.0.1, only other.example.com"),
]


@pytest.mark.parametrize(("changes", "reason", "words"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_what_cannot_be_served_is_refused_with_its_reason_and_a_remedy(changes, reason, words):
    error = refusal(
        {name: value for name, value in (CLEAN | changes).items() if value is not None}, ["127.0.0.1"]
    )

    assert (error.reason, words in str(error), "; " in str(error)) == (reason, True, True), error


def test_the_longest_chain_and_a_large_ca_bundle_are_taken():
    pair = read_pair(chain_of(10) | {"ca.crt": b"".join(new_ca().pem for _ in range(200))})

    assert (len(pair.chain), len(pair.ca)) == (10, 200)
    assert "PRIVATE" not in repr(pair)


@settings(max_examples=400)
@given(
    name=st.sampled_from(["tls.crt", "tls.key", "ca.crt"]),
    as_der=st.booleans(),
    at=st.integers(0, 1300),
    removed=st.integers(0, 2),
    inserted=st.binary(max_size=2),
)
def test_damage_gives_a_refusal_or_a_pair_that_loads(name, as_der, at, removed, inserted):
    der = {
        "tls.crt": RSA_LEAF.der,
        "tls.key": RSA_LEAF.key_as(Encoding.DER, PrivateFormat.PKCS8),
        "ca.crt": ROOT.der,
    }
    values = der if as_der else RSA_LEAF.files | {"ca.crt": ROOT.pem}
    at %= len(values[name])
    values[name] = values[name][:at] + inserted + values[name][at + removed :]
    try:
        pair = read_pair(values)
        check_servable(pair, NOW)
    except CertificateError as error:
        assert "; " in str(error)
    else:
        assert pair.parts()["tls.key"] == RSA_LEAF.key_pem
        assert b"PRIVATE" not in pair.parts()["tls.crt"] + pair.parts().get("ca.crt", b"")
        assert pair.info.key_type == "rsa-2048"
        server_context(pair)

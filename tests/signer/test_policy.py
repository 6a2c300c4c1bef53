"""What each policy admits, and what a certificate takes from a request."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from reloader.pki.ca import CaChain
from reloader.pki.pair import read_pair
from reloader.signer.authority import SigningCa
from reloader.signer.names import AllowedNames, parse_name
from reloader.signer.policy import Policy, PolicyName
from reloader.signer.reasons import Breach
from tests.harness import certs
from tests.signer.csrs import ALLOWED, CLIENT, OFF_POLICY, SERVER, Ask, dns, ip

NOW = datetime.now(UTC).replace(microsecond=0)
CA = certs.new_ca(end=NOW + timedelta(days=30))


def policy(profile="node-client"):
    names, groups = (
        ALLOWED[profile].get(each, "").split(",") for each in ("allowed_names", "allowed_groups")
    )
    allowed = AllowedNames(tuple(parse_name(each) for each in names if each))
    return Policy(PolicyName(profile), allowed, frozenset(filter(None, groups)))


def sign(csr, profile="node-client", longest=timedelta(days=1)):
    rules, pair = policy(profile), read_pair(CA.files)
    signing = SigningCa(pair, rules.purpose, CaChain.of(pair, "tls.crt", rules.purpose))
    return signing.sign(rules.admit(csr), longest, NOW).as_x509


def breach(csr, profile="node-client"):
    with pytest.raises(Breach) as raised:
        sign(csr, profile)
    return raised.value


def der_of(pem):
    return base64.b64decode(b"".join(pem.splitlines()[1:-1]))


def pem_of(der):
    body = base64.encodebytes(der)
    return b"-----BEGIN CERTIFICATE REQUEST-----\n" + body + b"-----END CERTIFICATE REQUEST-----\n"


@pytest.mark.parametrize(
    ("profile", "ask"),
    [
        ("node-client", Ask()),
        ("node-client", Ask("O=system:nodes,CN=system:node:a.example.com", usages=["client auth"])),
        ("node-client", Ask(key=certs.new_key("rsa"), usages=[*CLIENT, "key encipherment"])),
        ("node-client", Ask(key=certs.new_key("ed25519"))),
        ("client", Ask("CN=alice")),
        ("client", Ask("CN=agent-7,O=dev+O=ops", [dns("alice.example.com")])),
        ("serving", Ask("CN=WEB.example.com", [dns("Web.Example.com"), ip("::1")], SERVER)),
        ("serving", Ask("CN=10.0.0.9", [ip("10.0.0.9")], SERVER)),
        ("serving", Ask("", [dns("a.apps.example.com"), dns("*.apps.example.com")], SERVER)),
    ],
)
def test_a_fitting_request_gets_its_key_subject_and_names_for_one_purpose(profile, ask):
    leaf = sign(ask.csr(), profile)

    leaf.verify_directly_issued_by(CA.certificate)
    values = {type(each.value): each.value for each in leaf.extensions}
    assert leaf.public_key() == ask.key.public_key()
    assert leaf.subject == x509.Name.from_rfc4514_string(ask.subject)
    assert list(values.get(x509.SubjectAlternativeName, [])) == list(ask.names)
    assert list(values[x509.ExtendedKeyUsage]) == [certs.SERVER if profile == "serving" else certs.CLIENT]
    assert not values[x509.BasicConstraints].ca


@pytest.mark.parametrize(
    ("profile", "ask", "reason"),
    [
        pytest.param(p, ask, why, id=f"{p}: {intent}")
        for p, rows in OFF_POLICY.items()
        for intent, ask, why in rows
    ],
)
def test_an_off_policy_request_is_refused_in_one_printable_line(profile, ask, reason):
    refusal = breach(ask.csr(), profile)

    assert refusal.reason == reason
    assert str(refusal).isprintable()


def test_no_other_extension_is_copied():
    extras = [
        x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]),
        x509.SubjectKeyIdentifier(b"chosen"),
        x509.OCSPNoCheck(),
        x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\x05\x00"),
    ]
    key = certs.new_key()

    assert list(sign(Ask(key=key, extensions=extras).csr()).extensions) == list(
        sign(Ask(key=key).csr()).extensions
    )


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_a_node_name_may_be_longer_than_a_common_name_should_be():
    """Kubelets send these, and Go accepts them."""
    user = "system:node:" + ".".join(["a" * 60] * 4)
    subject = x509.Name(
        [
            x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "system:nodes"),
            x509.NameAttribute(x509.NameOID.COMMON_NAME, user, _validate=False),
        ]
    )

    assert sign(Ask(subject).csr()).subject == subject


def test_a_request_that_was_altered_after_signing_is_refused():
    altered = der_of(Ask().pem()).replace(b"system:node:a", b"system:node:b")

    assert breach(Ask().csr(pem_of(altered))).reason == "bad_signature"


@pytest.mark.parametrize(
    "pem", [b"junk", pem_of(b"\x30\x00"), CA.pem, Ask().pem() + Ask().pem()], ids=range(4)
)
def test_what_is_not_one_request_is_malformed(pem):
    assert breach(Ask().csr(pem)).reason == "malformed"


_SOUND = der_of(Ask(extensions=[x509.BasicConstraints(False, None)], key=certs.new_key("ed25519")).pem())


@settings(max_examples=300)
@given(st.integers(0, len(_SOUND) - 1), st.integers(1, 255))
def test_any_damaged_byte_is_a_breach_and_never_a_crash(position, flip):
    damaged = bytearray(_SOUND)
    damaged[position] ^= flip

    assert breach(Ask().csr(pem_of(damaged))).reason in ("malformed", "bad_signature", "bad_key")


@pytest.mark.parametrize(
    ("asked", "longest", "granted"),
    [
        (None, timedelta(days=1), timedelta(days=1)),
        (600, timedelta(days=1), timedelta(minutes=10)),
        (600, timedelta(seconds=3), timedelta(seconds=3)),
        (2**31 - 1, timedelta(days=365), timedelta(days=30)),
    ],
    ids=["the longest", "as asked", "capped by the setting", "capped by the CA"],
)
def test_lifetime(asked, longest, granted):
    assert sign(Ask(seconds=asked).csr(), longest=longest).not_valid_after_utc == NOW + granted


@pytest.mark.parametrize(
    ("entry", "name", "is_user", "is_dns_name"),
    [
        ("a-*", "a-1", True, True),
        ("a-*", "A-1", False, True),
        ("a-*", "a-", False, False),
        ("a-*", "a-1.example.com", False, False),
        ("a-*", "a-1:admin", False, False),
        ("a-*", "a-*", True, False),
        ("ab*ba", "aba", False, False),
        ("*@example.com", "me@example.com", True, False),
        ("*.example.com", "example.com", False, False),
        ("*.example.com", "a.example.com.evil", False, False),
        ("*.example.com", "a.exampleXcom", False, False),
        ("k.example.com", "\N{KELVIN SIGN}.example.com", False, False),
        ("10.0.0.1", "10.0.0.1", False, False),
    ],
)
def test_allowed_names(entry, name, is_user, is_dns_name):
    allowed = AllowedNames((parse_name(entry),))

    assert (allowed.has_user(name), allowed.has_dns_name(name)) == (is_user, is_dns_name)

"""Whatever tools and editors make of a pair gives the same canonical pair."""

import json
import re
import textwrap

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs7
from hypothesis import given
from hypothesis import strategies as st

from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.certs import served, trusting
from tests.harness.webhook import TlsServer
from tests.pki.pairs import CLEAN, LEAF, MIDDLE, NOW, ROOT, STRANGER


def rewrapped(width):
    def wrap(body):
        return "\n".join(textwrap.wrap(body[0].decode().replace("\n", ""), width)).encode() + b"\n"

    return lambda pem: re.sub(rb"(?<=-----\n)[A-Za-z0-9+/=\n]+(?=-----END)", wrap, pem)


SPELLINGS = {
    "CRLF": lambda pem: pem.replace(b"\n", b"\r\n"),
    "CR": lambda pem: pem.replace(b"\n", b"\r"),
    "no last newline": bytes.rstrip,
    "blocks run together": lambda pem: pem.replace(b"-----\n-----", b"----------"),
    "BOM before each block": lambda pem: pem.replace(b"-----BEGIN", b"\xef\xbb\xbf-----BEGIN"),
    "UTF-16 LE": lambda pem: pem.decode().replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE, no BOM": lambda pem: pem.decode().encode("utf-16-be"),
    "two UTF-16 files joined": lambda pem: pem.decode().encode("utf-16") * 2,
    "no-break spaces in Windows-1252": lambda pem: pem.replace(b"\n", b"\n\xa0"),
    "a C string": lambda pem: pem + b"\0",
    "indented": lambda pem: textwrap.indent(pem.decode(), " \t ").encode(),
    "no-break spaces": lambda pem: textwrap.indent(pem.decode(), "\u00a0\u00a0").encode(),
    "blank lines, trailing spaces": lambda pem: pem.replace(b"\n", b"  \n\n"),
    "folded by YAML": lambda pem: pem.replace(b"\n", b" "),
    "a JSON string": lambda pem: json.dumps(pem.decode()).encode(),
    "JSON, escaped hard": lambda pem: (
        json.dumps(pem.decode()).replace("/", r"\/").replace("=", r"\u003d").encode()
    ),
    "a JSON string in a JSON string": lambda pem: json.dumps(json.dumps(pem.decode())).encode(),
    "76 columns": rewrapped(76),
    "one long line": rewrapped(9999),
    "no padding": lambda pem: pem.replace(b"=", b""),
    "text around": lambda pem: (
        b"0 s:CN = caf\xe9\n" + pem.replace(b"-----\n-----", b"-----\n---\n-----") + b"\x1a"
    ),
    "a commented-out block": lambda pem: textwrap.indent(STRANGER.pem.decode(), "# ").encode() + pem,
    "other blocks": lambda pem: (
        b"-----BEGIN DH PARAMETERS-----\nMAYCARcCAQI=\n-----END DH PARAMETERS-----\n" + pem
    ),
    "twice over": lambda pem: pem * 2,
    "padded to 1 MiB": lambda pem: pem.ljust(2**20),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_canonical_pair(spell):
    assert read_pair({name: spell(value) for name, value in CLEAN.items()}).parts() == CLEAN


CHAIN = [each.certificate for each in (ROOT, LEAF, MIDDLE)]
ARRANGEMENTS = {
    "leaf last": {"tls.crt": MIDDLE.pem + ROOT.pem + LEAF.pem},
    "a stranger with an issuer's name": {"tls.crt": STRANGER.pem + CLEAN["tls.crt"]},
    "an earlier leaf with the same key": {
        "tls.crt": MIDDLE.issue(key=LEAF.key, end=NOW).pem + CLEAN["tls.crt"]
    },
    "all in tls.crt": {"tls.crt": LEAF.key_pem + CLEAN["tls.crt"], "tls.key": b""},
    "all in tls.key": {"tls.crt": b"", "tls.key": CLEAN["tls.crt"] + LEAF.key_pem},
    "all in every value": dict.fromkeys(["tls.crt", "tls.key"], LEAF.key_pem + CLEAN["tls.crt"]),
    "a key in ca.crt": {"ca.crt": ROOT.key_pem + ROOT.pem},
    "a key under another form's label": {"tls.key": LEAF.key_pem.replace(b"PRIVATE", b"RSA PRIVATE")},
    "another key first": {"tls.key": STRANGER.key_pem + LEAF.key_pem},
    "DER": {
        "tls.crt": LEAF.der + ROOT.der + MIDDLE.der,
        "tls.key": LEAF.key_as(Encoding.DER, PrivateFormat.PKCS8),
        "ca.crt": ROOT.der + b"\n",
    },
    "PKCS#7": {"tls.crt": pkcs7.serialize_certificates(CHAIN, Encoding.PEM)},
    "PKCS#7 as DER": {"tls.crt": pkcs7.serialize_certificates(CHAIN, Encoding.DER)},
}


@pytest.mark.parametrize("changes", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_every_arrangement_gives_the_canonical_pair(changes):
    assert read_pair(CLEAN | changes).parts() == CLEAN


@pytest.mark.parametrize("encoding", [Encoding.PEM, Encoding.DER])
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *[(kind, PrivateFormat.PKCS8) for kind in ("rsa", "ec", "ed25519")],
        *[(kind, PrivateFormat.TraditionalOpenSSL) for kind in ("rsa", "ec")],
    ],
)
def test_every_kind_and_form_of_key_is_served(kind, form, encoding):
    leaf = MIDDLE.issue(key=kind)
    pair = read_pair({"tls.crt": MIDDLE.pem + leaf.pem, "tls.key": leaf.key_as(encoding, form)})

    assert pair.parts()["tls.key"] == leaf.key_pem
    with TlsServer(server_context(pair)) as server:
        assert served(server.port, trusting(ROOT)) == leaf.der


def test_what_openssl_writes(openssl):
    openssl("pkcs12 -export -in tls.crt -inkey tls.key -certfile issuers.crt -passout pass:x -out all.p12")
    export = openssl("pkcs12 -in all.p12 -nodes -passin pass:x")
    assert read_pair({"tls.crt": export, "tls.key": export, "ca.crt": ROOT.pem}).parts() == CLEAN

    annotated = openssl("x509 -in tls.crt -text -trustout -addtrust serverAuth")
    with_parameters = openssl("ecparam -name prime256v1") + openssl("ec -in tls.key -text")
    assert read_pair({"tls.crt": annotated, "tls.key": with_parameters}).parts() == LEAF.files


def test_a_ca_to_sign_with_may_lie_beside_what_it_signed():
    assert read_pair(CLEAN | {"tls.key": MIDDLE.key_pem}, as_ca=True).leaf == MIDDLE.parsed


@pytest.mark.parametrize(
    ("name", "host", "expected"),
    [
        ("Web.Example.com", "web.EXAMPLE.com.", True),
        ("*.example.com", "web.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "a.web.example.com", False),
        ("w*.example.com", "web.example.com", False),
        ("::1", "[0::1]", True),
        ("example.com", "leaf", False),
    ],
)
def test_names_match_as_in_go(name, host, expected):
    assert ROOT.issue(name).parsed.covers(host) is expected


NOISE = st.text(st.characters(codec="utf-8", exclude_characters="-#"), max_size=30).map(str.encode)


@given(
    blocks=st.permutations([LEAF.pem, MIDDLE.pem, ROOT.pem, MIDDLE.pem, STRANGER.pem, LEAF.key_pem]),
    noise=st.lists(NOISE, min_size=6, max_size=6),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r", b" ", b"\\n", b"\n    "]),
)
@pytest.mark.slow
def test_any_order_with_any_text_between_gives_the_canonical_pair(blocks, noise, newline):
    value = b"".join(text + block for text, block in zip(noise, blocks, strict=True)).replace(b"\n", newline)

    assert read_pair({"tls.crt": value, "tls.key": value, "ca.crt": ROOT.pem}).parts() == CLEAN

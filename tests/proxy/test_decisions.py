"""What depends on the time: the leaf, the CA, a caller's certificate and the token cache."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from reloader.errors import CertificateError
from reloader.proxy.auth.client_certs import PeerCertificate
from reloader.proxy.auth.identity import Identity
from reloader.proxy.auth.tokens import BriefCache
from reloader.proxy.control import certificate, load_balancer
from reloader.proxy.control.config import Config, Mode
from reloader.proxy.control.decide import Facts, decide
from reloader.proxy.refusals import Refusal
from tests.harness import certs
from tests.harness.certs import HOUR
from tests.proxy.rig import client_cert

NOW = datetime.now(UTC).replace(microsecond=0)


def own_ca():
    return certificate.read_ca(certificate.new_ca_secret("proxy", "ca", NOW), NOW)


@pytest.mark.parametrize(
    ("later", "hosts", "is_kept"),
    [
        (15 * HOUR, ["192.0.2.1", "a.example"], True),
        (16 * HOUR, ["a.example", "192.0.2.1"], False),
        (-HOUR, ["a.example", "192.0.2.1"], False),
        (HOUR, ["a.example"], False),
    ],
    ids=["still right", "due", "the clock went back", "a name is gone"],
)
def test_when_the_leaf_is_replaced(later, hosts, is_kept):
    ca = own_ca()
    first = certificate.own_leaf(None, ca, ["a.example", "192.0.2.1"], NOW)

    second = certificate.own_leaf(first, ca, hosts, NOW + later)

    assert (second is first) is is_kept
    assert set(second.info.names) == {"impersonation-proxy", *hosts}
    assert (first.info.not_after, certificate.renewal(first, ca)) == (NOW + 24 * HOUR, NOW + 16 * HOUR)


ON = Config(Mode.ENABLED)
CA_SECRET = certificate.new_ca_secret("proxy", "ca", NOW)
JUNK = {"metadata": {"namespace": "proxy", "name": "ca"}}
#: The facts; then whether it runs, serves a pair and makes a CA, the Service's change, and the faults.
DECISIONS = {
    "no valid config yet": ({"config": None}, (None, False, False, None, [])),
    "auto, nodes not listed": ({"config": Config()}, (None, False, False, None, [])),
    "auto, with a control plane": (
        {"config": Config(), "control_plane_visible": True},
        (False, False, False, None, []),
    ),
    "all is there": ({}, (True, True, False, "created", [])),
    "not listening yet": ({"port": None}, (True, True, False, None, [])),
    "the Service is not seen": ({"services": {}}, (True, True, False, None, [])),
    "the Service is another's": ({"services": {"lb": JUNK}}, (True, True, False, None, ["conflict"])),
    "the CA is not seen": ({"secrets": {}}, (True, False, False, "created", [])),
    "there is no CA": ({"secrets": {"ca": None}}, (True, False, True, "created", [])),
    "the CA turned bad": (
        {"secrets": {"ca": JUNK}, "ca": own_ca()},
        (True, True, False, "created", ["missing"]),
    ),
    "the user's Secret is missing": (
        {"config": Config(Mode.ENABLED, "a.example", "tls"), "secrets": {"tls": None}},
        (True, False, False, None, ["missing"]),
    ),
}


@pytest.mark.parametrize(("facts", "expected"), DECISIONS.values(), ids=DECISIONS)
def test_each_part_is_decided_whatever_became_of_the_others(facts, expected):
    settings = {"namespace": "proxy", "ca_secret": "ca", "service": "lb", "pod_selector": {"app": "proxy"}}
    usual = {"config": ON, "secrets": {"ca": CA_SECRET}, "services": {"lb": None}, "port": 8444}

    decision = decide(Facts(**settings | usual | facts), NOW)

    assert expected == (
        decision.should_run,
        bool(decision.pair),
        bool(decision.new_ca_secret),
        decision.service and decision.service.change,
        [fault.reason for fault in decision.faults],
    )


def test_a_leaf_that_ends_with_its_ca_is_not_renewed_over_and_over():
    ca = own_ca()
    last = certificate.own_leaf(None, ca, [], ca.info.not_after - HOUR)

    assert certificate.renewal(last, ca) == ca.info.not_after


def test_an_expired_ca_is_reported_with_the_remedy():
    with pytest.raises(CertificateError, match=r"Secret proxy/ca: .*expired.*delete the Secret"):
        certificate.read_ca(certificate.new_ca_secret("proxy", "ca", NOW), NOW + timedelta(days=4000))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"extensions": [(x509.KeyUsage(True, *[False] * 8), True)]}, "keyCertSign"),
        ({"extensions": [(x509.ExtendedKeyUsage([certs.CLIENT]), False)]}, "extended key usage"),
        ({"start": NOW + HOUR}, "not valid until"),
    ],
)
def test_a_ca_whose_leaves_no_caller_would_accept_is_refused(options, words):
    ca = certs.new_ca(**options)
    data = {"ca.crt": certs.b64(ca.pem), "ca.key": certs.b64(ca.key_pem)}

    with pytest.raises(CertificateError, match=f"Secret proxy/ca: .*{words}.*delete the Secret"):
        certificate.read_ca({"metadata": {"namespace": "proxy", "name": "ca"}, "data": data}, NOW)


@pytest.mark.parametrize("first_to_end", ["leaf", "intermediate", "root"])
def test_a_connection_does_not_outlive_any_certificate_of_its_chain(first_to_end):
    ends = {first_to_end: NOW + HOUR}
    root = certs.new_ca(end=ends.get("root"))
    intermediate = certs.new_ca("intermediate", issuer=root, end=ends.get("intermediate"))
    leaf = client_cert(intermediate, "ada", "a", "b", end=ends.get("leaf"))
    peer, roots = PeerCertificate([leaf.der, intermediate.der]), (root.parsed,)

    assert peer.identify(roots, NOW) == Identity("ada", ("a", "b"))
    with pytest.raises(Refusal, match="expired"):
        peer.identify(roots, NOW + HOUR + timedelta(seconds=1))


def test_a_long_chain_is_refused_unread(ca):
    with pytest.raises(Refusal, match="5 at most"):
        PeerCertificate([client_cert(ca, "ada").der, *[ca.der] * 5]).identify((ca.parsed,), NOW)


@pytest.mark.parametrize("subject", ["O=importers", "CN=ada,CN=admin"])
def test_a_subject_names_exactly_one_user(subject):
    with pytest.raises(Refusal, match="one common name"):
        Identity.of_subject(x509.Name.from_rfc4514_string(subject))


@pytest.mark.parametrize(
    "user",
    [
        {},
        {"username": " "},
        {"username": "ada", "groups": [""]},
        {"username": "ada", "uid": "1\n"},
        {"username": "ada", "extra": {"scope": ["a\r\nb"]}},
    ],
)
def test_a_review_with_a_name_that_a_header_would_change_is_refused(user):
    with pytest.raises(Refusal, match="plain names"):
        Identity.of_review(user)


def test_an_extra_keeps_its_key_through_a_header_name():
    identity = Identity.of_review({"username": "ada", "extra": {"a.io/Scope%": ["x"]}})

    assert identity.headers[1:] == (("Impersonate-Extra-a.io%2F%53cope%25", "x"),)


def test_the_cache_is_brief_and_bounded():
    cache = BriefCache(seconds=10, size=2)
    for key in (b"a", b"b", b"c"):
        cache.put(key, key, now=0)

    assert [cache.get(key, now=9) for key in (b"a", b"b", b"c")] == [None, b"b", b"c"]
    assert cache.get(b"c", now=10) is None


@pytest.mark.parametrize(("found", "change", "seconds"), [(None, "repaired", "4000"), ("600", "none", "600")])
def test_the_idle_timeout_is_set_only_where_it_is_missing(found, change, seconds):
    (name,) = load_balancer.ANNOTATIONS
    wanted = load_balancer.wanted_service("proxy", "lb", {"app": "proxy"}, 8444)
    service = wanted | {"metadata": wanted["metadata"] | {"annotations": found and {name: found}}}

    write = load_balancer.next_write(service, wanted)

    assert (write.change, write.service["metadata"]["annotations"]) == (change, {name: seconds})

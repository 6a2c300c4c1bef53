"""What is built on the verdict. Agreement with Go is tested in tests/trust/test_verdict.py."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloader.errors import CertificateError
from reloader.pki.cabundle import cas_in, skipped_in
from reloader.pki.certificate import Certificate, parse_chain
from reloader.pki.pair import read_pair
from reloader.pki.paths import Validity, find_paths, own_validity, refused_anywhere, same_signer
from tests.harness import chains
from tests.harness import forge as f
from tests.harness.certs import HOUR, new_ca

ROOT = f.root(critical=f.FALSE, end=10 * HOUR)
OLD_ROOT = f.root(subject="old root", end=5 * HOUR)
CROSS = OLD_ROOT.ca(subject="root", key=ROOT.key, start=-HOUR, end=7 * HOUR)
MIDDLE = ROOT.ca(end=12 * HOUR)
LEAF = MIDDLE.leaf()


def pair(leaf, *issuers, ca=()):
    files = {"tls.crt": (leaf, *issuers), "ca.crt": ca}
    return read_pair(leaf.files | {name: b"".join(c.pem for c in listed) for name, listed in files.items()})


def test_every_path_is_found_with_its_own_dates():
    paths = find_paths(pair(LEAF, MIDDLE, CROSS).chain, cas_in(ROOT.pem + OLD_ROOT.pem + ROOT.pem))

    assert [(each.ca, each.not_before, each.not_after) for each in paths.found] == [
        (ROOT.parsed, LEAF.parsed.not_before, ROOT.parsed.not_after),
        (OLD_ROOT.parsed, CROSS.parsed.not_before, OLD_ROOT.parsed.not_after),
    ]
    assert [each.ca for each in paths.valid_at(datetime.now(UTC) + 6 * HOUR)] == [ROOT.parsed]


def test_a_stranger_of_the_same_name_is_no_near_miss():
    paths = find_paths([ROOT.leaf().parsed], [f.root(path_length=0).parsed, f.forge("root").parsed])

    assert (paths.found, paths.obstacle) == ((), None)


def test_issuers_that_all_sign_each_other_cost_a_bounded_search(monkeypatch):
    issuers = [f.root(f.alternative_names(f.dns(f"{n}.test")), key=ROOT.key) for n in range(9)]
    checks, check = [], Certificate.is_issued_by
    monkeypatch.setattr(Certificate, "is_issued_by", lambda *link: checks.append(link) or check(*link))

    assert find_paths([each.parsed for each in (ROOT.leaf(), *issuers)], [OLD_ROOT.parsed]).found == ()
    assert len(checks) == 100


@pytest.mark.parametrize(
    ("ca_bundle", "words"),
    [
        (ROOT.pem + f.root(serial=-1).pem, "the CA 'root' has a negative serial number"),
        (ROOT.pem + OLD_ROOT.pem.rstrip() + MIDDLE.pem, "alone on a line"),
        (ROOT.der, "alone on a line"),
    ],
    ids=["unparsable", "joined", "DER"],
)
def test_what_go_skips_in_a_ca_bundle_is_named(ca_bundle, words):
    assert words in skipped_in(ca_bundle)
    assert skipped_in(b"text\n" + ROOT.pem * 2) is skipped_in(b"") is None


@pytest.mark.parametrize(
    ("issuers", "ca", "ends_with"),
    [
        ([], [], LEAF),
        ([MIDDLE], [], MIDDLE),
        ([MIDDLE], [ROOT], ROOT),
        ([MIDDLE], [OLD_ROOT], MIDDLE),
        ([MIDDLE, CROSS], [], CROSS),
        ([MIDDLE, CROSS], [OLD_ROOT], OLD_ROOT),
        ([MIDDLE, CROSS, OLD_ROOT], [OLD_ROOT, ROOT], ROOT),
        ([MIDDLE], [long_gone := f.root(key=ROOT.key, start=-99 * HOUR, end=-98 * HOUR)], long_gone),
    ],
)
def test_a_pairs_own_chain_ends_with_its_longest_lived_path(issuers, ca, ends_with):
    read, last = pair(LEAF, *issuers, ca=ca), ends_with.parsed

    assert own_validity(read.chain, read.ca) == Validity(last.not_after, last.not_before)


def test_a_leaf_that_ends_with_its_ca_is_dated_by_the_ca():
    end = datetime.now(UTC) + HOUR
    ca = new_ca(start=end - 100 * HOUR, end=end)

    validity = find_paths([ca.issue(end=end).parsed], [ca.parsed]).longest_lived

    assert validity.not_before == ca.certificate.not_valid_before_utc


def test_the_same_signer_is_a_matter_of_the_key():
    namesake, one_id = f.root(), f.authority_key_id(b"one")
    first, second = pair(ROOT.leaf()), pair(ROOT.leaf())

    assert not same_signer(first, second, [])
    assert same_signer(first, first, [])
    assert same_signer(first, second, [namesake.parsed, ROOT.parsed])
    assert same_signer(first, pair(ROOT.leaf(), ca=[ROOT]), [])
    assert same_signer(pair(ROOT.leaf(), CROSS), second, [])
    assert not same_signer(first, pair(namesake.leaf()), [namesake.parsed, ROOT.parsed])

    identified = pair(ROOT.leaf(one_id))
    assert same_signer(identified, pair(ROOT.leaf(one_id)), [])
    assert not same_signer(identified, pair(ROOT.leaf(f.authority_key_id(b"other"))), [])
    assert not same_signer(identified, pair(OLD_ROOT.leaf(one_id)), [])
    assert not same_signer(identified, pair(namesake.leaf(one_id)), [ROOT.parsed])


CONSTRAINED = chains.constrained(
    f.dns("a.test"), f.uri("a://a.test"), f.email("a@a.test"), exclude=[f.dns("b"), f.ip("::", "ff00::")]
)


@settings(max_examples=300)
@given(in_ca=st.booleans(), at=st.integers(0, 400), byte=st.binary(min_size=1, max_size=1))
def test_damage_gives_a_verdict_and_a_damaged_leaf_is_never_trusted(in_ca, at, byte):
    ders = [CONSTRAINED.chain[0].der, cas_in(CONSTRAINED.ca_bundle)[0].der]
    at %= len(ders[in_ca])
    ders[in_ca] = ders[in_ca][:at] + byte + ders[in_ca][at + 1 :]

    try:
        sent = parse_chain(ders[:1])
    except CertificateError as error:
        assert error.remedy and not in_ca
        return
    paths = find_paths(sent, cas_in(f.block(ders[1])))

    assert (fault := refused_anywhere(sent)) is None or fault.remedy
    assert not paths.found or ders[0] == CONSTRAINED.chain[0].der

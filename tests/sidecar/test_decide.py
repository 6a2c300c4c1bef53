"""Which pair belongs in the directory, by table, on a fixed clock."""

from datetime import UTC, datetime, timedelta

import pytest

from reloader.errors import CertificateError, Reason
from reloader.pki.pair import read_pair
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.decision import Facts, decide, refusals
from reloader.sidecar.trust import LONG_AGO, Bundle, Trust
from tests.harness.certs import HOUR, new_ca

NOW = datetime.now(UTC).replace(microsecond=0)
OLD_CA, NEW_CA = new_ca("old"), new_ca("new")


def pair(ca, host="webhook", **options):
    return read_pair(ca.issue(host, **options).files)


OLDER, CURRENT, RENEWED, NEW = pair(OLD_CA), pair(OLD_CA), pair(OLD_CA), pair(NEW_CA)
EXPIRED, EARLY = pair(OLD_CA, end=NOW - HOUR), pair(OLD_CA, start=NOW + HOUR)
EXPIRING, MISNAMED = pair(OLD_CA, end=NOW + timedelta(seconds=1)), pair(OLD_CA, "other")
BROKEN = CertificateError(Reason.EMPTY, "tls.crt is empty")


def bundle(*settled, settling=(), host="webhook"):
    cas = {ca.certificate: LONG_AGO for ca in settled} | {ca.certificate: NOW + HOUR for ca in settling}
    return Bundle("kind/name", host, cas)


OFF, BLIND = Trust(), Trust(unreadable=["forbidden"])
ONLY_OLD, ONLY_NEW, BOTH = Trust([bundle(OLD_CA)]), Trust([bundle(NEW_CA)]), Trust([bundle(OLD_CA, NEW_CA)])
SETTLING = Trust([bundle(OLD_CA, settling=[NEW_CA])])
ONE_LAGS = Trust([*BOTH.bundles, *ONLY_OLD.bundles])
WITH_A_STRANGER = Trust([*BOTH.bundles, bundle(host="other")])

# Name: the Secrets from oldest to newest, the pair on disk, the bundles; then what is chosen, and why.
TABLE = {
    "no match": ([], CURRENT, OFF, None, "no_match"),
    "the newest wins": ([OLDER, NEW], CURRENT, OFF, NEW, "up_to_date"),
    "a broken newest changes nothing": ([OLDER, BROKEN], CURRENT, OFF, None, "empty"),
    "an empty directory falls back": ([OLDER, BROKEN], None, OFF, OLDER, "empty"),
    "an expired directory falls back": ([OLDER, BROKEN], EXPIRED, OFF, OLDER, "empty"),
    "nothing to fall back on": ([EXPIRED], None, OFF, None, "expired"),
    "not yet valid": ([EARLY], CURRENT, OFF, None, "not_yet_valid"),
    "a trusted renewal": ([RENEWED], CURRENT, ONLY_OLD, RENEWED, "up_to_date"),
    "untrusted is held": ([NEW], CURRENT, ONLY_OLD, None, "untrusted"),
    "wrong names are held": ([MISNAMED], CURRENT, ONLY_OLD, None, "wrong_names"),
    "a new CA settles first": ([NEW], CURRENT, SETTLING, None, "settling"),
    "a settled CA releases": ([NEW], CURRENT, BOTH, NEW, "up_to_date"),
    "every entry must trust it": ([NEW], CURRENT, ONE_LAGS, None, "untrusted"),
    "another server's entry is not ours": ([NEW], CURRENT, WITH_A_STRANGER, NEW, "up_to_date"),
    "an empty directory does not wait": ([NEW], None, ONLY_OLD, NEW, "untrusted"),
    "an empty directory prefers trusted": ([OLDER, NEW], None, ONLY_OLD, OLDER, "untrusted"),
    "an empty directory prefers settled": ([OLDER, NEW], None, SETTLING, OLDER, "settling"),
    "a served leaf is not undone while it settles": ([OLDER, NEW], NEW, SETTLING, NEW, "up_to_date"),
    "an expired leaf is not protected": ([NEW], EXPIRED, ONLY_OLD, NEW, "untrusted"),
    "a leaf is let go before it expires": ([EXPIRING, NEW], EXPIRING, SETTLING, NEW, "up_to_date"),
    "an untrusted leaf is not protected": ([RENEWED], CURRENT, ONLY_NEW, RENEWED, "untrusted"),
    "an empty caBundle holds nothing": ([NEW], CURRENT, Trust([bundle()]), NEW, "untrusted"),
    "an unreadable bundle holds": ([NEW], CURRENT, BLIND, None, "bundle_unreadable"),
    "but not an empty directory": ([OLDER, NEW], None, BLIND, NEW, "up_to_date"),
}


def secrets(*contents):
    return [Candidate(f"ns/{index}", NOW + index * HOUR, content) for index, content in enumerate(contents)]


@pytest.mark.parametrize(("contents", "current", "trust", "chosen", "reason"), TABLE.values(), ids=TABLE)
def test_decision(contents, current, trust, chosen, reason):
    decision = decide(Facts(secrets(*contents), current, trust=trust), NOW)

    assert (decision.chosen and decision.chosen.content, decision.reason) == (chosen, reason)
    if decision.held:
        assert decision.look_again > NOW


@pytest.mark.parametrize(("minutes", "released"), [(9, False), (10, True)])
def test_a_hold_for_an_unreadable_bundle_ends_after_10_minutes(minutes, released):
    facts = Facts(secrets(NEW), CURRENT, trust=BLIND, blind_since=NOW - timedelta(minutes=minutes))

    assert (decide(facts, NOW).chosen is not None) == released


def test_a_tie_goes_to_the_later_not_before_and_then_to_the_name():
    fresher = pair(OLD_CA, start=NOW - HOUR)
    tied = [
        Candidate(name, NOW, content) for name, content in {"z": OLDER, "a": fresher, "b": fresher}.items()
    ]

    assert decide(Facts(tied), NOW).chosen.secret == "b"


def test_a_broken_secret_from_the_same_second_blocks_nothing_and_is_still_reported():
    facts = Facts([Candidate("a", NOW, NEW), broken := Candidate("z", NOW, BROKEN)], CURRENT)

    assert (decide(facts, NOW).chosen.content, refusals(facts, NOW)) == (NEW, {broken: BROKEN})


def test_it_looks_again_when_an_early_leaf_becomes_valid():
    assert decide(Facts(secrets(EARLY), CURRENT), NOW).look_again == NOW + HOUR

"""Which pair belongs in the directory, by table, on a fixed clock."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from reloader.errors import Fault, Reason
from reloader.pki import certificate
from reloader.pki.pair import read_pair
from reloader.sidecar.decide import decide
from reloader.sidecar.facts import Auto, Candidate, Facts
from reloader.trust.bundle import LONG_AGO, Bundle
from tests.harness.certs import HOUR, make, new_ca

NOW = datetime.now(UTC).replace(microsecond=0)
SECOND = timedelta(seconds=1)
OLD_CA, NEW_CA, NAMESAKE, THIRD_CA = new_ca("old"), new_ca("new"), new_ca("old"), new_ca("third")
DYING_CA = new_ca("dying", end=NOW + 30 * SECOND)


def pair(ca, *hosts, **options):
    return read_pair(ca.issue(*hosts or ["webhook"], **options).files | {"ca.crt": ca.pem})


OLDER, CURRENT, RENEWED = pair(OLD_CA), pair(OLD_CA), pair(OLD_CA)
NEW, NEWER, FORGED, DOOMED = pair(NEW_CA), pair(NEW_CA), pair(NAMESAKE), pair(DYING_CA)
EXPIRED, EARLY, FRESH = (
    pair(OLD_CA, end=NOW - HOUR),
    pair(OLD_CA, start=NOW + HOUR),
    pair(OLD_CA, start=NOW - SECOND),
)
ENDING, EXPIRING = pair(OLD_CA, end=NOW + 50 * SECOND), pair(OLD_CA, end=NOW + SECOND)
BRIEF = pair(OLD_CA, start=NOW - 50 * SECOND, end=NOW + 50 * SECOND)
MISNAMED, WIDE = pair(OLD_CA, "other"), pair(OLD_CA, "webhook", "alias")
NAMELESS = read_pair(make("webhook", issuer=OLD_CA).files)
BROKEN = Fault(Reason.EMPTY, "tls.crt is empty")


def bundle(*settled, settling=(), host="webhook"):
    cas = {ca.parsed: LONG_AGO for ca in settled} | {ca.parsed: NOW + HOUR for ca in settling}
    return Bundle("kind/name", host, cas)


def gate(*bundles, **more):
    return {"bundles": bundles, **more}


OFF, SILENT, BLANK = {}, gate(unanswered=["kind/name"]), gate(bundle())
ONLY_OLD, ONLY_NEW, BOTH = gate(bundle(OLD_CA)), gate(bundle(NEW_CA)), gate(bundle(OLD_CA, NEW_CA))
NEITHER = gate(bundle(THIRD_CA))
SETTLING, ALL_NEW = gate(bundle(OLD_CA, settling=[NEW_CA])), gate(bundle(settling=[OLD_CA, NEW_CA]))
ONE_LAGS = gate(bundle(OLD_CA, NEW_CA), bundle(OLD_CA))
ONE_IS_STALE = gate(bundle(NEW_CA), bundle(THIRD_CA))
SPLIT = gate(bundle(NEW_CA), bundle(OLD_CA))
WITH_A_STRANGER = gate(bundle(OLD_CA, NEW_CA), bundle(THIRD_CA, host="other"))
BEHIND = {"skew": 2 * SECOND}

# Name: the Secrets from oldest to newest, the pair on disk, the other facts; then what is chosen, and why.
TABLE = {
    # With no gate.
    "not listed yet": (None, CURRENT, OFF, CURRENT, "waiting"),
    "no match": ([], CURRENT, OFF, CURRENT, "no_match"),
    "the newest wins": ([OLDER, NEW], CURRENT, OFF, NEW, "up_to_date"),
    "deleting the newest rolls back": ([OLDER], CURRENT, OFF, OLDER, "up_to_date"),
    "a broken newest changes nothing": ([OLDER, BROKEN], CURRENT, OFF, CURRENT, "empty"),
    "nor does it hide a renewal": ([CURRENT, RENEWED, BROKEN], CURRENT, OFF, RENEWED, "empty"),
    "an empty directory falls back": ([OLDER, BROKEN], None, OFF, OLDER, "empty"),
    "an expired directory falls back": ([OLDER, BROKEN], EXPIRED, OFF, OLDER, "empty"),
    "nothing to fall back on": ([EXPIRED], None, OFF, None, "expired"),
    "no SAN does not replace a SAN": ([NAMELESS], CURRENT, OFF, CURRENT, "wrong_names"),
    "but is better than nothing": ([NAMELESS], None, OFF, NAMELESS, "wrong_names"),
    # With the gate on.
    "a trusted renewal": ([RENEWED], CURRENT, ONLY_OLD, RENEWED, "up_to_date"),
    "untrusted is held": ([NEW], CURRENT, ONLY_OLD, CURRENT, "untrusted"),
    "wrong names are held": ([MISNAMED], CURRENT, ONLY_OLD, CURRENT, "wrong_names"),
    "a new CA settles first": ([NEW], CURRENT, SETTLING, CURRENT, "settling"),
    "a settled CA releases": ([NEW], CURRENT, BOTH, NEW, "up_to_date"),
    "a replaced CA releases": ([NEW], CURRENT, gate(bundle(settling=[NEW_CA])), NEW, "up_to_date"),
    "every entry must trust it": ([NEW], CURRENT, ONE_LAGS, CURRENT, "untrusted"),
    "another server's entry is not ours": ([NEW], CURRENT, WITH_A_STRANGER, NEW, "up_to_date"),
    "a rollback returns to an older Secret": ([OLDER, NEW], NEW, ONLY_OLD, OLDER, "untrusted"),
    "an empty directory does not wait": ([NEW], None, ONLY_OLD, NEW, "untrusted"),
    "an empty directory prefers trusted": ([OLDER, NEW], None, ONLY_OLD, OLDER, "untrusted"),
    "an empty directory prefers settled": ([OLDER, NEW], None, SETTLING, OLDER, "settling"),
    "and a leaf that some entry calls": ([OLDER, MISNAMED], None, ONLY_OLD, OLDER, "wrong_names"),
    "no entry of ours is a warning": ([MISNAMED], None, ONLY_OLD, MISNAMED, "wrong_names"),
    "a blank caBundle judges nothing": ([NEW], CURRENT, BLANK, NEW, "up_to_date"),
    "nor does it stop another from judging": (
        [NEW],
        CURRENT,
        gate(bundle(), bundle(OLD_CA)),
        CURRENT,
        "untrusted",
    ),
    # Ties.
    "of two settling, the disk's stays": ([CURRENT, NEW], CURRENT, ALL_NEW, CURRENT, "settling"),
    "even if it is the newer": ([OLDER, NEW], NEW, ALL_NEW, NEW, "up_to_date"),
    "but its renewal goes out": ([CURRENT, RENEWED, NEW], CURRENT, ALL_NEW, RENEWED, "settling"),
    "with no disk, the oldest's CA": ([OLDER, RENEWED, NEW, NEWER], None, ALL_NEW, RENEWED, "settling"),
    "of two untrusted, the disk's stays": ([NEW], CURRENT, NEITHER, CURRENT, "untrusted"),
    "but not against its renewal": ([RENEWED], CURRENT, NEITHER, RENEWED, "untrusted"),
    "an issuer's name makes no renewal": ([FORGED], CURRENT, NEITHER, CURRENT, "untrusted"),
    "a lost name makes no renewal": ([RENEWED], WIDE, NEITHER, WIDE, "untrusted"),
    "more entries vouch for the new": ([NEW], CURRENT, ONE_IS_STALE, NEW, "untrusted"),
    "as many vouch for each": ([NEW], CURRENT, SPLIT, CURRENT, "untrusted"),
    "no answer yet holds": ([NEW], CURRENT, SILENT, CURRENT, "bundle_unreadable"),
    "but not a renewal": ([RENEWED], CURRENT, SILENT, RENEWED, "up_to_date"),
    "nor an empty directory": ([OLDER, NEW], None, SILENT, NEW, "up_to_date"),
    "nor for a pair that is ending": ([NEW], ENDING, SILENT, NEW, "up_to_date"),
    # Dates.
    "not yet valid": ([EARLY], CURRENT, OFF, CURRENT, "not_yet_valid"),
    "begun on our clock alone": ([FRESH], CURRENT, BEHIND, CURRENT, "not_yet_valid"),
    "is better than a pair that fails": ([FRESH], NEW, ONLY_OLD | BEHIND, FRESH, "up_to_date"),
    "and is not taken back": ([OLDER, FRESH], FRESH, BEHIND, FRESH, "up_to_date"),
    "an ending leaf replaces nothing": ([ENDING], CURRENT, ONLY_OLD, CURRENT, "ending"),
    "a short life has a short last stretch": ([BRIEF], CURRENT, ONLY_OLD, BRIEF, "up_to_date"),
    "an ending leaf gives way to settling": ([NEW], ENDING, SETTLING, NEW, "up_to_date"),
    "as does an ending CA": ([NEW], DOOMED, gate(bundle(DYING_CA, settling=[NEW_CA])), NEW, "up_to_date"),
    "but not to untrusted": ([NEW], ENDING, ONLY_OLD, ENDING, "untrusted"),
    "until its last second": ([NEW], EXPIRING, ONLY_OLD, NEW, "untrusted"),
    "an expired leaf is not protected": ([NEW], EXPIRED, ONLY_OLD, NEW, "untrusted"),
}


def facts(contents, current=None, **more):
    secrets = contents and [Candidate(each, f"ns/{n}", NOW + n * HOUR) for n, each in enumerate(contents)]
    return Facts(secrets, current and Candidate(current), **more)


@pytest.mark.parametrize(("contents", "current", "more", "chosen", "reason"), TABLE.values(), ids=TABLE)
def test_decision(contents, current, more, chosen, reason):
    decision = decide(facts(contents, current, **more), NOW)

    assert (decision.chosen and decision.chosen.content, decision.reason) == (chosen, reason)
    assert decision.held == bool(contents and contents[-1] != chosen and not decision.rejected)


def found(*bundles, url=(), **more):
    """The facts of a gate on auto. `url` are further callers, which call a `url`."""
    callers = [*bundles, *(replace(each, calls_url=True) for each in url)]
    return {"bundles": [replace(each, name=str(n)) for n, each in enumerate(callers)], **more}


WILD, NEW_WILD = pair(OLD_CA, "*.ns.svc"), pair(NEW_CA, "*.ns.svc")
PLAIN, PLAIN_RENEWED = (read_pair(OLD_CA.issue("webhook").files) for _ in range(2))
UNSEARCHED = {"is_searched": False}
GARDENER, CERT_MANAGER = {"wait": timedelta.max}, {"wait": 5 * SECOND}
LATER = {"age": 6 * SECOND}
OURS, STALE = bundle(OLD_CA, NEW_CA), bundle(THIRD_CA)

AUTO_TABLE = {
    # The search.
    "a renewal does not wait": ([RENEWED], CURRENT, UNSEARCHED, RENEWED, "up_to_date"),
    "the issuer's name will do": ([PLAIN_RENEWED], PLAIN, UNSEARCHED, PLAIN_RENEWED, "up_to_date"),
    "unless a key tells": ([FORGED], CURRENT, UNSEARCHED, CURRENT, "waiting"),
    "a lost name waits": ([RENEWED], WIDE, UNSEARCHED, WIDE, "waiting"),
    "another CA waits": ([NEW], CURRENT, found(OURS, **UNSEARCHED), CURRENT, "waiting"),
    "but not while ours is refused": ([NEW], CURRENT, found(bundle(NEW_CA), **UNSEARCHED), NEW, "up_to_date"),
    "a leftover's refusal is no haste": (
        [NEW],
        CURRENT,
        found(OURS, STALE, **UNSEARCHED),
        CURRENT,
        "waiting",
    ),
    "nor while ours is ending": ([NEW], ENDING, UNSEARCHED, NEW, "up_to_date"),
    "a first pair does not wait": ([OLDER, RENEWED], None, UNSEARCHED, RENEWED, "up_to_date"),
    "unless there are several CAs": ([OLDER, NEW], None, UNSEARCHED, None, "waiting"),
    "and then not for long": ([OLDER, NEW], None, UNSEARCHED | LATER, NEW, "up_to_date"),
    # Leftovers, and other servers.
    "a leftover has no say": ([NEW], CURRENT, found(OURS, STALE), NEW, "up_to_date"),
    "nor does it end a hold": ([NEW], CURRENT, found(OURS, bundle(OLD_CA), STALE), CURRENT, "untrusted"),
    "alone, it has": ([NEW], CURRENT, found(STALE), CURRENT, "untrusted"),
    "a split goes to the newest": (
        [NEW],
        CURRENT,
        found(*[bundle(OLD_CA)] * 2, bundle(NEW_CA)),
        NEW,
        "up_to_date",
    ),
    "which still settles first": (
        [OLDER, NEW, pair(THIRD_CA)],
        NEW,
        found(bundle(NEW_CA, settling=[THIRD_CA]), bundle(OLD_CA)),
        NEW,
        "settling",
    ),
    "a url that never trusted us": ([NEW], CURRENT, found(url=[STALE]), NEW, "up_to_date"),
    "a url that trusts us": ([NEW], CURRENT, found(url=[bundle(OLD_CA)]), CURRENT, "untrusted"),
    "another's url frees no leaf": (
        [NEW],
        CURRENT,
        found(bundle(OLD_CA), url=[bundle(NEW_CA)]),
        CURRENT,
        "untrusted",
    ),
    "a url chooses a first pair": ([OLDER, NEW], None, found(url=[bundle(OLD_CA)]), OLDER, "untrusted"),
    "a wildcard that never trusted us": (
        [NEW_WILD],
        WILD,
        found(bundle(THIRD_CA, host="a.ns.svc")),
        NEW_WILD,
        "up_to_date",
    ),
    "a wildcard that trusts us": (
        [NEW_WILD],
        WILD,
        found(bundle(OLD_CA, host="a.ns.svc")),
        WILD,
        "untrusted",
    ),
    "another host's caller frees no leaf": (
        [MISNAMED],
        CURRENT,
        found(bundle(OLD_CA), bundle(OLD_CA, host="other")),
        CURRENT,
        "wrong_names",
    ),
    # No caller is known.
    "Gardener's waits": ([NEW], CURRENT, GARDENER | LATER, CURRENT, "settling"),
    "for the settle time": ([NEW], CURRENT, GARDENER | {"age": 30 * SECOND}, NEW, "up_to_date"),
    "but not its renewal": ([RENEWED], CURRENT, GARDENER, RENEWED, "up_to_date"),
    "nor once a caller trusts it": ([NEW], CURRENT, found(OURS, **GARDENER), NEW, "up_to_date"),
    "cert-manager's waits": ([NEW], CURRENT, found(bundle(), **CERT_MANAGER), CURRENT, "settling"),
    "for 5 s": ([NEW], CURRENT, CERT_MANAGER | LATER, NEW, "up_to_date"),
    "any other goes at once": ([NEW], CURRENT, {}, NEW, "up_to_date"),
}


def auto_facts(contents, current, is_searched=True, age=timedelta(0), wait=timedelta(0), **more):
    given = facts(contents, current, **more)
    secrets = [replace(each, seen_at=NOW - age, longest_blind_wait=wait) for each in given.secrets]
    return replace(given, secrets=secrets, auto=Auto(30 * SECOND, () if is_searched else secrets))


@pytest.mark.parametrize(
    ("contents", "current", "more", "chosen", "reason"), AUTO_TABLE.values(), ids=AUTO_TABLE
)
def test_decision_on_auto(contents, current, more, chosen, reason):
    decision = decide(auto_facts(contents, current, **more), NOW)

    assert (decision.chosen and decision.chosen.content, decision.reason) == (chosen, reason)


def test_a_renewal_is_chosen_after_one_check_of_a_signature(monkeypatch):
    given = auto_facts([RENEWED], CURRENT, is_searched=False)
    published, checked, check = decide(given, NOW).chosen, [], certificate.is_signature_of
    monkeypatch.setattr(certificate, "is_signature_of", lambda *parts: checked.append(parts) or check(*parts))

    given = replace(auto_facts([OLDER], None, is_searched=False), published=published)

    assert (decide(given, NOW).chosen.content, len(checked)) == (OLDER, 1)


def test_a_url_that_has_trusted_us_still_counts_when_it_stops():
    proven = decide(auto_facts([CURRENT], CURRENT, **found(url=[bundle(OLD_CA)])), NOW).proven
    later = auto_facts([CURRENT], CURRENT, **found(url=[STALE]))

    assert decide(later, NOW).reason == "up_to_date"
    assert decide(replace(later, auto=Auto(HOUR, proven=proven)), NOW).reason == "untrusted"


def after(*steps):
    """The last decision, when one Secret takes these pairs in turn, under these facts."""
    decision = decide(Facts([]), NOW)
    for content, more in steps:
        secret = Candidate(content, "ns/only", NOW)
        decision = decide(Facts([secret], decision.chosen, decision.remembered, **more), NOW)
    return decision


def test_a_pair_whose_secret_was_overwritten_comes_back_when_the_ca_bundle_does():
    assert after((CURRENT, ONLY_OLD), (NEW, BLANK), (NEWER, BLANK), (NEWER, ONLY_OLD)).chosen.pair == CURRENT
    assert after((CURRENT, ONLY_OLD), (NEW, BOTH), (NEWER, BOTH), (NEWER, ONLY_OLD)).chosen.pair == CURRENT


def test_a_pair_that_was_renewed_is_forgotten():
    assert [each.pair for each in after((CURRENT, ONLY_OLD), (RENEWED, ONLY_OLD)).remembered] == [RENEWED]


def test_a_tie_goes_to_the_later_not_before_and_then_to_the_name():
    fresher = pair(OLD_CA, start=NOW - HOUR)
    tied = [
        Candidate(content, name, NOW) for name, content in {"z": OLDER, "a": fresher, "b": fresher}.items()
    ]

    assert decide(Facts(tied), NOW).chosen.secret == "b"


def test_a_broken_secret_from_the_same_second_blocks_nothing_and_is_still_reported():
    both = Facts([Candidate(NEW, "a", NOW), broken := Candidate(BROKEN, "z", NOW)], Candidate(CURRENT))

    assert (decide(both, NOW).chosen.content, decide(both, NOW).refusals) == (NEW, {broken: BROKEN})


@pytest.mark.parametrize(
    ("contents", "current", "more", "wait"),
    [
        ([EARLY], CURRENT, OFF, HOUR),
        ([FRESH], CURRENT, BEHIND, SECOND),
        ([NEW], CURRENT, SETTLING, HOUR),
        ([NEW], BRIEF, SETTLING, 40 * SECOND),
        ([NEW], ENDING, ONLY_OLD, 49 * SECOND),
        ([NEW], DOOMED, gate(bundle(DYING_CA)), 30 * SECOND),
    ],
)
def test_it_looks_again_when_the_decision_could_change(contents, current, more, wait):
    look_again = decide(facts(contents, current, **more), NOW).look_again

    assert NOW + wait <= look_again < NOW + wait + SECOND / 100

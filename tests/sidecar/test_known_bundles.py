"""What the gate makes of a series of answers about one object."""

from datetime import UTC, datetime, timedelta

import pytest

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Entry
from reloader.kube.resources import unchanged_since
from reloader.sidecar.known_bundles import KnownBundles
from reloader.trust.chain import Chain
from reloader.trust.health import check_health
from tests.harness.certs import new_ca

START = datetime.now(UTC)
CA, OTHER = new_ca(), new_ca("other")
SERVED = Chain([CA.issue("webhook").parsed])
GONE, DOWN = Fault(Reason.NOT_FOUND, "gone"), Fault(Reason.UNREACHABLE, "down")
BAD_TOKEN = Fault(Reason.UNAUTHORIZED, "401")
#: Only in the second are the Secrets refused too.
FORBIDDEN, NO_RIGHTS = Fault(Reason.FORBIDDEN, "403"), Fault(Reason.FORBIDDEN, "403 for all")


def hook(ca_bundle, name="a", host="webhook"):
    return Entry(name, "", host, ca_bundle)


GOOD, BLANK = [hook(CA.pem)], [hook(b"")]


def at(seconds):
    return START + timedelta(seconds=seconds)


def remember(answers):
    memory = KnownBundles("kind/name")
    for seconds, answer in answers.items():
        if isinstance(answer, list):
            memory = memory.saw(answer, at(seconds), at(seconds + 30))
        else:
            memory = memory.failed(answer, at(seconds), can_read_secrets=answer is not NO_RIGHTS)
    return memory


# Name: the answers by their second; then, an hour later, `reloader_trusted` and why the gate is blind.
TABLE = {
    "healthy": ({0: GOOD}, True, None),
    "no answer yet": ({}, None, None),
    "no entries": ({0: []}, None, None),
    "never there": ({0: GONE}, None, "not_found"),
    "blank from the start": ({0: BLANK}, None, "bundle_empty"),
    "a placeholder": ({0: [hook(b"\n")]}, False, "bundle_empty"),
    "overwritten": ({0: GOOD, 1: [hook(OTHER.pem)]}, False, None),
    "only another server's": ({0: [hook(CA.pem, host="other")]}, None, "wrong_names"),
    "blank for a moment": ({0: GOOD, 1: BLANK, 5.9: BLANK}, True, None),
    "blank for good": ({0: GOOD, 1: BLANK, 6: BLANK, 9: BLANK}, False, "bundle_empty"),
    "gone for a moment": ({0: GOOD, 1: GONE, 5.9: GONE}, True, None),
    "gone for good": ({0: GOOD, 1: GONE, 6: GONE}, None, "not_found"),
    "made again, and left blank": ({0: GOOD, 1: GONE, 3: BLANK, 6: BLANK}, False, "bundle_empty"),
    "two blips": ({0: GOOD, 1: BLANK, 2: GOOD, 7: BLANK}, True, None),
    "an outage": ({0: GOOD, 1: DOWN, 3000: DOWN}, True, "unreachable"),
    "forbidden for good": ({0: GOOD, 1: FORBIDDEN, 6: FORBIDDEN}, None, "forbidden"),
    "a 401": ({0: GOOD, 1: BAD_TOKEN, 3000: BAD_TOKEN}, True, "unauthorized"),
    "all rights lost": ({0: GOOD, 1: FORBIDDEN, 2: NO_RIGHTS, 3000: NO_RIGHTS}, True, "forbidden"),
    "and regained one by one": ({0: GOOD, 1: FORBIDDEN, 2: NO_RIGHTS, 60: FORBIDDEN}, True, None),
    "a blip on each side of an outage": ({0: GOOD, 1: BLANK, 2: DOWN, 600: GONE}, True, None),
    "a new blank entry": ({0: GOOD, 1: [*GOOD, hook(b"", "b")], 9: [*GOOD, hook(b"", "b")]}, True, None),
    "a removed entry": ({0: [*GOOD, hook(OTHER.pem, "b")], 1: GOOD}, True, None),
}


@pytest.mark.parametrize(("answers", "trusted", "blind"), TABLE.values(), ids=TABLE)
def test_trust_and_blindness(answers, trusted, blind):
    memory = remember(answers)

    health = check_health(SERVED, SERVED, list(memory.bundles.values()), at(3600))
    fault = memory.blindness([SERVED], at(3600))
    assert (health.trusted, fault and fault.reason) == (trusted, blind)


@pytest.mark.parametrize(
    ("answers", "has_answered"),
    [
        ({0: FORBIDDEN}, True),
        ({0: NO_RIGHTS, 60: NO_RIGHTS}, False),
        ({0: NO_RIGHTS, 60: FORBIDDEN, 64: FORBIDDEN}, False),
        ({0: DOWN, 60: FORBIDDEN, 65: FORBIDDEN}, True),
        ({0: DOWN, 60: GONE}, True),
    ],
)
def test_a_first_403_that_follows_an_outage_must_be_repeated_to_count(answers, has_answered):
    assert remember(answers).has_answered == has_answered


def test_a_short_outage_is_not_blindness():
    assert remember({0: GOOD, 1: DOWN, 20: DOWN}).blindness([SERVED], at(30)) is None


@pytest.mark.parametrize(
    ("answers", "settles"),
    [
        ({0: GOOD, 10: GOOD}, 30),
        ({0: GOOD, 10: BLANK, 12: GOOD}, 30),
        ({0: GOOD, 10: [hook(CA.pem, "renamed")]}, 30),
        ({0: [*GOOD, hook(b"", "b")], 10: [*GOOD, hook(b"", "b")]}, 30),
        ({0: GOOD, 10: [hook(OTHER.pem)], 12: GOOD}, 42),
        ({0: GOOD, 10: BLANK, 15: BLANK, 20: GOOD}, 50),
    ],
)
def test_a_ca_keeps_its_age_for_as_long_as_it_judges(answers, settles):
    first, *_ = remember(answers).bundles.values()

    assert first.settled_at == {CA.parsed: at(settles)}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"generation": 1}, "2026-01-01T00:00:01Z"),
        ({"generation": 2}, None),
        ({"generation": 2, "managedFields": [{"time": "2026-02-01T00:00:00Z"}, {}]}, None),
        (
            {
                "managedFields": [
                    {"time": "2026-02-01T00:00:00Z"},
                    {"time": "2026-03-01T00:00:00Z", "subresource": "status"},
                ]
            },
            "2026-02-01T00:00:01Z",
        ),
    ],
)
def test_an_object_is_known_to_be_unchanged_only_if_it_says_so(metadata, expected):
    item = {"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"} | metadata}

    assert unchanged_since(item) == (expected and datetime.fromisoformat(expected))

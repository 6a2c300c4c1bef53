"""Enroll's decision."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from reloader.enroll.decide import Decision, Facts, decide, issued_fault, renewal_time
from reloader.enroll.settings import parse_subject
from reloader.errors import Fault, Reason
from reloader.pki.pair import read_pair
from tests.harness.certs import HOUR, make, new_ca, new_key

NOW = datetime.now(UTC)
OURS, RENEWED, ANOTHERS = (read_pair(make(name).files) for name in ("agent", "agent", "another"))
EARLY = read_pair(make("agent", start=NOW + HOUR).files)
FOR_SERVERS = read_pair(new_ca().issue(cn="agent").files)
EXPIRED = read_pair(make("agent", end=NOW - HOUR).files)
DENIED = Fault(Reason.FORBIDDEN, "it is Denied", "check the subject")
LACKING = "no valid client certificate in /certs for 1h"
OVERDUE = {"is_overdue": True, "exit_after": HOUR}

ROWS = {
    "nothing yet": ({}, Decision(renew=True)),
    "fresh": ({"on_disk": OURS, "in_use": OURS, "renew_at": NOW + HOUR}, Decision()),
    "due": ({"on_disk": OURS, "in_use": OURS, "renew_at": NOW}, Decision(renew=True)),
    "another good pair of ours": ({"on_disk": RENEWED, "in_use": OURS}, Decision(adopt=RENEWED)),
    "an early pair, with nothing else": ({"on_disk": EARLY}, Decision(adopt=EARLY)),
    "following takes anyone's": ({"subject": None, "on_disk": ANOTHERS}, Decision(adopt=ANOTHERS)),
    "following never writes": ({"subject": None, "in_use": OURS}, Decision()),
    "refused, in time": ({"refusal": DENIED}, Decision(renew=True)),
    "refused, overdue": (OVERDUE | {"refusal": DENIED}, Decision(renew=True, give_up=DENIED.about(LACKING))),
    "saved at the last": (OVERDUE | {"refusal": DENIED, "on_disk": OURS}, Decision(adopt=OURS)),
    "an outage": (OVERDUE, Decision(renew=True, warning=f"{LACKING}; still waiting for the API server")),
}


@pytest.mark.parametrize(("facts", "decision"), ROWS.values(), ids=ROWS)
def test_decision(facts, decision):
    assert (
        decide(Facts(**{"directory": "/certs", "subject": OURS.leaf.as_x509.subject} | facts), NOW)
        == decision
    )


@pytest.mark.parametrize(
    ("pair", "reason"),
    [(ANOTHERS, "wrong_names"), (EXPIRED, "expired"), (EARLY, "not_yet_valid"), (FOR_SERVERS, "malformed")],
)
def test_a_bad_pair_never_replaces_a_working_one_from_the_directory_or_from_a_signer(pair, reason):
    subject = OURS.leaf.as_x509.subject

    decision = decide(Facts(directory="/certs", subject=subject, on_disk=pair, in_use=OURS), NOW)

    assert (decision.adopt, decision.restore, decision.refused.reason) == (None, OURS, reason)
    assert issued_fault(pair, subject, NOW).reason == reason


@pytest.mark.parametrize(
    ("groups", "is_taken"), [(["agents"], True), (["agents", "more"], True), (["others"], False), ([], False)]
)
def test_a_signer_may_add_groups_and_drop_what_kubernetes_does_not_read(groups, is_taken):
    pair = read_pair(make("agent", groups=groups).files)

    assert (issued_fault(pair, parse_subject("CN=agent,O=agents,OU=lab"), NOW) is None) == is_taken


@pytest.mark.parametrize("text", ["CN=a+O=b", "O=b+CN=a", "CN=a+O=b+OU=c,O=d", f"CN={'n' * 200}+O=b"])
@pytest.mark.filterwarnings("ignore:Attribute.s length")
def test_a_subject_may_have_several_parts_at_one_level(text):
    request = x509.CertificateSigningRequestBuilder(parse_subject(text)).sign(new_key(), SHA256())

    levels = [{part.rfc4514_string() for part in level} for level in reversed(request.subject.rdns)]
    assert levels == [set(level.split("+")) for level in text.split(",")]


@pytest.mark.parametrize("text", ["O=agents", "CN=", "CN=a,CN=b", "agent", "CN=a,C=Germany"])
@pytest.mark.filterwarnings("ignore:Attribute.s length")
def test_a_subject_needs_one_common_name(text):
    with pytest.raises(ValueError, match="write it like CN="):
        parse_subject(text)


@pytest.mark.parametrize(
    ("age", "left", "share", "wait"),
    [(0, 100, 0.7, 70), (0, 100, 0.9, 90), (300, 20, 0.7, 10), (300, 1, 0.9, 1)],
    ids=["70%", "90%", "already due", "about to expire"],
)
def test_a_fresh_certificate_is_renewed_at_its_share_but_never_at_once(ca, age, left, share, wait):
    now, second = datetime.now(UTC).replace(microsecond=0), timedelta(seconds=1)
    info = read_pair(ca.issue(start=now - age * second, end=now + left * second).files).info

    assert renewal_time(info, share, received=now) == now + wait * second

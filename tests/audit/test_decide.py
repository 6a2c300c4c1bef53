"""Causes, fixes and warnings. test_verdicts.py has the real API server judge the verdicts."""

from dataclasses import replace
from itertools import pairwise

import pytest

from reloader.errors import Fault, Reason
from reloader.survey.observations import Options
from reloader.survey.pods import Mount
from reloader.survey.secrets import Secret
from reloader.trust.bundle import Bundle
from reloader.webhooks.routes import Route
from reloader.webhooks.served import Answer
from tests.audit.cases import (
    CA,
    DAY,
    EXPIRED,
    GOOD,
    HOST,
    MOUNT,
    NOW,
    OTHER,
    POD,
    UNREAD,
    judged,
    leaf,
    outcome,
    secret,
)
from tests.harness import certs


@pytest.mark.parametrize(
    ("stored", "holder"),
    [(secret(GOOD.files), "Secret team/tls"), (UNREAD, "pod web-0")],
    ids=["read", "unread"],
)
def test_a_replica_with_an_older_leaf_that_fails_is_named_as_stale(stored, holder):
    decision = judged(CA.pem, GOOD, leaf(OTHER, age=20), stored=stored)

    assert outcome(decision) == [("broken", "untrusted")] and decision.is_partial
    assert decision.fault.cause.startswith(
        f"pod web-1 (1 of 2 replicas): its leaf is stale, and {holder} has"
    )
    assert decision.fault.remedy.startswith("restart the pod")


@pytest.mark.parametrize("is_read", [True, False])
def test_a_replica_that_is_ahead_of_the_ca_bundle_is_not_stale(is_read):
    ahead = leaf(OTHER, age=20 if is_read else 1)  # The Secret counts for more than the dates.

    decision = judged(CA.pem, GOOD, ahead, stored=secret(ahead.files) if is_read else UNREAD)

    assert decision.state == "broken" and "stale" not in decision.fault.cause
    assert "to the caBundle" in decision.fault.remedy and "do not restart" in decision.fault.remedy


def test_a_leaf_that_passes_but_lags_is_a_warning_that_blames_a_sub_path():
    decision = judged(CA.pem, leaf(age=20), stored=secret(GOOD.files, Mount("tls", by_sub_path=True)))

    assert outcome(decision) == [("warning", "serves_other")]
    assert "subPath" in decision.fault.remedy


def test_replicas_may_differ_if_they_share_no_secret():
    assert judged(CA.pem, GOOD, leaf(age=20), stored=None).state == "ok"
    assert outcome(judged(CA.pem, GOOD, leaf(age=20), pods=None)) == [("warning", "serves_other")]


def test_a_replica_that_is_not_ready_breaks_nothing():
    down = Answer(fault=Fault(Reason.NOT_LISTENING, "closed"), is_certain=True)

    assert judged(CA.pem, GOOD, down, unready=[1]).state == "ok"
    assert outcome(judged(CA.pem, GOOD, EXPIRED, unready=[1])) == [("warning", "expired")]


def test_one_replica_out_of_sight_is_never_ok():
    assert judged(CA.pem, GOOD, Answer(fault=Fault(Reason.UNREACHABLE, "silent"))).state == "unknown"


def test_replicas_that_each_made_a_ca_are_all_to_be_restarted():
    decision = judged(CA.pem, GOOD, leaf(OTHER, age=1), stored=None)

    assert "each replica has made a CA of its own" in decision.fault.cause
    assert decision.fault.remedy.startswith("restart them all")


@pytest.mark.parametrize("name", ["node-1@1700000000", "system:node:node-1"])
def test_a_kubelet_that_answers_in_the_servers_place_needs_another_port(name):
    kubelets = OTHER.issue("node-1", cn=name)

    assert "change the webhook's port" in judged(CA.pem, kubelets, port=10250).fault.remedy
    assert "port" not in judged(CA.pem, kubelets).fault.remedy


def test_the_work_on_failing_replicas_grows_with_their_number(monkeypatch):
    rulings, rule_on = [], Bundle.rule_on
    monkeypatch.setattr(Bundle, "rule_on", lambda *given: rulings.append(1) or rule_on(*given))
    stored = secret(GOOD.files | {"ca.crt": CA.pem})

    decision = judged(OTHER.pem, *(leaf() for _ in range(300)), stored=stored)

    assert decision.state == "broken" and len(rulings) < 5 * 300


MISSING = Secret(name="team/tls", mount=MOUNT, exists=False)


@pytest.mark.parametrize(
    ("stored", "reasons"),
    [
        (secret(GOOD.files), []),
        (secret(leaf(OTHER, host="metrics").files), []),
        (UNREAD, []),
        (MISSING, ["missing"]),
        (secret(leaf(OTHER).files), ["untrusted"]),
        (secret(GOOD.files | {"tls.key": CA.key_pem}), ["key_mismatch"]),
    ],
)
def test_it_warns_of_a_secret_that_would_break_the_next_pod(stored, reasons):
    decision = judged(CA.pem, GOOD, stored=stored)

    assert outcome(decision) == [("warning", each) for each in reasons]
    assert all(each.fault.cause.startswith("Secret team/tls, which new pods") for each in decision.findings)


@pytest.mark.parametrize(
    ("age", "left", "within", "state"),
    [
        (340, 31, None, "ok"),
        (340, 29, None, "warning"),
        (61, 29, None, "ok"),
        (77, 13, None, "warning"),
        (77, 13, 7 * DAY, "ok"),
        (1, 40, 60 * DAY, "warning"),
    ],
)
def test_the_warning_of_an_end_is_scaled_to_the_lifetime(age, left, within, state):
    assert judged(CA.pem, leaf(age=age, left=left), options=Options(warn_within=within)).state == state


def test_the_end_is_the_cas_if_that_comes_first():
    ca = certs.new_ca(start=NOW - DAY * 99, end=NOW + 40 * DAY)

    assert judged(ca.pem, leaf(ca)).expires == ca.certificate.not_valid_after_utc


def test_an_intermediate_that_the_secret_has_and_the_server_does_not_send():
    middle = certs.new_ca("intermediate", issuer=CA)
    served = middle.issue(HOST)

    decision = judged(CA.pem, served, stored=secret(served.files | {"ca.crt": middle.pem}))

    assert "does not send the intermediate" in decision.fault.cause


@pytest.mark.parametrize(
    ("pods", "stored", "words"),
    [
        ((replace(POD, trouble="in CrashLoopBackOff"),), None, "pod/web-0 is in CrashLoopBackOff"),
        ((replace(POD, trouble="Pending"),), MISSING, "Secret team/tls, which its pods need, does not exist"),
        ((), None, "no pod or workload has the labels app=web"),
    ],
)
def test_it_says_why_there_are_no_endpoints(pods, stored, words):
    route = Route(fault=Fault(Reason.NO_ENDPOINTS, "none"), selector={"app": "web"})

    decision = judged(CA.pem, route=route, pods=pods, stored=stored)

    assert outcome(decision) == [("broken", "no_endpoints")] and words in decision.fault.cause


RULE = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}


def selector(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def covering(ca_bundle, policy="Fail", **scope):
    hook = {"scope": {"rules": [RULE]} | scope, "failure_policy": policy}
    return judged(ca_bundle, GOOD, hook=hook, namespace_labels={"name": "team"})


@pytest.mark.parametrize(
    ("scope", "covers"),
    [
        ({}, True),
        ({"rules": [{key: ["*"] for key in RULE}]}, True),
        ({"namespaceSelector": selector("skip", "DoesNotExist")}, True),
        ({"objectSelector": {"matchLabels": {"app": "web"}}}, True),
        ({"policy": "Ignore"}, False),
        ({"rules": [RULE | {"resources": ["pods/exec"]}]}, False),
        ({"rules": [RULE | {"operations": ["UPDATE"]}]}, False),
        ({"namespaceSelector": selector("name", "NotIn", "team")}, False),
        ({"objectSelector": selector("inject", "Exists")}, False),
        ({"matchConditions": [{"expression": "false"}]}, False),
    ],
)
def test_a_webhook_that_fails_closed_on_its_own_pods(scope, covers):
    assert outcome(covering(CA.pem, **scope)) == [("warning", "covers_itself")] * covers


def test_the_most_harmful_comes_first():
    worst_first = [
        covering(OTHER.pem),
        judged(CA.pem, EXPIRED),
        judged(CA.pem, GOOD, EXPIRED),
        judged(CA.pem, EXPIRED, hook={"failure_policy": "Ignore"}),
        judged(CA.pem, leaf(age=90, left=1)),
        judged(CA.pem, leaf(age=90, left=2)),
        judged(CA.pem, GOOD),
    ]

    assert all(worse.rank < better.rank for worse, better in pairwise(worst_first))

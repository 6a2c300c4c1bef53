"""Causes, fixes and warnings. test_verdicts.py has the real API server judge the verdicts."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from reloader.audit.pods import Mount
from reloader.audit.secrets import Secret
from reloader.errors import Fault, Reason
from reloader.webhooks.routes import Route
from reloader.webhooks.served import Answer
from tests.audit.cases import HOST, MOUNT, POD, judged, secret
from tests.harness import certs
from tests.harness.certs import HOUR

DAY = 24 * HOUR
NOW = datetime.now(UTC)
CA, OTHER = (certs.new_ca(name, start=NOW - 900 * DAY, end=NOW + 900 * DAY) for name in ("ours", "other"))


def leaf(ca=CA, age=10, left=80, host=HOST):
    return ca.issue(host, start=NOW - age * DAY, end=NOW + left * DAY)


GOOD, EXPIRED = leaf(), leaf(age=90, left=-1)


def outcome(decision):
    return [(each.state, each.fault.reason) for each in decision.findings]


@pytest.mark.parametrize(
    ("stored", "holder"),
    [(secret(GOOD.files), "Secret team/tls"), (None, "pod web-0")],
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

    decision = judged(CA.pem, GOOD, ahead, stored=secret(ahead.files) if is_read else None)

    assert decision.state == "broken" and "stale" not in decision.fault.cause
    assert "in the caBundle" in decision.fault.remedy and "do not restart" in decision.fault.remedy


def test_a_leaf_that_passes_but_lags_is_a_warning_that_blames_a_sub_path():
    decision = judged(CA.pem, leaf(age=20), stored=secret(GOOD.files, Mount("tls", by_sub_path=True)))

    assert outcome(decision) == [("warning", "serves_other")]
    assert "subPath" in decision.fault.remedy


def test_replicas_may_differ_if_they_share_no_secret():
    assert judged(CA.pem, GOOD, leaf(age=20)).state == "ok"
    assert outcome(judged(CA.pem, GOOD, leaf(age=20), pods=None)) == [("warning", "serves_other")]


def test_a_replica_that_is_not_ready_breaks_nothing():
    down = Answer(fault=Fault(Reason.NOT_LISTENING, "closed"), is_certain=True)

    assert judged(CA.pem, GOOD, down, unready=[1]).state == "ok"
    assert outcome(judged(CA.pem, GOOD, EXPIRED, unready=[1])) == [("warning", "expired")]


def test_one_replica_out_of_sight_is_never_ok():
    assert judged(CA.pem, GOOD, Answer(fault=Fault(Reason.UNREACHABLE, "silent"))).state == "unknown"


@pytest.mark.parametrize(("is_told_its_ip", "state"), [(False, "broken"), (True, "unknown")])
def test_a_closed_loopback_port_proves_nothing_of_a_server_that_may_bind_its_pod_ip(is_told_its_ip, state):
    variable = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    pod = replace(POD, spec={"containers": [{"env": [variable] * is_told_its_ip}]})
    closed = Answer(fault=Fault(Reason.NOT_LISTENING, "closed"), is_certain=True, was_forwarded=True)

    assert judged(CA.pem, closed, pods=(pod,)).state == state


MISSING = Secret(name="team/tls", mount=MOUNT, exists=False)


@pytest.mark.parametrize(
    ("stored", "reasons"),
    [
        (secret(GOOD.files), []),
        (secret(leaf(OTHER, host="metrics").files), []),
        (replace(MISSING, exists=None), []),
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
    assert judged(CA.pem, leaf(age=age, left=left), warn_within=within).state == state


def test_the_end_is_the_cas_if_that_comes_first():
    ca = certs.new_ca(start=NOW - DAY * 99, end=NOW + 40 * DAY)

    assert judged(ca.pem, leaf(ca)).expires == ca.certificate.not_valid_after_utc


def test_it_warns_if_cert_managers_certificate_is_gone():
    decision = judged(CA.pem, GOOD, stored=secret(GOOD.files), lost_certificate="serving")

    assert outcome(decision) == [("warning", "not_renewed")] and decision.renews is False


BY_CERT_MANAGER = {"annotations": {"cert-manager.io/certificate-name": "serving"}}
BY_OPENSHIFT = {"annotations": {"service.beta.openshift.io/originating-service-name": "web"}}
BY_GARDENER = {"labels": {"managed-by": "secrets-manager", "checksum-of-config": "1"}}
BY_HELM = {"annotations": {"meta.helm.sh/release-name": "web"}}
STANDARD = ("tls.crt", "tls.key", "ca.crt")


@pytest.mark.parametrize(
    ("keys", "marks", "writer", "renews", "to_renew", "to_inject"),
    [
        (
            STANDARD,
            BY_CERT_MANAGER,
            None,
            True,
            "kubectl -n team describe certificate serving`",
            "cainjector",
        ),
        (STANDARD, BY_CERT_MANAGER, "argocd-controller", True, "cert-manager", "that argocd-controller appl"),
        (STANDARD, BY_OPENSHIFT, None, True, "delete Secret team/tls, and OpenShift", "inject-cabundle"),
        (STANDARD, BY_GARDENER, None, True, "Gardener extension", "writes the caBundle"),
        (STANDARD, {}, "webhook-cert-reloader", True, "reloader issue --dry-run", "under `inject`"),
        (STANDARD, BY_HELM, "helm", False, "Helm never renews", "helm upgrade"),
        (("cert", "key", "ca"), {}, None, False, "certgen never renews", "certgen Job"),
        ((*STANDARD, "ca.key"), {}, None, True, "renews it itself", "its own caBundle"),
        (STANDARD, {}, None, None, "store it in Secret team/tls", "copy `ca.crt` of Secret team/tls"),
    ],
)
def test_the_fix_is_for_the_manager(keys, marks, writer, renews, to_renew, to_inject):
    def with_secret(ca_bundle, served):
        files = dict(zip(keys, (served.pem, served.key_pem, CA.pem, CA.key_pem), strict=False))
        return judged(ca_bundle, served, stored=secret(files, **marks), hook={"writer": writer})

    expired, untrusted = with_secret(CA.pem, EXPIRED), with_secret(OTHER.pem, GOOD)

    assert to_renew in expired.fault.remedy and expired.renews is renews
    assert to_inject in untrusted.fault.remedy


def test_an_annotation_cannot_add_to_an_advised_command():
    stored = secret(EXPIRED.files, annotations={"cert-manager.io/certificate-name": "a; echo b"})

    assert judged(CA.pem, EXPIRED, stored=stored).fault.remedy.endswith("describe certificate`")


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
    assert "before you restart a pod" in worst_first[0].findings[1].fault.remedy

"""How the API server's evidence and our own handshakes are weighed, by table."""

from dataclasses import replace

import pytest

from reloader.errors import Fault, Reason
from reloader.survey.call_counts import CallCount, Calls
from reloader.survey.decide import decide
from reloader.survey.matching import why_idle
from reloader.survey.observations import Facts, ProxyResult, WebhookBackend
from reloader.survey.pods import Pod
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer
from tests.audit.cases import CA, EXPIRED, GOOD, NOW, POD, commands, judged, outcome, secret, webhook
from tests.harness import certs

WORKING = Calls(CallCount(answered=9))
FAILING = Calls(CallCount(9, 9), CallCount(failed=3), 5)
YES, UNCLEAR = ProxyResult(True), ProxyResult(None, "EOF")
DROPPED, REFUSED = ProxyResult(False, "no answer in 5 s"), ProxyResult(False, "dial tcp: connection refused")
SILENT = Answer(fault=Fault(Reason.UNREACHABLE, "silent"))
CLOSED = Answer(fault=Fault(Reason.NOT_LISTENING, "closed"), is_certain=True)
CLOSED_ON_LOOPBACK = replace(CLOSED, was_forwarded=True)
STORED = {"stored": secret(GOOD.files)}
AVAILABLE = {"hook": {"object": "apiservice/a", "name": "", "is_available": True}}


@pytest.mark.parametrize(
    ("served", "evidence", "expected"),
    [
        (GOOD, {"proxied": [YES]}, "ok"),
        (GOOD, {"proxied": [DROPPED]}, "broken calls_fail"),
        (GOOD, {"proxied": [DROPPED], "calls": WORKING}, "warning unreachable"),
        (GOOD, {"proxied": [DROPPED], "calls": replace(WORKING, is_shared=True)}, "broken calls_fail"),
        (GOOD, {"proxied": [UNCLEAR]}, "unknown unreachable"),
        (GOOD, {"proxied": [UNCLEAR], "calls": WORKING}, "ok"),
        (GOOD, {"proxied": [YES], "calls": FAILING}, "broken calls_fail"),
        (GOOD, {"proxied": [YES], "calls": Calls(CallCount(failed=1))}, "unknown unanswered"),
        (GOOD, {"calls": Calls(CallCount(failed=1)), "hook": {"idle": "it has no rules"}}, "ok"),
        # Good evidence lifts no finding about a certificate.
        (EXPIRED, {"proxied": [YES], "calls": WORKING}, "broken expired"),
        (EXPIRED, {"calls": FAILING}, "broken expired"),
        (EXPIRED, AVAILABLE, "broken expired"),
        # It lifts what we could not see. Only an answered call, or the Secret, speaks for the leaf.
        (SILENT, {}, "unknown unreachable"),
        (SILENT, {"calls": WORKING}, "ok"),
        (SILENT, {"proxied": [YES]}, "unknown unreachable"),
        (SILENT, {"proxied": [YES]} | STORED, "ok"),
        (SILENT, STORED, "unknown unreachable"),
        (SILENT, AVAILABLE, "unknown unreachable"),
        (SILENT, AVAILABLE | STORED, "ok"),
        (CLOSED_ON_LOOPBACK, {}, "unknown not_listening"),
        (CLOSED_ON_LOOPBACK, {"proxied": [YES]} | STORED, "ok"),
        (CLOSED_ON_LOOPBACK, {"calls": WORKING}, "ok"),
        (CLOSED_ON_LOOPBACK, {"proxied": [REFUSED], "calls": WORKING}, "broken not_listening"),
        (CLOSED, {}, "broken not_listening"),
        (CLOSED, {"calls": WORKING}, "warning not_listening"),
    ],
)
def test_the_verdict(served, evidence, expected):
    decision = judged(CA.pem, served, **evidence)

    assert f"{decision.state} {decision.fault.reason if decision.fault else ''}".strip() == expected


def test_what_was_lifted_is_still_said():
    assert "we did not see what is served" in judged(CA.pem, SILENT, calls=WORKING).notes[0]


@pytest.mark.parametrize(("is_available", "state"), [(True, "ok"), (False, "unknown")])
def test_an_api_service_of_the_control_plane_has_no_pod_to_look_at(is_available, state):
    hook = webhook(CA.pem, "apiservice/v1.metrics.eks.amazonaws.com", "", is_available=is_available)
    endpoint = Endpoint("192.0.2.1", 10443)

    decision = decide(
        Facts(webhook=hook, backend=WebhookBackend(route=Route((endpoint,))), answers={endpoint: SILENT}), NOW
    )

    assert decision.state == state


def test_a_pod_of_another_workload_is_the_selectors_fault():
    server = replace(POD, labels={"app": "web", "pod-template-hash": "1", "role": "webhook"})
    stranger = Pod("pod/web-1", {"app": "web", "role": "ui"}, {"containers": []}, workload="deployment/ui")

    decision = judged(CA.pem, GOOD, CLOSED, pods=(server, stranger))
    twin = judged(CA.pem, GOOD, CLOSED, pods=(server, replace(stranger, workload=server.workload)))

    assert outcome(decision) == [("broken", "not_listening")] and "deployment/ui" in decision.fault.cause
    assert commands(decision) == [
        """kubectl -n team patch service/web -p '{"spec":{"selector":{"role":"webhook"}}}'"""
    ]
    assert "selector" not in twin.fault.remedy


def test_a_mesh_ca_that_names_the_host_is_not_the_servers_secret():
    """istiod signs its own leaf with the CA that it mounts."""
    names = [
        (each.value, False) for each in GOOD.certificate.extensions if "AlternativeName" in repr(each.value)
    ]
    plugged_in = certs.new_ca("istio", issuer=CA, extensions=names)

    decision = judged(
        CA.pem, GOOD, stored=secret({"ca-cert.pem": plugged_in.pem, "ca-key.pem": plugged_in.key_pem})
    )

    assert (decision.state, decision.secret) == ("ok", None)


def terms(*given):
    return {"matchExpressions": [{"key": "a", "operator": name, "values": values} for name, values in given]}


NEVER = terms(("Exists", []), ("DoesNotExist", []))


@pytest.mark.parametrize(
    ("scope", "is_idle"),
    [
        ({"objectSelector": NEVER}, True),
        ({"objectSelector": terms(("In", ["b"]), ("NotIn", ["b", "c"]))}, True),
        ({"objectSelector": terms(("In", ["b"])) | {"matchLabels": {"a": "c"}}}, True),
        ({"objectSelector": terms(("In", ["b", "c"]), ("NotIn", ["b"]))}, False),
        ({"objectSelector": terms(("Exists", []), ("NotIn", ["x", "xx"]))}, False),
        ({"namespaceSelector": NEVER, "rules": [{"resources": ["pods"]}]}, True),
        ({"namespaceSelector": NEVER, "rules": [{"resources": ["nodes"]}]}, False),
        ({"matchConditions": [{"expression": "false"}]}, True),
    ],
)
def test_which_selectors_can_match_nothing(scope, is_idle):
    assert bool(why_idle(webhook(scope=scope))) == is_idle


def test_sparse_calls_that_mostly_fail_warn_if_no_handshake_speaks_for_the_server():
    providers = Answer(fault=Fault(Reason.CONTROL_PLANE, "on its own loopback"))
    mostly, seldom = Calls(CallCount(200, 20)), Calls(CallCount(20, 200))

    assert outcome(judged(CA.pem, providers, calls=mostly))[0] == ("warning", "calls_fail")
    assert judged(CA.pem, providers, calls=seldom).state == "skipped"
    assert judged(CA.pem, GOOD, calls=mostly).state == "ok"


@pytest.mark.parametrize("shows", [certs.new_ca("other").issue("ui.team.svc"), CLOSED_ON_LOOPBACK, SILENT])
def test_the_selector_is_the_likely_cause_though_no_label_tells_the_pods_apart(shows):
    stranger = replace(POD, name="pod/web-1", workload="deployment/ui")

    decision = judged(CA.pem, GOOD, shows, pods=(POD, stranger), **STORED)

    assert "deployment/ui" in decision.fault.cause and decision.fault.remedy.startswith("narrow the selector")
    assert commands(decision) == []

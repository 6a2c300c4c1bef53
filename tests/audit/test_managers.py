"""Who manages a certificate, when they are late, and what the fix is under each."""

import json
import shlex
from dataclasses import replace

import pytest

from reloader.issuer.stored.annotations import CERT_CONFIG, certificate_annotations
from reloader.survey.observations import CertManagerCertificate, Options
from reloader.survey.secrets import Secret
from reloader.survey.shell import Shell
from reloader.survey.webhooks import WebhookIndex
from tests.audit.cases import (
    CA,
    DAY,
    EXPIRED,
    GOOD,
    MOUNT,
    NOW,
    OTHER,
    POD,
    commands,
    deployed,
    judged,
    leaf,
    outcome,
    secret,
)
from tests.audit.site import pod_spec
from tests.harness import certs
from tests.harness.certs import HOUR

BY_CERT_MANAGER = {"annotations": {"cert-manager.io/certificate-name": "serving"}}
BY_OPENSHIFT = {"annotations": {"service.beta.openshift.io/originating-service-name": "web"}}
BY_GARDENER = {"labels": {"managed-by": "secrets-manager", "checksum-of-config": "1"}}
RELEASE = {"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": "team"}
STANDARD = ("tls.crt", "tls.key", "ca.crt")
RESTART = "rollout restart deployment/web"
NEW_PAIR = ["patch validating", "patch secret/tls", RESTART]


def ours(described, **more):
    """The issuer's marks, for a leaf of a week that it renews after half of that."""
    config = json.dumps({"lifetime": "168h0m0s", "refresh": "84h0m0s"})
    annotations = certificate_annotations(described.parsed) | {CERT_CONFIG: config} | more
    return {"labels": {"managed-by": "secrets-manager"}, "annotations": annotations}


def stored_as(keys, served, **marks):
    return secret(dict(zip(keys, (served.pem, served.key_pem, CA.pem, CA.key_pem), strict=False)), **marks)


@pytest.mark.parametrize(
    ("keys", "marks", "manager", "renews", "steps"),
    [
        (STANDARD, BY_CERT_MANAGER, "cert-manager", True, []),
        (STANDARD, BY_OPENSHIFT, "openshift", True, []),
        (("tls.crt", "tls.key", "olmCAKey"), {}, "olm", True, []),
        (STANDARD, BY_GARDENER, "gardener", True, []),
        (STANDARD, {"writer": "helm"}, "helm", False, NEW_PAIR),
        (("cert", "key", "ca"), {}, "certgen", False, NEW_PAIR),
        ((*STANDARD, "ca.key"), {}, "itself", True, [RESTART]),
        ((*STANDARD, "ca.key"), BY_CERT_MANAGER, "itself", True, [RESTART]),
        (
            STANDARD,
            BY_CERT_MANAGER | {"writer": "service-ca-operator"},
            "openshift",
            True,
            [],
        ),
        (STANDARD, {"writer": "argocd-controller"}, "argocd", False, []),
        (STANDARD, {"writer": "kustomize-controller"}, "flux", False, []),
        (STANDARD, {"writer": "helm-controller"}, "flux", False, []),
        (STANDARD, {}, None, None, NEW_PAIR),
    ],
)
def test_the_fix_for_an_expired_leaf_is_for_its_manager(keys, marks, manager, renews, steps):
    stored, certificate = stored_as(keys, EXPIRED, **marks), CertManagerCertificate("serving", True)

    decision = judged(CA.pem, EXPIRED, stored=stored, certificate=certificate, hook={"annotations": RELEASE})

    assert (decision.manager, decision.renews) == (manager, renews)
    found = [command for command in commands(decision) if " patch " in command or "restart" in command]
    assert len(found) == len(steps) and all(map(str.__contains__, found, steps)), found


@pytest.mark.parametrize(
    ("marks", "writer", "words"),
    [
        (BY_CERT_MANAGER, None, "cainjector"),
        (BY_CERT_MANAGER, "argocd-controller", "the manifest that argocd-controller applies"),
        (BY_OPENSHIFT, None, "inject-cabundle"),
        (ours(GOOD), None, "under `inject`"),
        ({}, "kube-webhook-certgen", "certgen Job"),
    ],
)
def test_the_ca_is_copied_now_and_its_manager_is_to_keep_it_there(marks, writer, words):
    decision = judged(OTHER.pem, GOOD, stored=stored_as(STANDARD, GOOD, **marks), hook={"writer": writer})

    assert (
        decision.fault.remedy.startswith("copy `ca.crt` of Secret team/tls")
        and words in decision.fault.remedy
    )


@pytest.mark.parametrize(
    "ca_file", [OTHER.pem, CA.pem + CA.key_pem, CA.der], ids=["another CA", "with its key", "no PEM"]
)
def test_no_command_copies_what_would_not_do_as_a_ca_bundle(ca_file):
    decision = judged(b"\n", GOOD, stored=secret(GOOD.files | {"ca.crt": ca_file}))

    assert decision.state == "broken" and "caBundle" not in str(commands(decision))


def test_no_command_takes_a_ca_from_a_replica_that_passes():
    ahead = leaf(OTHER, age=1)

    assert commands(judged(CA.pem, GOOD, ahead, stored=secret(ahead.files | {"ca.crt": OTHER.pem}))) == []


def test_after_a_rename_certgen_gets_a_pair_with_both_names():
    old = leaf(host="old.team.svc")

    decision = judged(
        CA.pem, old, stored=stored_as(("cert", "key", "ca"), old), hook={"annotations": RELEASE}
    )

    assert outcome(decision) == [("broken", "wrong_names")]
    assert "subjectAltName=DNS:old.team.svc,DNS:web.team.svc" in str(decision.findings[0].script.prepare)


def test_cert_managers_own_webhook_has_no_certificate_and_needs_a_restart():
    hook = {"annotations": {"cert-manager.io/inject-ca-from-secret": "cert-manager/ca"}}

    decision = judged(CA.pem, EXPIRED, stored=None, hook=hook)

    assert RESTART in commands(decision)[0] and "Certificate" not in decision.fault.remedy


KYVERNO = {"stored": None, "hook": {"labels": {"webhook.kyverno.io/managed-by": "kyverno"}}}
OLM = {"hook": {"labels": {"olm.owner": "web.v1"}}}


def named(name):
    return {"hook": {"name": name}}


@pytest.mark.parametrize(
    ("life", "left", "facts", "state"),
    [
        (365, 1.1, named("es.k8s.elastic.co"), "ok"),
        (365, 0.4, named("es.k8s.elastic.co"), "warning"),
        (90, 6.9, named("vcluster.cnpg.io"), "ok"),
        (90, 5.9, named("vcluster.cnpg.io"), "warning"),
        (730, 1.1, OLM, "ok"),
        (730, 0.4, OLM, "warning"),
        (150, 14.6, KYVERNO, "ok"),
        (150, 13.9, KYVERNO, "warning"),
        (7, 14 / 24, {"stored": None}, "ok"),
        (7, 6 / 24, {"stored": None}, "warning"),
        (7, 14 / 24, {"hook": {"writer": "kube-webhook-certgen"}}, "warning"),
    ],
)
def test_a_renewer_gets_no_warning_until_it_is_late(life, left, facts, state):
    assert judged(CA.pem, leaf(age=life - left, left=left), **facts).state == state


def by_cert_manager(served, renewal, ca=CA, **certificate):
    fields = {"exists": True, "not_after": served.certificate.not_valid_after_utc, "renewal": renewal}
    stored = secret(served.files, **BY_CERT_MANAGER)
    return judged(
        ca.pem, served, stored=stored, certificate=CertManagerCertificate("serving", **fields | certificate)
    )


def test_cert_manager_is_late_only_by_its_own_renewal_time():
    assert by_cert_manager(leaf(age=88, left=2), NOW + DAY).state == "ok"
    assert outcome(by_cert_manager(leaf(age=61, left=29), NOW - 2 * HOUR)) == [("warning", "ending")]


def test_a_ca_that_ends_before_cert_manager_renews_warns_now():
    ca = certs.new_ca(start=NOW - 30 * DAY, end=NOW + 60 * DAY)

    decision = by_cert_manager(leaf(ca, age=5, left=175), NOW + 115 * DAY, ca)

    assert outcome(decision) == [("warning", "ending")] and "will not renew" in decision.fault.cause
    assert "`cmctl renew`" in decision.fault.remedy


def test_it_warns_if_cert_managers_certificate_is_gone():
    decision = by_cert_manager(GOOD, None, exists=False)

    assert outcome(decision) == [("warning", "not_renewed")] and decision.renews is False


@pytest.mark.parametrize(("age", "expected", "renews"), [(3, [], True), (4, [("warning", "ending")], False)])
def test_our_issuer_is_late_by_the_schedule_on_its_secret(age, expected, renews):
    served = leaf(age=age, left=7 - age)

    decision = judged(
        CA.pem, served, stored=secret(served.files, **ours(served, **BY_CERT_MANAGER["annotations"]))
    )

    assert (outcome(decision), decision.manager, decision.renews) == (expected, "reloader", renews)


def test_a_rotator_that_took_the_secret_back_is_its_manager():
    stored = stored_as((*STANDARD, "ca.key"), GOOD, writer="gatekeeper", **ours(leaf(OTHER)))

    decision = judged(CA.pem, GOOD, stored=stored, hook={"writer": "webhook-cert-reloader"})

    assert (outcome(decision), decision.manager) == ([("warning", "conflict")], "itself")
    assert "gatekeeper wrote its leaf" in decision.fault.cause


def test_every_command_names_the_cluster_and_text_from_it_stays_text():
    odd = "a; echo $(id) '\n"
    issuer, shell = deployed(key=odd, identity=odd), Shell("my lab", "/a b")
    stored = stored_as(STANDARD, EXPIRED, **ours(EXPIRED))

    decision = judged(CA.pem, EXPIRED, stored=stored, issuer=issuer, options=Options(shell))

    lines = decision.commands(decision.findings[0])
    for line in (line for line in lines if "kubectl" in line or "reloader " in line):
        assert "'--kubeconfig=/a b' '--context=my lab'" in line and line.isprintable()
    assert "--identity=a; echo $(id) '\\n" in shlex.split(commands(decision)[0])


def test_no_pair_is_replaced_while_a_caller_may_be_unknown():
    decision = judged(CA.pem, EXPIRED, stored=secret(EXPIRED.files), index=WebhookIndex(is_complete=False))

    assert decision.state == "broken" and commands(decision) == []


def pod(*args, mounts=("tls",), **fields):
    spec = pod_spec(*mounts)
    spec["containers"][0]["args"] = list(args)
    return replace(POD, spec=spec, **fields)


OFF, ON = "--disable-cert-rotation=true", "--disable-cert-rotation=false"


@pytest.mark.parametrize(
    ("name", "pods", "renews"),
    [
        ("a.gatekeeper.sh", [pod(ON)], True),
        ("a.gatekeeper.sh", [pod(OFF), pod(OFF), pod(mounts=())], False),
        ("a.gatekeeper.sh", [pod(OFF), pod(ON)], True),
        ("a.example.com", [pod("-disable-cert-rotation")], False),
        ("vscaledobject.kb.io", [pod(), pod("--enable-cert-rotation=true")], True),
        ("vscaledobject.kb.io", [pod(), pod("--enable-cert-rotation=false")], False),
        ("a.external-secrets.io", [pod("webhook"), pod("certcontroller")], True),
        ("a.external-secrets.io", [pod("webhook")], False),
        ("a.cnpg.io", [pod()], True),
        ("a.cnpg.io", [pod(labels={"webhook-cert-reloader/rotator-off": "true"})], False),
    ],
)
def test_a_rotator_that_is_turned_off_renews_nothing(name, pods, renews):
    """The first pod is the server, and the others are in its namespace."""
    stored = stored_as((*STANDARD, "ca.key"), GOOD)

    decision = judged(CA.pem, GOOD, stored=stored, pods=pods[:1], neighbours=pods, **named(name))

    assert (decision.renews, outcome(decision)) == (renews, [("warning", "not_renewed")] * (not renews))


def test_no_command_restarts_a_replica_that_lags_while_the_secret_is_missing():
    missing = Secret(name="team/tls", mount=MOUNT, exists=False)

    decision = judged(CA.pem, GOOD, leaf(age=20), stored=missing)

    assert outcome(decision) == [("warning", "missing"), ("warning", "serves_other")]
    assert [finding.script for finding in decision.findings] == [None, None]


def test_no_command_restarts_a_pod_into_a_secret_that_would_fail():
    decision = judged(CA.pem, GOOD, stored=secret(leaf(OTHER).files), hook={"writer": "kyverno"})

    assert (outcome(decision), commands(decision)) == ([("warning", "untrusted")], [])

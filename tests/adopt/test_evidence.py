"""`adopt` goes by what is served and by what is trusted, and not by the look of a Secret."""

from datetime import UTC, datetime, timedelta

import pytest

from reloader.pki.info import rfc3339
from reloader.survey.webhooks import Writer
from tests.adopt.cases import (
    BOTH,
    CA,
    FAR,
    LEAF,
    OTHER_CA,
    ca_named,
    commands,
    comments,
    decided,
    hook,
    outline,
    pair,
)
from tests.audit.cases import deployed
from tests.audit.site import pod_spec
from tests.audit.test_managers import ours
from tests.harness import certs
from tests.harness.certs import HOUR

NOW, DAY = datetime.now(UTC), 24 * HOUR
HOST = "web.ns.svc"
SECOND = CA.issue(HOST, end=FAR)
BOTH_MOUNTED = {"mounts": {"web": pod_spec("tls", "second")}, "more": {"second": SECOND.files}}


def written(ago):
    fields = {"f:data": {"f:tls.crt": {}}}
    return {"managedFields": [{"manager": "kubectl", "time": rfc3339(NOW - ago), "fieldsV1": fields}]}


@pytest.mark.parametrize(
    ("serving", "expected"),
    [([SECOND], ["ns/second"]), ([LEAF], ["ns/tls"]), ([LEAF, SECOND], ["ns/tls", "ns/second"])],
)
def test_of_two_pairs_that_would_do_the_served_one_is_the_target(serving, expected):
    assert outline(decided(serving=serving, **BOTH_MOUNTED)) == [(["web"], expected)]


def test_a_strangers_pair_is_no_target_though_the_service_selects_its_pod():
    stranger = CA.issue("db.test")

    decision = decided(serving=[LEAF, stranger], **BOTH_MOUNTED | {"more": {"second": stranger.files}})

    assert outline(decision) == [(["web"], ["ns/tls"])]


def test_a_pair_with_other_names_is_the_target_only_if_nothing_else_is_served():
    other = CA.issue("db.test")

    assert outline(decided(other.files, serving=[other])) == [(["web"], ["ns/tls"])]
    assert "none has a pair that is clearly for" in str(decided(other.files, serving=[LEAF]).obstacles[0])


@pytest.mark.parametrize("is_seen", [True, False])
@pytest.mark.parametrize("root", [CA, None], ids=["an intermediate", "a root"])
def test_istiod_is_refused(root, is_seen):
    mesh = ca_named(HOST, root)
    cacerts = {"ca-cert.pem": mesh.pem, "ca-key.pem": mesh.key_pem, "root-cert.pem": (root or mesh).pem}

    decision = decided(cacerts, hooks=[hook(ca=root or mesh)], serving=[mesh.issue(HOST)] if is_seen else [])

    assert decision.definitions == () and "as istiod does" in str(decision.obstacles[0])


def test_a_served_ca_is_replaced_only_if_it_is_the_servers_own_self_signed_certificate():
    own, intermediate = ca_named(HOST), ca_named(HOST, CA)

    assert outline(decided(own.files, hooks=[hook(ca=own)], serving=[own])) == [(["web"], ["ns/tls"])]
    assert "its pair is a CA's" in str(decided(intermediate.files, serving=[intermediate]).obstacles[0])


GREEDY = {"usages": BOTH, "cn": "admin", "groups": ["system:masters"]}
CLAIMS = {
    "hostnames": ["*.kube-system.svc"],
    "usages": ["server", "client"],
    "user": "admin",
    "groups": ["system:masters"],
}
OLD_CA = certs.new_ca(start=NOW - 9 * DAY, end=NOW - DAY)


@pytest.mark.parametrize(
    ("issuer", "dates", "trusted", "is_copied"),
    [
        (CA, {}, CA, True),
        (OLD_CA, {"start": NOW - 8 * DAY, "end": NOW - 2 * DAY}, OLD_CA, True),
        (OTHER_CA, {}, CA, False),
        (CA, {}, None, False),
        (CA, {"start": NOW + DAY}, CA, False),
        (OLD_CA, {"start": NOW - HOUR}, OLD_CA, False),
    ],
    ids=["trusted", "expired", "another CA's", "blank", "not yet valid", "signed after the CA's end"],
)
def test_names_and_identities_are_copied_only_from_a_trusted_leaf(issuer, dates, trusted, is_copied):
    leaf = issuer.issue(HOST, "*.kube-system.svc", **GREEDY, **{"end": FAR} | dates)

    decision = decided(leaf.files, hooks=[hook(ca=trusted)], serving=[leaf])

    (target,) = decision.definitions[0]["targets"]
    assert {name: target[name] for name in CLAIMS if name in target} == (CLAIMS if is_copied else {})
    assert ("gets the called hosts alone" in comments(decision)) != is_copied
    assert is_copied or "groups 'system:masters'" in comments(decision)


def test_the_signers_namespace_is_remarked_on_unless_the_user_chose_it():
    words = "The CA's key goes in namespace ns."

    assert words in comments(decided())
    assert words not in comments(decided(facts={"is_signer_placed": True}))


YESTERDAYS = CA.issue(HOST, start=NOW - DAY, end=FAR)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ({"serving": [YESTERDAYS], "started": NOW - 2 * DAY}, "has been seen to reload: pod web started at"),
        ({"serving": [YESTERDAYS], "started": NOW - HOUR}, "has not been seen to reload"),
        (
            {"serving": [YESTERDAYS], "started": NOW - DAY - timedelta(minutes=1)},
            "has not been seen to reload",
        ),
        ({"serving": [YESTERDAYS, LEAF], **written(HOUR)}, "another leaf is still served by pod web-1"),
        ({"serving": [YESTERDAYS, LEAF], **written(timedelta())}, "has not been seen to reload"),
        ({"serving": [YESTERDAYS, YESTERDAYS]}, "The leaf in ns/tls is served by pod web, pod web-1."),
        ({}, "No replica was seen, so ns/tls was picked by its content alone"),
        ({"serving": [LEAF]}, "Not known: - No replica serves the leaf in ns/tls"),
    ],
    ids=[
        "reloads",
        "started later",
        "its first pair",
        "stale",
        "just written",
        "served",
        "unseen",
        "unserved",
    ],
)
def test_it_says_what_it_has_seen(cluster, words):
    assert words in comments(decided(YESTERDAYS.files, **cluster))


def of_our_issuer(age):
    leaf = CA.issue(HOST, start=NOW - age * DAY, end=NOW + (7 - age) * DAY)
    return {"files": leaf.files, **ours(leaf)}


def our_bundle(ago):
    return {"hooks": [hook(writer=Writer("webhook-cert-reloader", rfc3339(NOW - ago)))]}


TAKEN_BACK = {
    "files": LEAF.files | {"ca.crt": CA.pem, "ca.key": CA.key_pem},
    **ours(OTHER_CA.issue(HOST)),
    **our_bundle(0 * HOUR),
}
INSTALLED = {"facts": {"issuers": {"ns/tls": deployed()}}}


@pytest.mark.parametrize(
    ("cluster", "refusal"),
    [
        (of_our_issuer(age=1), "manages it already"),
        (of_our_issuer(age=6), None),
        (of_our_issuer(age=6) | INSTALLED, "as Deployment certs/issuer"),
        (TAKEN_BACK, None),
        (TAKEN_BACK | INSTALLED, "as Deployment certs/issuer"),
        (our_bundle(HOUR / 60), "within the hour"),
        (our_bundle(DAY), None),
    ],
    ids=["renewed", "uninstalled", "down", "taken back", "in a fight", "in mid-takeover", "handed back"],
)
def test_our_issuers_marks_stop_it_only_while_that_may_run(cluster, refusal):
    decision = decided(**cluster)

    if refusal:
        assert refusal in str(decision.obstacles[0])
    else:
        assert outline(decision) == [(["web"], ["ns/tls"])] and "If it runs elsewhere" in comments(decision)


@pytest.mark.parametrize(
    ("annotations", "stop"),
    [
        (
            {"service.beta.openshift.io/originating-service-name": "asker"},
            "annotate service/asker service.beta",
        ),
        ({"cert-manager.io/certificate-name": "serving"}, "delete certificates.cert-manager.io/serving"),
    ],
)
def test_a_manager_that_would_take_the_secret_back_is_stopped_before_that_is_released(annotations, stop):
    decision = decided(pair(), annotations=annotations, ownerReferences=[{"kind": "A", "name": "a"}])

    first, second = (command for command in commands(decision) if command.startswith("kubectl"))

    assert stop in first and "ownerReferences" in second

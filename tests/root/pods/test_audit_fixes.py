"""Each printed fix is pasted into a shell in the broken cluster, and the API server then admits."""

import json
from datetime import UTC, datetime

import pytest

from reloader.survey.fixes.script import Repair
from tests.audit.contract import Fault, assert_does_no_harm
from tests.audit.shell import paste, printed
from tests.audit.test_contract import IN_PODS
from tests.harness import certs
from tests.harness.certs import HOUR
from tests.harness.cluster import MUTATING
from tests.harness.webhook import Load
from tests.root.pods.stand_in import StandIn, deployment

pytestmark = pytest.mark.timeout(600)

EVERYTHING = "configmaps", "secrets", "pods", "deployments", "replicasets"
PAST = {"start": datetime.now(UTC) - 2 * HOUR, "end": datetime.now(UTC) - HOUR}
#: As many charts do, it keeps a Secret that it finds.
TEMPLATE = """
{{- $found := (lookup "v1" "Secret" .Release.Namespace "tls").data }}
{{- $ca := genCA "chart CA" 365 }}
{{- $leaf := genSignedCert "web" nil (list .Values.host) 20 $ca }}
{{- $data := $found | default (dict "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key)) }}
{{- $_ := set $data "ca.crt" (get $data "ca.crt" | default (b64enc $ca.Cert)) }}
{{ toJson (dict "apiVersion" "v1" "kind" "Secret" "metadata" (dict "name" "tls") "data" $data) }}
---
"""


@pytest.fixture
def web(pods):
    return StandIn(pods)


def assert_mended(web):
    web.until()
    assert [web.admit() for _ in range(10)] == [None] * 10
    assert web.cluster.get(web.path)["webhooks"][0]["failurePolicy"] == "Fail"
    assert web.audit()[0] == 0


@pytest.mark.parametrize("expired", ["the leaf", "the CA"])
def test_a_cluster_that_an_expired_webhook_has_locked_is_opened_mended_and_closed(web, ca, expired):
    old = certs.new_ca(**PAST) if expired == "the CA" else ca
    web.install(old, old.issue(web.host, **PAST), EVERYTHING)
    twin = web.namespace.own(MUTATING, web.configuration(old.pem, ["secrets"], f"{web.namespace.name}-twin"))
    web.until("expired")
    assert "expired" in web.pods.kubectl("rollout", "restart", "deployment/web", check=False).stderr
    cert, key = ca.issue(web.host).write(web.folder)

    commands, _ = web.follow_the_fix(CERT_FILE=cert, KEY_FILE=key, CA_FILE=ca.write(web.folder, "ca")[0])

    assert sum("Ignore" in command for command in commands) == 2
    assert web.cluster.get(twin)["webhooks"][0]["failurePolicy"] == "Fail"
    assert_mended(web)
    web.namespace.put_secret("through-the-twin", {})


def test_a_stale_replica_is_restarted(web, ca):
    web.install(ca, ca.issue(web.host, **PAST))
    web.namespace.put_secret("tls", ca.issue(web.host).files)
    web.until("expired")

    web.follow_the_fix()

    assert_mended(web)


@pytest.mark.parametrize("loss", ["scale deployment/web --replicas=0", "delete pods --all"])
def test_a_webhook_that_keeps_its_own_pods_from_coming_back(web, pods, ca, loss):
    web.install(ca, resources=["configmaps"])
    web.until()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    patch = [{"op": "add", "path": "/webhooks/0/rules/-", "value": rule}]
    web.cluster.patch(web.path, patch)
    pods.until(lambda: pods.kubectl(*loss.split()) and not pods.all(), "the last pod to go")
    web.until("no endpoints")

    web.follow_the_fix()

    assert_mended(web)


def test_a_selector_that_catches_another_workload_is_narrowed(web, ca):
    web.install(ca)
    web.deploy("ui", source="import http.server as h; h.HTTPServer(('', 8080), None).serve_forever()")
    web.wait_in_service(2)
    web.until("connection refused")
    service = f"{web.namespace.path}/services/web"
    assert {Repair.NARROWER_SELECTOR} == IN_PODS

    def is_mended():
        web.wait_in_service(1)
        return True

    assert_does_no_harm(
        Fault(
            site=web.site,
            reference=web.reference,
            paths=[service],
            words='"role":"web"',
            is_mended=is_mended,
            reset_server=lambda: web.wait_in_service(2),
        )
    )

    assert_mended(web)


def test_a_webhook_that_calls_another_port_is_pointed_at_the_services(web, ca):
    web.install(ca)
    web.cluster.patch(
        web.path, [{"op": "add", "path": "/webhooks/0/clientConfig/service/port", "value": 8443}]
    )
    web.until("failed calling")

    web.follow_the_fix()

    assert_mended(web)


@pytest.mark.parametrize(("helm", "shell"), [("helm", "zsh"), ("helm3", "bash")])
def test_a_charts_ending_pair_is_replaced_under_a_webhook_that_covers_its_own_pods(web, pods, helm, shell):
    chart, namespace = web.folder / "chart", web.namespace.name
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
    configuration = web.configuration(b"CA", ["configmaps", "pods"]) | {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    text = json.dumps(configuration).replace(certs.b64(b"CA"), '{{ get $data "ca.crt" }}')
    server = json.dumps(deployment(env=[{"name": "LINGER", "value": "3"}]))
    (chart / "templates/all.yaml").write_text(
        f"{TEMPLATE}{server}\n---\n{{{{ if .Values.on }}}}{text}{{{{ end }}}}"
    )
    upgrade = (
        f"helm upgrade web {chart} --kubeconfig={web.site.kubeconfig} -n {namespace} --set host={web.host}"
    )
    paste([f"{upgrade} --install --wait", f"{upgrade} --set on=true"], web.folder, helm=helm)
    web.until()
    _, commands = printed(web.site.kubeconfig, web.folder, web.reference, "--warn-within=30d")

    with Load(web.admit, pause=0.05) as load:
        paste(commands, web.folder, shell=shell)
        paste([f"{upgrade} --set on=true"], web.folder, helm=helm)
        load.more(20)

    assert load.failures == []
    assert_mended(web)
    assert {one["reason"] for one in web.audit("--warn-within=30d")[1]["findings"]} == {"covers_itself"}
    web.cluster.delete(web.path)

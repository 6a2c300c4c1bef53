"""Every step that `adopt` prints for a program with a recipe is pasted into a shell, in order."""

import base64
import json
import re
from datetime import UTC, datetime

import pytest
import yaml

from reloader.survey.pods import Pod
from tests.audit.shell import paste
from tests.harness.certs import b64
from tests.harness.cluster import ROOT
from tests.harness.pods import IMAGE
from tests.harness.webhook import Load
from tests.root.pods.stand_in import StandIn, deployment

pytestmark = pytest.mark.timeout(600)

ROTATOR_OFF = "{{ .Values.controllerManager.disableCertRotation }}"


def install_as_gatekeeper(web, ca):
    """The chart has Gatekeeper's webhook name and value. What its rotator would write is written here."""
    chart, configuration = web.folder / "gatekeeper", web.configuration(b"")
    configuration |= {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    configuration["webhooks"][0] |= {"name": f"{web.namespace.name}.gatekeeper.sh"}
    del configuration["webhooks"][0]["clientConfig"]["caBundle"]
    server = deployment(env=[{"name": "ROTATOR_OFF", "value": ROTATOR_OFF}])
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: gatekeeper, version: 1.0.0}")
    (chart / "values.yaml").write_text("controllerManager: {disableCertRotation: false}")
    (chart / "templates/all.yaml").write_text(f"{json.dumps(configuration)}\n---\n{json.dumps(server)}")

    web.namespace.put_secret("tls", ca.issue(web.host).files | {"ca.crt": ca.pem, "ca.key": ca.key_pem})
    helm(web, f"install theirs {chart} --wait")
    web.cluster.patch(
        web.path, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(ca.pem)}]
    )
    web.until()
    return chart


def helm(web, words):
    return paste([f"helm {words} -n {web.namespace.name} --kubeconfig={web.site.kubeconfig}"], web.folder)


@pytest.fixture
def web(pods, stack):
    """In a checkout, beside an issuer that serves something else already."""
    web = StandIn(pods)
    for name in ("helm", "examples"):
        (web.folder / name).symlink_to(ROOT / name)
    issuer = {
        "enabled": True,
        "env": {"RELOADER_SETTLE": "3s"},
        "definitions": {"other": {"signer": {"secret": "other"}}},
    }
    (web.folder / "other.yaml").write_text(json.dumps({"image": IMAGE, "issuer": issuer}))
    helm(web, "install certs ./helm -f other.yaml")
    stack.callback(helm, web, "uninstall certs theirs --ignore-not-found")
    return web


def test_the_steps_take_a_program_over_and_fail_no_admission(web, pods, ca):
    chart = install_as_gatekeeper(web, ca)
    adopt = (
        f"reloader adopt {web.reference} --values -n {web.namespace.name} --kubeconfig={web.site.kubeconfig}"
    )

    config = paste([f"{adopt} > issuer.yaml", "cat issuer.yaml"], web.folder)
    commands = re.findall(r"^# +\$ (.*)", config, re.MULTILINE)
    began = datetime.now(UTC).replace(microsecond=0)
    with Load(web.admit) as load:
        paste(commands, web.folder, CHART=f"{chart} --version=1.0.0", IMAGE=IMAGE["repository"])
        load.more(20)

    assert load.failures == []
    (pod,) = pods.rolled_out("web")
    assert began <= Pod.of(pod).started < datetime.now(UTC)
    assert "/tls is served by pod web-" in config and "has not been seen to reload" in config
    assert len(commands) == len(re.findall(r"^# \d+\. ", config, re.MULTILINE)) == 4
    server = web.cluster.get(f"/apis/apps/v1/namespaces/{web.namespace.name}/deployments/web")
    assert server["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "true"
    secret = web.cluster.get(f"{web.namespace.path}/secrets/tls")
    assert secret["metadata"]["labels"]["managed-by"] == "secrets-manager"
    assert base64.b64decode(secret["data"]["ca.crt"]).startswith(ca.pem)
    assert len(yaml.safe_load(helm(web, "get values certs -o yaml"))["issuer"]["definitions"]) == 2

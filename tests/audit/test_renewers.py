"""What the audit can tell of a renewer from the real API server: our issuer's health, and a Certificate."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

from reloader.pki.info import rfc3339
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.certs import HOUR
from tests.harness.cluster import CRDS, Namespace, rule
from tests.harness.waiting import until

DAY = 24 * HOUR


@pytest.fixture
def own_site(own_cluster, tmp_path, stack):
    return stack.enter_context(closing(Site(Namespace(own_cluster, tmp_path))))


def test_an_issuer_that_is_down_or_cannot_write_is_reported(site, hook, reloader):
    namespace, cluster = site.namespace, site.cluster
    target = {"secret": "tls", "service": "web"}
    definition = {"signer": {"secret": "ca"}, "inject": [hook.reference], "targets": [target]}
    config = json.dumps({"certificates": [definition]})
    deployment = site.issuer({"certificates": [definition]})
    name = deployment.rpartition("/")[2]
    (namespace.folder / "config").write_text(config)

    def failures():
        _, (found,) = site.audit(hook.reference)
        return found["renews"], [
            one["message"] for one in found["findings"] if one["reason"] == "not_renewed"
        ]

    assert (
        reloader("issue", "--once", "--config=config", "--settle=0", KUBECONFIG=site.kubeconfig).exit_status()
        == 0
    )
    assert failures() == (
        False,
        [f"our issuer, Deployment {namespace.name}/{name}, has no pod that is ready"],
    )

    counts = dict.fromkeys(["replicas", "readyReplicas", "availableReplicas"], 1)
    cluster.patch(f"{deployment}/status", {"status": counts})
    assert failures() == (True, [])

    cluster.patch(f"{namespace.path}/secrets/tls", {"immutable": True})
    (namespace.folder / "config").write_text(
        config.replace('"service"', '"hostnames": ["new.test"], "service"')
    )
    reloader("issue", "--config=config", KUBECONFIG=site.kubeconfig)
    assert "immutable" in until(lambda: failures()[1], "the issuer's Event")[0]


def test_what_can_be_said_without_the_secret_is_said(own_site):
    site, namespace, now = own_site, own_site.namespace, datetime.now(UTC)
    ca = certs.new_ca(start=now - 30 * DAY, end=now + 60 * DAY)
    leaf = ca.issue(site.host("web"), end=now + 175 * DAY)
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "cert-manager.io",
        "scope": "Namespaced",
        "names": {"plural": "certificates", "kind": "Certificate"},
    }
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    site.cluster.post(CRDS, {"metadata": {"name": "certificates.cert-manager.io"}, "spec": spec})
    dates = {
        "notAfter": rfc3339(leaf.certificate.not_valid_after_utc),
        "renewalTime": rfc3339(now + 115 * DAY),
    }
    certificate = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "serving"}}
    path = f"/apis/cert-manager.io/v1/namespaces/{namespace.name}/certificates"
    until(lambda: not site.attempt("POST", path, certificate | {"status": dates}), "the CRD to be served")
    hook = site.webhook(
        "web",
        site.calls("web", site.serve(leaf), ca.pem),
        annotations={"cert-manager.io/inject-ca-from": f"{namespace.name}/serving"},
        rules=[{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}],
        objectSelector={},
    )
    groups = "admissionregistration.k8s.io", "cert-manager.io"
    rights = [
        rule("", "services namespaces pods", "get list"),
        *(rule(group, "*", "get list") for group in groups),
    ]

    _, (found,) = site.audit(hook.reference, kubeconfig=namespace.kubeconfig([], rights))

    assert (found["reason"], found["secret"]) == ("ending", None) and "will not renew" in found["message"]
    unread, blocked = found["notes"]
    assert f"{namespace.name}/tls, which was not read" in unread and "on its own Secret" in blocked


def test_failed_calls_to_a_webhook_that_no_object_has_are_a_note(own_site, ca, reloader):
    hook = own_site.webhook("static", own_site.calls("gone", 443, ca.pem)).until("not found")
    own_site.cluster.delete(hook.path)

    command = reloader("audit", "--json", KUBECONFIG=own_site.kubeconfig)

    assert command.exit_status() == 0
    (note,) = json.loads(command.output())["notes"]
    assert f"calls to static.{own_site.namespace.name}.example.com have failed" in note

"""Each printed fix is pasted into a shell, and the real API server then admits.

Those that restart a pod are in tests/root/pods/test_audit_fixes.py.
"""

import base64
import json
from contextlib import closing

import pytest

from reloader.kube.client import MERGE_PATCH
from reloader.kube.resources import DEPLOYMENTS
from tests.audit.shell import paste, printed
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.cluster import ROOT, Namespace
from tests.harness.helm import Manifests, render
from tests.harness.waiting import until

PASSED = "it was not called"
ON_SECRETS = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}]


def follow(site, *hooks, **variables):
    _, commands = printed(site.kubeconfig, site.namespace.folder, *(hook.reference for hook in hooks))
    paste(commands, site.namespace.folder, **variables)
    return commands


def served_from_its_secret(site, ca):
    leaf = ca.issue(site.host("web"))
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    site.namespace.put_secret("tls", leaf.files | {"ca.crt": ca.pem})
    return site.serve(leaf)


@pytest.fixture
def own_site(own_cluster, tmp_path, stack):
    return stack.enter_context(closing(Site(Namespace(own_cluster, tmp_path))))


def add_entries(site, hook, **configs):
    first = site.cluster.get(hook.path)["webhooks"][0]
    for name, config in configs.items():
        entry = first | {"name": f"{name}.{first['name']}", "clientConfig": config, "rules": ON_SECRETS}
        site.cluster.patch(hook.path, [{"op": "add", "path": "/webhooks/-", "value": entry}])


def test_the_ca_is_copied_to_each_entry_of_that_server_and_to_no_other(site, ca):
    wrong = site.calls("web", served_from_its_secret(site, ca), certs.new_ca("other").pem)
    hook = site.webhook("web", wrong)
    add_entries(
        site,
        hook,
        stranger={"url": f"https://127.0.0.1:{site.serve(ca.issue())}", "caBundle": certs.b64(ca.pem * 2)},
        twin=wrong,
    )
    hook.until("unknown authority")

    follow(site, hook)

    hook.until(None)
    bundles = [entry["clientConfig"]["caBundle"] for entry in site.cluster.get(hook.path)["webhooks"]]
    assert list(map(base64.b64decode, bundles)) == [ca.pem, ca.pem * 2, ca.pem]


def test_the_ca_is_copied_to_a_crd_and_an_api_service(own_site, ca):
    site = own_site
    wrong = site.calls("web", served_from_its_secret(site, ca), certs.new_ca("other").pem)

    for hook in (site.crd("a", wrong), site.api_service("b", wrong)):
        hook.until("unknown authority")
        follow(site, hook)
        hook.until(None)


def test_what_an_uninstall_left_behind_is_saved_and_removed(own_site, ca):
    site, gone = own_site, own_site.calls("gone", 443, ca.pem)
    alone, mixed, crd = site.webhook("alone", gone), site.webhook("mixed", gone), site.crd("a", gone)
    aggregated = site.api_service("b", gone)
    add_entries(site, mixed, sound=site.calls("web", served_from_its_secret(site, ca), ca.pem))
    thing = {"apiVersion": "a.example.com/v1", "kind": "Thing", "metadata": {"name": "kept"}}
    crd.until("not found")
    site.cluster.post("/apis/a.example.com/v1/things", thing)

    for hook, words in ((aggregated, "404"), (alone, PASSED), (mixed, PASSED), (crd, None)):
        until(lambda hook=hook: hook.call() not in (None, PASSED))
        follow(site, hook)
        hook.until(words)

    assert (
        site.cluster.get("/apis/a.example.com/v2/things/kept")
        and len(site.cluster.get(mixed.path)["webhooks"]) == 1
    )
    assert (
        len([path for path in site.namespace.folder.glob("*.yaml") if "name: gone" in path.read_text()]) == 4
    )


def test_a_request_is_made_of_an_object_that_exists_if_none_can_be_made_up(site, ca):
    port = served_from_its_secret(site, ca)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services"]}
    selector = {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}
    hook = site.webhook(
        "web", site.calls("web", port, ca.pem, path="/gone"), rules=[rule], objectSelector=selector
    )
    service = f"{site.namespace.path}/services/web"
    until(lambda: site.attempt("PUT", f"{service}?dryRun=All", site.cluster.get(service)))
    site.cluster.patch(hook.path, [{"op": "remove", "path": "/webhooks/0/clientConfig/service/path"}])

    _, commands = printed(site.kubeconfig, site.namespace.folder, hook.reference)

    assert "denied the request" in paste(commands, site.namespace.folder, check=False)


@pytest.mark.parametrize("deployed_by", ["the chart", "the example"])
def test_our_issuer_is_run_from_outside_past_the_webhook_that_locks_it_out(site, ca, reloader, deployed_by):
    """It is down, its last leaf has expired, and the webhook guards that Secret."""
    namespace, folder = site.namespace, site.namespace.folder
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    context = site.context(ca.issue())
    hook = site.webhook("web", site.calls("web", site.listen(context)), rules=[])
    config = {
        "certificates": [
            {
                "signer": {"secret": "ca"},
                "inject": [hook.reference],
                "targets": [{"secret": "tls", "service": "web"}],
            }
        ]
    }
    if deployed_by == "the chart":
        manifests = render({"issuer": {"enabled": True, "env": {"RELOADER_SETTLE": "0s"}} | config})
    else:
        manifests = Manifests.parse((ROOT / "examples/issuer.yaml").read_text())
        manifests.one("ConfigMap")["data"]["config.yaml"] = json.dumps(config)
    for kind, path in (
        ("ConfigMap", f"{namespace.path}/configmaps"),
        ("Deployment", DEPLOYMENTS.path(namespace.name)),
    ):
        manifests.one(kind)["metadata"]["namespace"] = namespace.name
        site.cluster.post(path, manifests.one(kind))

    def load_the_secret():
        for key, value in site.cluster.get(f"{namespace.path}/secrets/tls")["data"].items():
            (folder / key).write_bytes(base64.b64decode(value))
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")

    config["certificates"][0]["targets"][0]["lifetime"] = "5s"
    (folder / "config.json").write_text(json.dumps(config))
    earlier = reloader("issue", "--once", "--config=config.json", KUBECONFIG=site.kubeconfig)
    assert earlier.exit_status() == 0, earlier.output()
    load_the_secret()
    changes = {"rules": [ON_SECRETS[0] | {"resources": ["secrets", "configmaps"]}], "objectSelector": {}}
    site.cluster.patch(
        hook.path, [{"op": "add", "path": f"/webhooks/0/{k}", "value": v} for k, v in changes.items()]
    )
    hook.until("expired")

    report, commands = printed(site.kubeconfig, folder, hook.reference)
    assert "expired" in site.attempt("PATCH", f"{namespace.path}/secrets/tls", {}, MERGE_PATCH)
    paste(commands, folder)
    load_the_secret()

    hook.until(None)
    assert site.cluster.get(hook.path)["webhooks"][0]["failurePolicy"] == "Fail"
    assert "manager reloader, and nothing renews it" in report

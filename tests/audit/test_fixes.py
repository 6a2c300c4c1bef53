"""Each printed fix is pasted into a shell, and the real API server then admits.

test_contract.py has what every fix promises, and tests/root/pods/test_audit_fixes.py has real pods.
"""

import base64
from contextlib import closing

import pytest

from tests.audit.shell import paste, printed
from tests.audit.site import Site
from tests.harness import certs
from tests.harness.cluster import Namespace
from tests.harness.waiting import until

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

    hooks = [hook.until("unknown authority") for hook in (site.crd("a", wrong), site.api_service("b", wrong))]

    follow(site, hooks[0])

    for hook in hooks:
        hook.until(None)


def test_a_leftover_api_service_is_removed_only_by_the_name_of_its_service(own_site, ca):
    hook = own_site.api_service("b", own_site.calls("gone", 443, ca.pem))
    _, commands = printed(own_site.kubeconfig, own_site.namespace.folder, hook.reference)

    paste(commands, own_site.namespace.folder, check=False, UNINSTALLED="another/program")
    assert own_site.cluster.get(hook.path)
    follow(own_site, hook, UNINSTALLED=f"{own_site.namespace.name}/gone")
    hook.until("404")


def test_a_conversion_that_names_the_wrong_namespace_is_pointed_at_its_service(own_site, ca):
    right = own_site.calls("web", served_from_its_secret(own_site, ca), ca.pem)
    hook = own_site.crd("a", right | {"service": right["service"] | {"namespace": "old"}}).until("not found")

    assert "strategy" not in str(follow(own_site, hook, UNINSTALLED="old/web"))

    hook.until(None)


def test_a_namesake_that_the_ca_bundle_refuses_is_named_and_not_called(own_site, ca):
    other = own_site.calls("web", served_from_its_secret(own_site, ca), certs.new_ca("other").pem)
    hook = own_site.webhook("web", other | {"service": other["service"] | {"namespace": "old"}})

    _, (found,) = own_site.audit(hook.reference)

    assert f"a Service of that name in {own_site.namespace.name}" in found["fix"]
    assert own_site.namespace.name + '"' not in str(found["commands"]) and "UNINSTALLED" in found["fix"]


def test_one_fault_in_two_rows_has_its_commands_once(site, ca):
    wrong = site.calls("web", served_from_its_secret(site, ca), certs.new_ca("other").pem)
    hooks = site.webhook("closed", wrong), site.webhook("open", wrong, failurePolicy="Ignore")

    report, _ = printed(site.kubeconfig, site.namespace.folder, "-n", site.namespace.name)
    follow(site, *hooks)

    assert report.count("Cause") == 2 and report.count("set -eo") == 1
    assert f"the commands under {hooks[0].reference} repair it too" in report
    for hook in hooks:
        hook.until(None)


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

"""An upgrade from each earlier release's chart."""

import json
import re
from itertools import product

import pytest
import yaml

from tests.harness.helm import CHART, HelmError, Manifests, Release, render
from tests.harness.tools import SERVER

ON = {"enabled": True}
#: The roles that the first release had.
ROLES = {"example": ON, "proxy": ON, "signer": ON | {"signerName": "example.com/a", "caSecret": "ca"}}
#: As CHANGELOG.md lists them.
WITHOUT_NEW_RIGHTS = re.findall(r"\| `([\w.]+=false)` \|", (CHART.parent / "CHANGELOG.md").read_text())


def defaults_of(chart):
    return yaml.safe_load((chart / "values.yaml").read_text())


def leaves(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def gained_since(checkout):
    before = dict(leaves(defaults_of(checkout / "helm")))
    return {path: value for path, value in leaves(defaults_of(CHART)) if path not in before}


def test_the_templates_have_the_default_of_each_value_that_a_release_lacks(checkout):
    text = (CHART / "templates/_defaults.tpl").read_text()
    later = dict(leaves(yaml.safe_load(re.search(r'laterDefaults" -}}(.*?){{', text, re.DOTALL)[1])))

    assert gained_since(checkout).items() <= later.items()
    assert later.items() <= dict(leaves(defaults_of(CHART))).items()


def test_reused_values_with_any_new_one_give_what_a_new_install_would(checkout, namespace, stack):
    release = stack.enter_context(Release(namespace, ROLES, checkout / "helm")).upgrade()
    switches = {path: value for path, value in gained_since(checkout).items() if isinstance(value, bool)}

    for path, default in switches.items():
        # Reused values keep the default that `issuer.observe` had.
        flags = "--set=audit.enabled=true,issuer.observe=true", f"--set={path}={json.dumps(not default)}"
        trial = "--reuse-values", "--dry-run=client", "--disable-openapi-validation", "--output=json"
        reused = json.loads(release.helm("upgrade", CHART, *flags, *trial))["manifest"]
        where = {"name": release.name, "namespace": namespace.name}
        afresh = render(ROLES, *flags, "--skip-tests", f"--kube-version={SERVER}", **where)
        assert Manifests.parse(reused) == afresh, path

    release.helm("upgrade", CHART, "--reuse-values", "--set=audit.enabled=true")
    deployments = f"/apis/apps/v1/namespaces/{namespace.name}/deployments"
    assert namespace.cluster.get(f"{deployments}/{release.named('audit')}")["spec"]["replicas"] == 1


def test_reused_values_with_the_old_list_are_refused_until_it_is_moved(checkout, namespace, stack):
    definition = {"signer": {"secret": "ca"}, "targets": [{"secret": "tls", "service": "webhook"}]}
    values = {"issuer": ON | {"certificates": [definition]}}
    release = stack.enter_context(Release(namespace, values, checkout / "helm")).upgrade()
    moved = {"issuer": {"definitions": {"webhook": definition}}}

    for given in (None, moved):
        with pytest.raises(HelmError, match=r"in issuer\.definitions, and set issuer\.certificates to \[\]"):
            release.helm("upgrade", CHART, "--reuse-values", values=given)
    moved["issuer"]["certificates"] = []
    release.helm("upgrade", CHART, "--reuse-values", values=moved)
    release.helm("upgrade", CHART, "--reuse-values")

    config = namespace.cluster.get(f"{namespace.path}/configmaps/{release.named('issuer')}")
    assert yaml.safe_load(config["data"]["config.yaml"])["certificates"] == [definition]


def rights(manifests):
    for role in manifests.of("Role", "ClusterRole"):
        for rule in role["rules"]:
            fields = "verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"
            yield from product([role["metadata"]["name"]], *(rule.get(field, [None]) for field in fields))


def test_each_right_that_the_chart_has_gained_can_be_turned_off(checkout):
    values = ROLES | ({"audit": ON} if "audit" in defaults_of(checkout / "helm") else {})
    before = set(rights(render(values, chart=checkout / "helm")))

    assert set(rights(render(values))) - before
    assert set(rights(render(values, *(f"--set={value}" for value in WITHOUT_NEW_RIGHTS)))) - before == set()


def test_null_still_means_no_resources():
    (audit,) = render({"audit": ON | {"resources": None}}).pod()["containers"]

    assert not audit["resources"]

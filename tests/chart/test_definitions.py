"""The issuer's definitions in the chart: how they add up, and the rights and notes that follow from them."""

import pytest
import yaml

from reloader.kube.cabundles import KINDS
from tests.harness.helm import CHART, Manifests, helm, render

HOOK = "validatingwebhookconfiguration/policy"


def definition(name, **more):
    return {"signer": {"secret": f"{name}-ca"}, "targets": [{"secret": name, "service": name}]} | more


def issuer(**values):
    return {"issuer": {"enabled": True} | values}


def definitions_in(manifests):
    return yaml.safe_load(manifests.one("ConfigMap")["data"]["config.yaml"])["certificates"]


def observed(manifests):
    """By namespace, the Services that the issuer may get."""
    return {
        role["metadata"]["namespace"]: rule["resourceNames"]
        for role in manifests.of("Role")
        for rule in role["rules"]
        if rule["resources"] == ["services"]
    }


def finds_callers(manifests):
    rules = [rule for role in manifests.of("ClusterRole") for rule in role["rules"]]
    unnamed = [rule for rule in rules if "resourceNames" not in rule and rule["verbs"] == ["list", "watch"]]
    return all(
        any(kind.group in rule["apiGroups"] and kind.plural in rule["resources"] for rule in unnamed)
        for kind in KINDS
    )


def test_several_files_add_up_with_no_key_added_and_null_removes_one(tmp_path):
    a, b, c, d = map(definition, "abcd")
    (tmp_path / "first.yaml").write_text(yaml.safe_dump(issuer(definitions={"b": b, "d": d})))

    manifests = render(issuer(definitions={"a": a, "c": c, "d": None}), f"--values={tmp_path}/first.yaml")

    assert definitions_in(manifests) == [a, b, c]


def test_observe_grants_the_services_of_the_definitions_that_dial():
    targets = [
        {"secret": "a", "service": "web"},
        {"secret": "there/b", "service": ["near", "far/away"]},
        {"secret": "c", "hostnames": ["named.far.svc", "example.com"]},
    ]
    definitions = {
        "dials": definition("a", inject=[HOOK], targets=targets),
        "injects nothing": definition("d"),
        "says no": definition("e", inject=[f"{HOOK}-2"], observe=False),
    }

    manifests = render(issuer(definitions=definitions))

    assert observed(manifests) == {"policy": ["web", "d"], "there": ["near"], "far": ["away", "named"]}
    (far,) = (role for role in manifests.of("Role") if role["metadata"]["namespace"] == "far")
    assert [rule["resources"] for rule in far["rules"]] == [["services"], ["endpointslices"]]
    assert finds_callers(manifests)
    without = render(issuer(definitions=definitions, observe=False))
    assert observed(without) == {} and not finds_callers(without)


@pytest.mark.parametrize(
    "name",
    [
        "issuer",
        "kubebuilder/component/issuer",
        "embedded/webhook",
        "embedded/conversion",
        "embedded/kopf_rbac",
    ],
)
def test_each_example_that_issues_may_find_callers(name):
    assert finds_callers(Manifests.parse((CHART.parent / f"examples/{name}.yaml").read_text()))


@pytest.mark.parametrize(
    ("ca", "adopt"),
    [({}, False), ({"lifetime": "90d"}, False), ({"adopt": True}, True), ({"external": True}, None)],
)
def test_a_signer_that_the_chart_names_is_adopted_only_on_request(ca, adopt):
    values = issuer(ca=ca, definitions={"a": definition("a")}) | {"example": {"enabled": True}}
    text = render(values).one("ConfigMap", "issuer")["data"]["config.yaml"]

    assert [each["signer"].get("adopt") for each in yaml.safe_load(text)["certificates"]] == [None, adopt]


def test_the_notes_say_how_long_an_uninstall_leaves_the_leaves():
    targets = [
        {"secret": "b", "service": "b", "lifetime": "24h"},
        {"secret": "c", "service": "c", "refresh": "1d"},
    ]
    values = issuer(definitions={"a": definition("a"), "b": definition("b", targets=targets)})

    notes = helm("install", "demo", CHART, "--dry-run=client", values=values)

    assert "Its leaves last 90d or 24h or 7d" in notes and "handBack: true" in notes

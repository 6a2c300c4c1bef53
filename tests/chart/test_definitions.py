"""The issuer's definitions in the chart: how they add up, and the rights and notes that follow from them."""

import yaml

from tests.harness.helm import CHART, helm, render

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


def test_the_list_and_the_map_add_up_with_no_key_added_and_null_removes_one(tmp_path):
    a, b, c, d = map(definition, "abcd")
    (tmp_path / "first.yaml").write_text(yaml.safe_dump(issuer(definitions={"b": b, "d": d})))

    manifests = render(
        issuer(certificates=[a], definitions={"c": c, "d": None}), f"--values={tmp_path}/first.yaml"
    )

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

    manifests = render(issuer(definitions=definitions, observe=True))

    assert observed(manifests) == {"policy": ["web"], "there": ["near"], "far": ["away", "named"]}
    (far,) = (role for role in manifests.of("Role") if role["metadata"]["namespace"] == "far")
    assert [rule["resources"] for rule in far["rules"]] == [["services"], ["endpointslices"]]
    assert observed(render(issuer(definitions=definitions))) == {}


def test_the_notes_say_how_long_an_uninstall_leaves_the_leaves():
    long_lived = definition("b", targets=[{"secret": "b", "service": "b", "lifetime": "90d"}])
    values = issuer(definitions={"a": definition("a"), "b": long_lived})

    notes = helm("install", "demo", CHART, "--dry-run=client", values=values)

    assert "Its leaves last 7d or 90d" in notes and "handBack: true" in notes

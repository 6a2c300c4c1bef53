"""The manifests and values in examples/ that put the issuer to work."""

import re
from functools import partial

import pytest
import yaml

from tests.harness.cluster import ROOT, VALIDATING
from tests.harness.fleet import Fleet
from tests.harness.helm import Manifests, render
from tests.harness.waiting import until

EXAMPLES = ROOT / "examples"
CHARTS = sorted(each.name for each in (EXAMPLES / "charts").iterdir())


def config_of(manifests):
    return manifests.one("ConfigMap")["data"]["config.yaml"]


def test_all_recipes_add_up_in_one_release_with_one_pod_and_rights_by_name(namespace, reloader, tmp_path):
    rendered = render({}, *(f"--values={EXAMPLES}/charts/{chart}/issuer.yaml" for chart in CHARTS))
    (tmp_path / "all.yaml").write_text(config_of(rendered))
    admin = namespace.cluster.write_kubeconfig(tmp_path / "admin", namespace=namespace.name)

    plan = reloader("issue", "--config=all.yaml", "--dry-run", KUBECONFIG=admin)

    assert plan.exit_status() == 0, plan.output()
    definitions = yaml.safe_load(config_of(rendered))["certificates"]
    targets = {target["secret"] for each in definitions for target in each["targets"]}
    assert len(definitions) >= len(CHARTS) > 0
    assert targets <= set(re.findall(r"create +secret/(\S+):", plan.output()))
    assert rendered.one("Deployment")["spec"]["replicas"] == 1
    rules = [rule for role in rendered.of("Role", "ClusterRole") for rule in role["rules"]]
    unnamed = {(*rule["resources"], *rule["verbs"]) for rule in rules if "resourceNames" not in rule}
    kinds = "validatingwebhookconfigurations", "mutatingwebhookconfigurations", "customresourcedefinitions"
    callers = *kinds, "apiservices", "list", "watch"
    assert unnamed == {("secrets", "create"), ("events", "create"), ("endpointslices", "list"), callers}


def test_each_chart_has_values():
    for chart in CHARTS:
        assert isinstance(yaml.safe_load((EXAMPLES / "charts" / chart / "values.yaml").read_text()), dict)


def test_the_plain_manifests_roles_are_enough_for_its_definition(namespace, reloader, tmp_path):
    text = (EXAMPLES / "issuer.yaml").read_text().replace("policy", namespace.name)
    manifests, cluster = Manifests.parse(text), namespace.cluster
    webhook = {
        "name": "no-rules.example.com",
        "clientConfig": {"service": {"name": "webhook", "namespace": namespace.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    path = namespace.own(VALIDATING, {"metadata": {"name": namespace.name}, "webhooks": [webhook]})
    manifests.apply(cluster)
    (tmp_path / "config.yaml").write_text(config_of(manifests))
    account = namespace.kubeconfig(user={"token": namespace.token(manifests.pod()["serviceAccountName"])})
    for right in (("create", "secrets"), ("patch", f"validatingwebhookconfigurations/{namespace.name}")):
        ask = partial(cluster.kubectl, "auth", "can-i", *right, kubeconfig=account, check=False)
        until(lambda ask=ask: ask().returncode == 0, "RBAC to take effect")

    issuer = reloader("issue", "--config=config.yaml", "--once", KUBECONFIG=account)

    assert issuer.exit_status() == 0, issuer.output()
    issued = cluster.get(f"{namespace.path}/secrets/webhook-server")["data"]
    assert cluster.get(path)["webhooks"][0]["clientConfig"]["caBundle"] == issued["ca.crt"]


def test_the_component_runs_the_same_pod_as_the_plain_manifest():
    plain, component = (
        Manifests.parse((EXAMPLES / name).read_text())
        for name in ("issuer.yaml", "kubebuilder/component/issuer.yaml")
    )
    assert component.pod() == plain.pod()


def test_the_component_replaces_cert_manager_and_leaves_the_manager_alone(tmp_path):
    fleet = Fleet(tmp_path)
    before, after = (fleet.run(f"kubectl kustomize config/{each}") for each in ("default", "reloader"))

    assert "cert-manager.io" in before
    assert "cert-manager.io" not in after
    before, after = Manifests.parse(before), Manifests.parse(after)
    assert after.one("Deployment", "manager") == before.one("Deployment", "manager")
    (definition,) = yaml.safe_load((fleet.folder / "config/reloader/config.yaml").read_text())["certificates"]
    rule, _ = after.one("ClusterRole", "fleet-cert-issuer")["rules"]
    assert rule["resourceNames"] == [each.partition("/")[2] for each in definition["inject"]]
    assert after.one("ClusterRoleBinding")["roleRef"]["name"] == "fleet-cert-issuer"
    assert set(re.findall(r"namespace: (\S+)", yaml.safe_dump_all(after))) == {"fleet-system"}
    assert all("namespace" in each["metadata"] for each in after.of("ConfigMap", "Deployment", "Role"))


@pytest.mark.parametrize("name", ["flux-kustomization.yaml", "flux-helmrelease.yaml"])
def test_the_flux_patches_remove_each_ca_bundle(cluster, tmp_path, name):
    spec = yaml.safe_load((EXAMPLES / "gitops" / name).read_text())["spec"]
    patches = spec.get("patches") or spec["postRenderers"][0]["kustomize"]["patches"]
    client = {"clientConfig": {"caBundle": "Cg=="}}
    shapes = {
        "ValidatingWebhookConfiguration": {"webhooks": [client]},
        "MutatingWebhookConfiguration": {"webhooks": [client]},
        "CustomResourceDefinition": {"spec": {"conversion": {"webhook": client}}},
        "APIService": {"spec": {"caBundle": "Cg=="}},
    }
    objects = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": target["name"]}} | shape
        for target in (patch["target"] for patch in patches)
        for kind, shape in shapes.items()
        if re.fullmatch(target["kind"], kind)
    ]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": ["objects.yaml"], "patches": patches})
    )

    built = cluster.kubectl("kustomize", tmp_path).stdout

    assert len(Manifests.parse(built)) >= len(patches)
    assert "caBundle" not in built

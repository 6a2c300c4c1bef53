"""For a program that has a recipe, `adopt` gives that recipe's definition and steps, or points to it."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from reloader.adopt.decide import decide
from reloader.adopt.helm import value_at
from reloader.adopt.inputs import Facts
from reloader.issuer.config.definitions import Name
from reloader.issuer.config.parse import parse_config
from reloader.kube.cabundles import Entry, Reference, ServicePort
from reloader.survey.managers.table import PROGRAMS
from reloader.survey.observations import WebhookBackend
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import read_secret
from reloader.survey.webhooks import Webhook
from reloader.webhooks.routes import Route
from tests.adopt.cases import BOTH, CA, FAR, commands, printed
from tests.audit.site import pod_spec
from tests.harness import certs
from tests.harness.cluster import ROOT

CHARTS = ROOT / "examples/charts"
#: A webhook's name in each chart. An APIService has none.
WEBHOOKS = {
    "cloudnative-pg": "vcluster.cnpg.io",
    "eck-operator": "elastic-es-validation-v1.k8s.elastic.co",
    "external-secrets": "validate.externalsecret.external-secrets.io",
    "gatekeeper": "validation.gatekeeper.sh",
    "ingress-nginx": "validate.nginx.ingress.kubernetes.io",
    "keda": "vscaledobject.kb.io",
    "knative-operator": "validation.webhook.operator.knative.dev",
    "kube-prometheus-stack": "prometheusrulemutate.monitoring.coreos.com",
    "kyverno": "validate.kyverno.svc-fail",
    "linkerd-control-plane": "linkerd-sp-validator.linkerd.io",
    "metrics-server": "",
    "vault": "vault.hashicorp.com",
    "vertical-pod-autoscaler": "vpa.k8s.io",
}
#: These keep their CA's key beside the pair.
WITH_CA_KEY = "external-secrets", "gatekeeper", "keda"
RECIPES = {program.recipe.name: program.recipe for program in PROGRAMS}
DERIVED = [name for name, recipe in RECIPES.items() if not recipe.why_not_derived]


def definition_in(values):
    (first, *_) = yaml.safe_load(values)["issuer"]["definitions"].values()
    (definition,) = parse_config(yaml.safe_dump({"certificates": [first]}).encode(), "certs", timedelta())
    return definition


def adopted(chart, secret_marks=None, labels=None, has_secret=True, **fields):
    """The chart is installed with its defaults, under the recipe's names. Only its first object is named."""
    wanted = definition_in((CHARTS / chart / "issuer.yaml").read_text())
    references = [place for place in wanted.places if isinstance(place, Reference)] or [
        Reference.parse("mutating/own")
    ]
    release = {"meta.helm.sh/release-name": "theirs", "meta.helm.sh/release-namespace": "home"}
    webhooks, backends = [], {}
    for index, reference in enumerate(references):
        target = wanted.targets[index % len(wanted.targets)]
        host = next(host for host in target.hostnames if host.endswith(".svc"))
        service = ServicePort(target.secret.namespace, host.partition(".")[0], 443)
        entry = Entry(WEBHOOKS[chart] if reference.kind.admission_type else "", "", host, CA.pem, service)
        webhooks.append(
            Webhook(reference=reference, entry=entry, annotations=release, labels=labels or {}, **fields)
        )

        leaf = CA.issue(*target.hostnames, end=FAR, usages=BOTH, key="rsa")
        files = {target.keys.cert: leaf.pem, target.keys.key: leaf.key_pem, target.keys.ca: CA.pem}
        files |= {"ca.key": CA.key_pem} if chart in WITH_CA_KEY else {}
        metadata = {
            "namespace": service.namespace,
            "name": target.secret.name,
            "annotations": release | (secret_marks or {}),
        }
        data = {key: certs.b64(value) for key, value in files.items()}
        backends[service] = WebhookBackend(
            route=Route(selector={"app": "web"}),
            pods=(Pod("pod/web", {}, pod_spec(target.secret.name)),),
            secrets=(read_secret({"metadata": metadata, "data": data}, Mount(target.secret.name)),),
        )
    if not has_secret:
        backends = {service: replace(backend, secrets=()) for service, backend in backends.items()}
    facts = Facts(
        named=(references[0],),
        webhooks=tuple(webhooks),
        backends=backends,
        signers={str(target.secret): Name("certs", RECIPES[chart].signer) for target in wanted.targets},
    )
    return wanted, decide(facts, datetime.now(UTC))


def test_every_recipe_is_known():
    """kubebuilder's is a pattern for one's own project, whose webhooks may have any name."""
    folders = {folder.name for folder in CHARTS.iterdir()} - {"kubebuilder"}

    assert set(RECIPES) == set(WEBHOOKS) == folders


@pytest.mark.parametrize("chart", RECIPES)
def test_the_recipes_values_are_its_rows_and_replace_no_list_of_the_users(chart):
    def leaves(values):
        return (
            [leaf for one in values.values() for leaf in leaves(one)]
            if isinstance(values, dict)
            else [values]
        )

    values, recipe = yaml.safe_load((CHARTS / chart / "values.yaml").read_text()), RECIPES[chart]

    assert [value_at(values, path) for path in recipe.values] == [ours for ours, _ in recipe.values.values()]
    assert len(leaves(values)) == len(recipe.values) and list not in map(type, leaves(values))
    assert definition_in((CHARTS / chart / "issuer.yaml").read_text()).signer.name == recipe.signer


@pytest.mark.parametrize("chart", DERIVED)
def test_the_definition_is_the_recipes(chart):
    wanted, decision = adopted(chart)

    values = printed(decision, values=True)

    assert definition_in(values) == wanted
    assert list(yaml.safe_load(values)["issuer"]["definitions"]) == [chart]


@pytest.mark.parametrize("chart", DERIVED)
def test_the_steps_are_the_recipes_and_each_is_a_command(chart):
    recipe = RECIPES[chart]
    theirs = ["resource-policy=keep"] * recipe.renders_certificates
    theirs += [f"--reuse-values -f examples/charts/{chart}/values.yaml"] * bool(recipe.values)
    ours = ["helm upgrade --install certs", f"reloader status certs/{recipe.signer} --wait"]
    expected = [*ours, *theirs] if recipe.is_issuer_first else [*theirs, *ours]

    text = printed(adopted(chart)[1], values=True)

    steps = [
        step for step in re.split(r"^# \d+\. ", text, flags=re.MULTILINE)[1:] if not step.startswith("Check")
    ]
    assert len(steps) == len(expected) and "by hand" not in text
    for step, words in zip(steps, expected, strict=True):
        assert words in step.partition("  $ ")[2]


@pytest.mark.parametrize("policy", ["Fail", "Ignore"])
def test_the_failure_policy_stays_though_the_charts_default_changes_with_its_jobs(policy):
    steps = " ".join(commands(adopted("kube-prometheus-stack", failure_policy=policy)[1]))

    assert ('failurePolicy="Ignore"' in steps) == (policy == "Ignore")


@pytest.mark.parametrize("chart", sorted(set(WEBHOOKS) - set(DERIVED)))
def test_a_recipe_that_cannot_be_read_off_the_cluster_is_pointed_to(chart):
    _, decision = adopted(chart, has_secret=chart == "vertical-pod-autoscaler")

    assert [f"use the recipe in examples/charts/{chart}," in str(fault) for fault in decision.obstacles] == [
        True
    ]


@pytest.mark.parametrize(
    "otherwise",
    [
        {"secret_marks": {"cert-manager.io/certificate-name": "serving"}},
        {"labels": {"helm.sh/chart": "ingress-nginx-fork-1.0"}},
    ],
    ids=["under cert-manager", "another chart"],
)
def test_a_program_that_was_installed_in_another_way_gets_the_general_steps(otherwise):
    def steps(**how):
        return " ".join(commands(adopted("ingress-nginx", **how)[1]))

    assert "examples/charts" in steps(labels={"helm.sh/chart": "ingress-nginx-4.15.1"})
    assert "examples/charts" not in steps(**otherwise) and "reloader issue" in steps(**otherwise)


def test_a_program_that_was_given_a_secret_needs_no_recipe_to_get_one():
    _, decision = adopted("vault")

    assert decision.definitions and "examples/charts" not in " ".join(commands(decision))

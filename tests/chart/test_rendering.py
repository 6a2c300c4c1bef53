"""What the chart renders, and what it refuses."""

import importlib.metadata
import re
import shutil
from datetime import timedelta

import pytest
import yaml

from reloader.issuer.config.parse import parse_config
from reloader.pki.pair import PartNames
from tests.harness.helm import (
    CHART,
    HelmError,
    Manifests,
    containers,
    documented_files,
    helm,
    render,
    variables,
)

ON = {"enabled": True}
SIGNER = ON | {"signerName": "example.com/agents", "caSecret": "agents-ca"}
EVERYTHING = {
    "example": ON,
    "signer": SIGNER,
    "proxy": ON,
    "audit": ON,
    "monitoring": {"podMonitor": ON, "prometheusRule": ON, "dashboard": ON},
}
MOUNT = {"name": "mine", "mountPath": "/run/mine"}
BY_LABEL = {"secret": "", "serverSecretName": "webhook-server", "identity": "gardenlet"}


def test_it_lints_alone_and_in_a_users_chart(users_chart):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=EVERYTHING)
    assert "0 chart(s) failed" in helm("lint", "--strict", users_chart)


def test_every_role_is_off_by_default():
    assert render({}) == []


def test_it_renders_the_same_each_time_and_no_key_or_cabundle():
    manifests = render(EVERYTHING)

    assert manifests == render(EVERYTHING)
    assert not manifests.of("Secret")
    assert "caBundle" not in manifests.one("ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]


def test_each_pod_has_its_own_account_and_the_chosen_image_and_settings():
    image = {"repository": "registry.example.com:5000/reloader", "tag": "1.10", "pullPolicy": "Always"}
    settings = {"imagePullSecrets": [{"name": "pull"}], "nodeSelector": {"pool": "true"}}

    pods = render(EVERYTHING | {"image": image, "pods": settings}).pods()

    assert len({pod["serviceAccountName"] for pod in pods}) == len(pods) == 6
    for pod in pods:
        assert settings.items() <= pod.items()
        for container in containers(pod).values():
            assert container["image"] == "registry.example.com:5000/reloader:1.10"
            assert container["imagePullPolicy"] == "Always"
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}


def test_the_default_tag_is_the_projects_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert chart["version"] == chart["appVersion"] == importlib.metadata.version("webhook-cert-reloader")
    assert render({"proxy": ON}).pod()["containers"][0]["image"].endswith(f":{chart['appVersion']}")


@pytest.mark.parametrize(
    ("image", "pulled"),
    [
        ({"repository": "ours"}, "ours:1.2.3@sha256:abc"),
        ({"repository": "ours", "tag": "1.2.3"}, "ours:1.2.3@sha256:abc"),
        ({"repository": "ours", "tag": "1.2"}, "ours:1.2"),
        ({"repository": "theirs"}, "theirs:1.2.3"),
    ],
)
@pytest.mark.slow
def test_a_packaged_charts_digest_is_for_its_own_image_alone(tmp_path, image, pulled):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    packaged = {
        "appVersion": "1.2.3",
        "annotations": {"webhook-cert-reloader/image": "ours:1.2.3@sha256:abc"},
    }
    metadata = yaml.safe_load((chart / "Chart.yaml").read_text())
    (chart / "Chart.yaml").write_text(yaml.safe_dump(metadata | packaged))

    assert render({"proxy": ON, "image": image}, chart=chart).pod()["containers"][0]["image"] == pulled


@pytest.mark.slow
def test_long_names_stay_valid_and_no_two_releases_share_an_object():
    releases = [("1." + "a" * 50 + end, namespace) for end, namespace in ("xa", "ya", "xb")]

    rendered = [each for name, at in releases for each in render(EVERYTHING, name=name, namespace=at)]

    keys = [(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in rendered]
    assert len(set(keys)) == len(keys)
    services = [name for kind, _, name in keys if kind == "Service"]
    assert all(re.fullmatch("[a-z][a-z0-9-]{,59}", name) for name in services)  # The proxy adds "-lb".


def test_a_users_chart_gets_a_native_sidecar_from_under_ten_lines_of_values(users_chart):
    pod = render({}, chart=users_chart).pod("demo")

    sidecar, webhook = containers(pod).values()
    assert documented_files()["values.yaml"].count("\n") < 10
    assert sidecar["restartPolicy"] == "Always"
    assert sidecar["startupProbe"]["httpGet"]["path"] == "/readyz"
    assert variables(sidecar)["RELOADER_SECRET"] == "demo-tls"
    assert variables(sidecar)["RELOADER_TRUST"] == "validatingwebhookconfiguration/demo"
    assert webhook["volumeMounts"] == [sidecar["volumeMounts"][0] | {"readOnly": True}]
    assert webhook["volumeMounts"][0]["mountPath"] == variables(sidecar)["RELOADER_CERT_DIR"]
    assert pod["volumes"][0]["emptyDir"]["medium"] == "Memory"


def test_an_older_cluster_gets_an_init_container(users_chart):
    pod = render({"example": ON}, "--kube-version=v1.28.9-eks-1").pod("example")

    assert [each["args"] for each in pod["initContainers"]] == [["run", "--once"]]
    assert [each["name"] for each in pod["containers"]] == ["webhook", "cert-reloader"]
    assert not any("restartPolicy" in each for each in containers(pod).values())
    with pytest.raises(HelmError, match=r"include cert-reloader\.initContainer and"):
        render({}, "--kube-version=1.28.0", chart=users_chart)


@pytest.mark.parametrize("version", ["1.28.0", "1.34.0"])
@pytest.mark.parametrize(
    ("probe", "path"),
    [({}, "/trustz"), ({"enabled": False}, None), (None, "/trustz")],
    ids=["by default", "turned off", "null"],
)
def test_readiness_follows_trust_and_the_start_never_does(version, probe, path):
    values = {"example": ON, "sidecar": {"metricsPort": 9555, "readinessProbe": probe}}

    pod = render(values, f"--kube-version={version}").pod("example")

    sidecar = containers(pod)["cert-reloader"]
    assert sidecar.get("readinessProbe", {}).get("httpGet") == (path and {"path": path, "port": 9555})
    assert sidecar["startupProbe"]["httpGet"]["path"] == "/readyz"


@pytest.mark.parametrize(
    ("trust", "variable", "names"),
    [
        ([], None, [None]),
        ("auto", None, [None]),
        ("none", "none", []),
        (["None"], "none", []),
        ("crd/things.example.com", "crd/things.example.com", [["things.example.com"]]),
    ],
)
@pytest.mark.slow
def test_the_cluster_role_follows_trust(users_chart, trust, variable, names):
    values = {"issuer": {"enabled": False}, "sidecar": {"trust": trust, "probeAddress": False}}
    manifests = render({"reloader": values}, chart=users_chart)

    settings = variables(containers(manifests.pod("demo"))["cert-reloader"])
    assert (settings.get("RELOADER_TRUST"), settings["RELOADER_PROBE_ADDRESS"]) == (variable, "off")
    assert [
        rule.get("resourceNames") for role in manifests.of("ClusterRole") for rule in role["rules"]
    ] == names


def test_the_plain_yaml_probes_as_the_chart_does():
    plain = Manifests.parse((CHART.parent / "examples/sidecar.yaml").read_text()).pod()
    charted = render({"example": ON}).pod("example")

    first, second = (containers(pod)["cert-reloader"]["readinessProbe"] for pod in (plain, charted))
    assert first == second


def test_a_users_text_stays_text(users_chart):
    text = 'a: "b" #c\n{{ .Release.Name }} $(HOME) $$'
    sidecar = {
        "secret": "",
        "labelSelector": "tier in (a, b),!old",
        "env": {"A": text, "B": 2000000, "C": False},
    }

    pod = render({"reloader": {"issuer": {"enabled": False}, "sidecar": sidecar}}, chart=users_chart).pod()

    container = containers(pod)["cert-reloader"]
    expected = {"A": text, "B": "2000000", "C": "false", "RELOADER_LABEL_SELECTOR": sidecar["labelSelector"]}
    assert expected.items() <= variables(container).items()
    assert "$$(HOME)" in container["env"][0]["value"]


def test_the_example_ignores_what_is_particular_to_the_users_pod():
    mine = {"labelSelector": "app=mine", "trust": ["apiservice/mine"], "volumeMounts": [MOUNT]}

    pod = render({"example": ON, "sidecar": mine | {"env": {"RELOADER_SETTLE": "5s"}}}).pod("example")

    assert "mine" not in str(pod)
    assert variables(containers(pod)["cert-reloader"])["RELOADER_SETTLE"] == "5s"


def test_two_aliases_give_two_webhooks_their_own_sidecar_and_rbac(users_chart, tmp_path):
    chart = shutil.copytree(users_chart, tmp_path / "chart")
    about = yaml.safe_load((chart / "Chart.yaml").read_text())
    about["dependencies"].append(about["dependencies"][0] | {"alias": "second"})
    (chart / "Chart.yaml").write_text(yaml.safe_dump(about))
    first = (chart / "templates/deployment.yaml").read_text()
    second = first.replace("Subcharts.reloader", "Subcharts.second").replace("{{ .Release.Name }}", "second")
    (chart / "templates/second.yaml").write_text(second)
    sidecar = {"serviceAccount": "second", "secret": "second-tls", "volumeMounts": [MOUNT]}

    manifests = render({"second": {"sidecar": sidecar}}, chart=chart)

    assert manifests.one("Role", "reloader-sidecar")["rules"][0]["resourceNames"] == ["demo-tls"]
    assert manifests.one("Role", "second-sidecar")["rules"][0]["resourceNames"] == ["second-tls"]
    assert containers(manifests.pod("second"))["cert-reloader"]["volumeMounts"][1:] == [MOUNT]


@pytest.mark.kubernetes_from("1.29")
def test_two_aliases_share_one_pod(users_chart, tmp_path, namespace):
    chart = shutil.copytree(users_chart, tmp_path / "chart")
    about = yaml.safe_load((chart / "Chart.yaml").read_text())
    about["dependencies"].append(about["dependencies"][0] | {"alias": "second"})
    (chart / "Chart.yaml").write_text(yaml.safe_dump(about))
    template = chart / "templates/deployment.yaml"
    twice = r"\1reloader\2\1second\2"
    template.write_text(
        re.sub(
            r'(.*"cert-reloader\.(?:sidecar|volume\w*)" .Subcharts.)reloader(.*\n)',
            twice,
            template.read_text(),
        )
    )
    sidecar = {"name": "second", "secret": ["a", "b"], "certDir": "/second", "metricsPort": 9445}

    pod = render({"second": {"sidecar": sidecar}}, chart=chart).pod("demo")

    assert {
        name: variables(each)["RELOADER_SECRET"]
        for name, each in containers(pod).items()
        if name != "webhook"
    } == {
        "cert-reloader": "demo-tls",
        "second": "a,b",
    }
    account = {"serviceAccountName": namespace.account()}
    namespace.cluster.post(
        f"{namespace.path}/pods?dryRun=All", {"metadata": {"name": "both"}, "spec": pod | account}
    )


def test_several_secrets_are_each_granted_and_other_names_reach_the_sidecar(users_chart):
    sidecar = {
        "secret": "a, {{ .Release.Name }}",
        "service": "",
        "secretKeys": ["cert", "key"],
        "fileNames": ["c", "k"],
    }

    manifests = render({"reloader": {"sidecar": sidecar, "issuer": {"enabled": False}}}, chart=users_chart)

    assert manifests.one("Role", "reloader-sidecar")["rules"][0]["resourceNames"] == ["a", "demo"]
    found = variables(containers(manifests.pod("demo"))["cert-reloader"])
    assert [found[f"RELOADER_{name}"] for name in ("SECRET", "SECRET_KEYS", "FILE_NAMES")] == [
        "a,demo",
        "cert,key",
        "c,k",
    ]


def test_the_issuer_gets_the_sidecars_keys_and_may_only_read_an_external_ca(users_chart):
    elsewhere = {"signer": {"secret": "pki/root", "external": True}}
    values = {
        "sidecar": {"secretKeys": ["cert", "key", "ca"]},
        "issuer": {"ca": {"external": True}, "definitions": {"a": elsewhere}},
    }

    manifests = render({"reloader": values}, chart=users_chart)

    text = manifests.one("ConfigMap", "issuer")["data"]["config.yaml"]
    first, second = parse_config(text.encode(), "default", timedelta(0))
    assert first.is_external and second.is_external
    assert second.targets[0].keys == PartNames("cert", "key", "ca")
    rules = [rule for role in manifests.of("Role") for rule in role["rules"]]
    for name in ("root", "demo-tls-ca"):
        assert [rule["verbs"] for rule in rules if name in rule.get("resourceNames", ())] == [
            ["get", "list", "watch"]
        ]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"exmaple": ON}, "'exmaple' not allowed"),
        ({"sidecar": {"secret": ""}}, "set exactly one of sidecar.secret"),
        ({"sidecar": {"labelSelector": "a=b"}}, "set exactly one of sidecar.secret"),
        ({"sidecar": BY_LABEL | {"identity": ""}}, "needs sidecar.identity"),
        ({"sidecar": BY_LABEL}, "may read every Secret in the namespace"),
        ({"sidecar": {"serviceAccount": ""}}, "sidecar.serviceAccount is empty"),
        ({"sidecar": {"trust": ["webhook/policy"]}}, '"webhook/policy" is not KIND/NAME'),
        ({"sidecar": {"env": {"RELOADER_SECRET": "other"}}}, "sidecar.env.RELOADER_SECRET would contradict"),
        ({"sidecar": {"readinessProbe": False}}, "/sidecar/readinessProbe"),
        ({"sidecar": {"service": ""}}, "the issuer has nothing to issue"),
        ({"issuer": {"ca": {"external": True, "lifetime": "1h"}}}, "/issuer/ca"),
        ({"issuer": {"leaf": {"lifetime": "1 year"}}}, "/issuer/leaf/lifetime"),
        (
            {"issuer": {"definitions": {"a": {"signer": {"secret": "a/b/c"}}}}},
            '"a/b/c" is not NAMESPACE/NAME',
        ),
        ({"signer": ON}, "signer.signerName is empty"),
        ({"signer": SIGNER | {"policy": "client"}}, "only the names in signer.allowedNames"),
        ({"signer": SIGNER | {"allowedNames": ["a"]}}, "do not limit the policy node-client"),
    ],
)
@pytest.mark.slow
def test_bad_values_are_refused_with_the_cause(users_chart, values, words):
    with pytest.raises(HelmError, match=re.escape(words)):
        render({"reloader": values}, chart=users_chart)


def test_the_wrong_context_is_refused_with_the_remedy(users_chart, tmp_path):
    chart = shutil.copytree(users_chart, tmp_path / "chart")
    (chart / "templates/slip.yaml").write_text('{{ include "cert-reloader.rbac" . }}')

    with pytest.raises(HelmError, match=r"pass `\.Subcharts\.ALIAS`"):
        render({}, chart=chart)

"""What `adopt` makes of a cluster, by table."""

import shlex
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml
from cryptography import x509

from reloader.issuer.config.parse import parse_config
from reloader.survey.pods import Pod
from reloader.survey.shell import Shell
from reloader.survey.webhooks import Writer
from tests.adopt.cases import (
    BOTH,
    CA,
    CERTGEN,
    LEAF,
    ON_SECRETS,
    OTHER_CA,
    OWN_CA,
    RELEASE,
    comments,
    decided,
    hook,
    outline,
    pair,
    printed,
)
from tests.audit.site import pod_spec
from tests.harness import certs
from tests.harness.helm import render as render_chart


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (LEAF.files | {"ca.crt": CA.pem}, {}),
        ({"a": LEAF.key_pem, "b": CA.pem, "c": LEAF.pem}, {"keys": {"cert": "c", "key": "a", "ca": "b"}}),
        (
            LEAF.files | {"ca.crt": OTHER_CA.pem},
            {"keys": {"cert": "tls.crt", "key": "tls.key", "ca": "issuer-ca.crt"}},
        ),
        (
            pair("web", "web.ns.svc", "*.Example.com", "::1", "web.ns.svc.corp"),
            {"hostnames": ["*.example.com", "::1", "web.ns.svc.corp"]},
        ),
        (OWN_CA.files | {"ca.crt": OWN_CA.pem}, {}),
        (LEAF.files | {"ca.crt": CA.pem, "ca.key": CA.key_pem}, {"keepPreviousCa": True}),
        (
            pair(usages=BOTH) | {"ca.crt": CA.pem},
            {"usages": ["server", "client"], "user": "leaf", "keepPreviousCa": True},
        ),
        (pair("old.ns.svc"), {"hostnames": ["old.ns.svc"]}),
        (pair(key="rsa"), {"key": "rsa-2048"}),
        (pair(key="ed25519"), {"key": "ecdsa-p384"}),
        (pair(usages=()), {"usages": ["server", "client"], "user": "leaf"}),
        (
            pair(usages=BOTH, cn="keda", groups=["ops"]),
            {"usages": ["server", "client"], "user": "keda", "groups": ["ops"]},
        ),
    ],
)
def test_the_target_keeps_what_the_leaf_has(files, expected):
    (definition,) = decided(files).definitions

    assert definition["signer"] == {"secret": "ns/tls-signer"}
    assert definition["targets"] == [
        {"secret": "ns/tls", "service": "ns/web", "key": "ecdsa-p256"} | expected
    ]


OTHER = {"mounts": {"api": pod_spec("api")}, "more": {"api": pair("api.ns.svc")}}


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"hooks": [hook(), hook("twin", "web"), hook("api")], **OTHER}, [(["web", "twin"], ["ns/tls"])]),
        (
            {
                "files": pair("web.ns.svc", "api.ns.svc"),
                "hooks": [hook(), hook("api")],
                "mounts": {"api": pod_spec("tls")},
            },
            [(["web", "api"], ["ns/tls"])],
        ),
        (
            {"hooks": [hook(), hook("web", "api"), hook("api")], **OTHER},
            [(["web", "api"], ["ns/tls", "ns/api"])],
        ),
        (
            {"hooks": [hook(), hook("api")], "named": ("web", "api"), **OTHER},
            [(["web"], ["ns/tls"]), (["api"], ["ns/api"])],
        ),
        (
            {
                "hooks": [hook(), hook("api")],
                "named": ("api", "web"),
                **OTHER,
                "mounts": {"api": pod_spec("api", "tls")},
            },
            [(["api", "web"], ["ns/api", "ns/tls"])],
        ),
        (
            {
                "files": pair("web.ns.svc", "a.test"),
                "hooks": [hook(), hook("ours", url="a.test"), hook("theirs", url="a.test", ca=OTHER_CA)],
            },
            [(["web", "ours"], ["ns/tls"])],
        ),
        (
            {"mounts": {"web": pod_spec("db", "tls")}, "more": {"db": pair(ca=OTHER_CA)}},
            [(["web"], ["ns/tls"])],
        ),
    ],
    ids=["same Service", "same Secret", "shared object", "unrelated", "one mounts both", "URL", "two pairs"],
)
def test_what_must_move_together_shares_a_signer(cluster, expected):
    assert outline(decided(**cluster)) == expected


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ({"hooks": [hook(url="a.test")]}, "calls a.test by URL"),
        ({"hooks": [hook(), hook(url="a.test")]}, "move that webhook to another one"),
        ({"hooks": [hook("other", "web")]}, "web calls no server"),
        ({"mounts": {"web": pod_spec()}}, "mount no Secret"),
        ({"files": pair("db.test", ca=OTHER_CA)}, "(tls), none has a pair that is clearly for web.ns.svc"),
        ({"files": CA.files}, "none has a pair that is clearly for"),
        ({"files": None, "mounts": {"web": pod_spec("tls", "b")}}, "(tls, b), none has a pair"),
        ({"files": {"a": LEAF.pem, "b": CA.key_pem}}, "its keys (a, b) make no pair"),
        ({"files": {"pem": LEAF.pem + LEAF.key_pem}}, "holds both the certificate and the key"),
        ({"item": {"immutable": True}}, "immutable"),
        ({"files": {"a": LEAF.pem, "b": LEAF.key_pem}, "item": {"type": "kubernetes.io/tls"}}, "Opaque"),
        ({"labels": {"managed-by": "secrets-manager", "checksum-of-config": "1"}}, "Gardener"),
        ({"hooks": [hook(writer=Writer("webhook-cert-reloader"))]}, "manages it already"),
        ({"files": CERTGEN, "hooks": [hook(writer=Writer("webhook-cert-reloader"))]}, "manages it already"),
        ({"files": pair("web.ns.svc", *(f"n{n}.test" for n in range(101)))}, "has 101 items"),
    ],
)
def test_it_gives_no_config_that_would_rest_on_a_guess(cluster, words):
    decision = decided(**cluster)

    assert decision.definitions == ()
    assert [words in str(each) for each in decision.obstacles] == [True], decision.obstacles


def written_by(name):
    return {"managedFields": [{"manager": name, "fieldsV1": {"f:data": {"f:tls.crt": {}}}}]}


def by_sub_path():
    spec = pod_spec("tls")
    spec["containers"][0]["volumeMounts"][0]["subPath"] = "tls.crt"
    return spec


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ({"files": CERTGEN}, "kube-webhook-certgen Jobs"),
        (
            {"annotations": {"cert-manager.io/certificate-name": "serving"}},
            "$ kubectl -n ns delete certificates.cert-manager.io/serving --cascade=orphan",
        ),
        (
            {"hooks": [hook(annotations={"cert-manager.io/inject-ca-from": "ns/serving"})]},
            "$ kubectl annotate validatingwebhookconfiguration/web cert-manager.io/inject-ca-from-",
        ),
        ({"annotations": {"service.beta.openshift.io/originating-service-name": "web"}}, "OpenShift's"),
        ({"files": LEAF.files | {"ca.crt": CA.pem, "ca.key": CA.key_pem}}, "Turn its rotator off"),
        ({"files": LEAF.files | {"ca.crt": CA.pem, "ca.key": CA.key_pem}}, "Leave it there"),
        ({"annotations": {"meta.helm.sh/release-name": "a"}}, "helm.sh/resource-policy=keep"),
        (
            {"annotations": {"meta.helm.sh/release-name": "a"}, "hooks": [hook(writer=Writer("helm"))]},
            "to use ns/tls as an existing Secret",
        ),
        ({"hooks": [hook(writer=Writer("argocd-controller"))]}, "Take the caBundle out of the manifests"),
        ({"hooks": [hook(annotations=RELEASE)]}, "helm get manifest a -n b"),
        ({"hooks": [hook(writer=Writer("kubectl-patch"))]}, "last written by 'kubectl-patch'"),
        ({"hooks": [hook(writer=Writer("olm"))]}, "last written by 'olm'"),
        (written_by("argocd-controller"), "Argo CD writes ns/tls"),
        (written_by("helm-controller"), "Flux writes ns/tls"),
        (written_by("olm"), "OLM writes ns/tls"),
        (written_by("vault-sync"), "'vault-sync' last wrote ns/tls"),
        ({"ownerReferences": [{"kind": "Job", "name": "a"}]}, "would be deleted with 'Job/a'"),
        ({"mounts": {"web": by_sub_path()}}, "by subPath in pod/web"),
        ({"pods": [Pod("pod/peer", {}, pod_spec("tls"))]}, "is also mounted by pod/peer"),
        ({"files": pair(usages=BOTH)}, "holds a client certificate too"),
        ({"files": LEAF.files | {"keystore.jks": b"?"}}, "other keys of ns/tls (keystore.jks)"),
        ({"files": pair(key="ed25519")}, "what the old one has: a key of type ed25519"),
        ({"files": pair(usages=BOTH, cn="a\nb")}, "what the old one has: the subject"),
        ({"files": pair(end=None)}, "Finish before"),
        ({"files": pair(ca=OTHER_CA)}, "calls may be failing already"),
        ({"hooks": [hook(ca=None)]}, "no CA to keep"),
        (
            {"hooks": [replace(hook(), entry=replace(hook().entry, is_verified=False))]},
            "insecureSkipTLSVerify",
        ),
        ({"hooks": [hook(scope=ON_SECRETS)]}, "fails closed on Secrets in ns"),
        ({"files": None}, "Not known: - Secret ns/tls does not exist"),
    ],
)
def test_a_comment_appears_where_it_applies_and_only_there(cluster, words):
    assert words in comments(decided(**cluster))
    assert words not in comments(decided())


@pytest.mark.parametrize(
    "fields",
    [
        {"scope": ON_SECRETS, "failure_policy": "Ignore"},
        {"scope": ON_SECRETS | {"namespaceSelector": {"matchLabels": {"team": "b"}}}},
    ],
)
def test_a_webhook_that_lets_the_issuer_write_needs_no_warning(fields):
    assert "fails closed" not in comments(decided(hooks=[hook(**fields)]))


def test_a_name_that_the_issuer_cannot_give_is_reported():
    names = [x509.DNSName("web.ns.svc"), x509.DNSName("a b"), x509.UniformResourceIdentifier("spiffe://a")]
    leaf = certs.make("leaf", issuer=CA, extensions=[(x509.SubjectAlternativeName(names), False)])

    assert "names that are no hosts, such as URIs, the name 'a b'" in comments(decided(leaf.files))


def test_text_from_the_cluster_stays_text():
    odd = "x\nclusterDomain: a\r\x85\u2028\x1b[2J $(id) '"
    leaf = CA.issue("web.ns.svc", "y", "1e3", "null", usages=BOTH, cn="{{ a }}: #b", groups=["n", "~", "0o7"])
    decision = decided(
        {"y": leaf.pem, "1e3": leaf.key_pem},
        hooks=[hook(writer=Writer(odd), annotations=dict.fromkeys(RELEASE, odd))],
        annotations={"cert-manager.io/certificate-name": odd},
        ownerReferences=[{"kind": "Job", "name": odd}],
        facts={"shell": Shell("my lab; $(id)", "a\nb")},
    )

    config = printed(decision, context="my lab; $(id)", kubeconfig="a\nb")
    values = yaml.safe_load(printed(decision, values=True, namespace="ns"))

    assert all(line.isprintable() for line in config.split("\n"))
    assert yaml.safe_load(config) == {"certificates": list(values["issuer"]["definitions"].values())}
    commands = [shlex.split(line.partition("$ ")[2]) for line in config.splitlines() if "  $ " in line]
    assert {each[-1] for each in commands[2:-1]} == {"--context=my lab; $(id)"}
    assert not any("delete" in each or "helm" in each for each in commands)
    ((target,),) = (each.targets for each in parse_config(config.encode(), "", timedelta()))
    assert (target.user, target.groups) == ("{{ a }}: #b", ("0o7", "n", "~"))
    assert (target.keys.cert, target.keys.key) == ("y", "1e3")
    assert {"y", "1e3", "null"} < set(target.hostnames)


def test_the_chart_makes_the_same_config_of_the_values(tmp_path):
    leaf = CA.issue("web.ns.svc", "y", "1e3", usages=BOTH, cn="{{ a }}: #b", groups=["n", "0o7"])
    decision = decided({"y": leaf.pem, "1e3": leaf.key_pem})
    (tmp_path / "values.yaml").write_text(printed(decision, values=True, namespace="ns"))

    manifests = render_chart(None, f"--values={tmp_path}/values.yaml")

    configs = manifests.one("ConfigMap")["data"]["config.yaml"], printed(decision)
    assert len({parse_config(each.encode(), "", timedelta()) for each in configs}) == 1
    assert parse_config(configs[0].encode(), "", timedelta())[0].settle == timedelta(minutes=5)
    assert any(
        "endpointslices" in rule["resources"]
        for role in manifests.of("Role", "ClusterRole")
        for rule in role["rules"]
    )

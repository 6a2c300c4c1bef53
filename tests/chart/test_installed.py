"""The chart on the real API server. There is no kubelet, so each container runs as a process."""

import base64
import re
import ssl
from contextlib import closing, suppress

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.audit.site import Site
from tests.harness import certs
from tests.harness.cluster import ROOT, VALIDATING, Namespace, Refused, rule, unique
from tests.harness.helm import CHART, Manifests, Release, containers, render, restrict, variables
from tests.harness.manual import README, snippets
from tests.harness.tools import SERVER
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Webhook

ON = {"enabled": True}
PEM = serialization.Encoding.PEM
CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


@pytest.fixture
def install(namespace, stack):
    def install(values):
        release = stack.enter_context(Release(namespace, values)).upgrade()
        # The API server hears of RBAC objects in order, so once a later grant is in force, these are too.
        probe = [rule("", "pods", "get")]
        namespace.account(probe, probe)
        return release

    return install


@pytest.fixture
def start(namespace, reloader, tmp_path):
    """Runs a Deployment's container with its arguments, variables, mounted files and account."""

    def start(deployment, name, **overrides):
        pod = pod_of(namespace, deployment)
        container, root = containers(pod)[name], tmp_path / unique(name)
        settings = variables(container) | {"RELOADER_METRICS_ADDRESS": "127.0.0.1:0"}
        for mount in container.get("volumeMounts", []):
            (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
            root.mkdir()
            for file, content in files_of(namespace, volume).items():
                (root / file).write_bytes(content)
            settings = {key: value.replace(mount["mountPath"], str(root)) for key, value in settings.items()}
        kubeconfig = namespace.kubeconfig(user={"token": namespace.token(pod["serviceAccountName"])})
        process = reloader(*container["args"], KUBECONFIG=kubeconfig, **settings | overrides)
        process.mounted, process.kubeconfig = root, kubeconfig
        return process

    return start


def pod_of(namespace, deployment):
    path = f"/apis/apps/v1/namespaces/{namespace.name}/deployments/{deployment}"
    return namespace.cluster.get(path)["spec"]["template"]["spec"]


def files_of(namespace, volume):
    if "secret" in volume:
        return secret_data(namespace, volume["secret"]["secretName"])
    if source := volume.get("configMap"):
        data = namespace.cluster.get(f"{namespace.path}/configmaps/{source['name']}")["data"]
        paths = {item["key"]: item["path"] for item in source.get("items", [])} or {key: key for key in data}
        return {path: data[key].encode() for key, path in paths.items()}
    return {}


def secret_data(namespace, name):
    secret = namespace.cluster.get(f"{namespace.path}/secrets/{name}") or {}
    return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}


def may(namespace, account, verb, resource, name="", group=""):
    attributes = {"verb": verb, "group": group, "resource": resource, "name": name}
    spec = {
        "user": f"system:serviceaccount:{namespace.name}:{account}",
        "resourceAttributes": attributes | {"namespace": namespace.name},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return namespace.cluster.post(reviews, {"spec": spec})["status"]["allowed"]


def assert_never_forbidden(process):
    assert not [record for record in process.records() if record.get("reason") == "forbidden"]


def assert_exported(process, role):
    """Each metric in an alert or a panel belongs to one role, and that role's process must export it."""
    owners = {"reloader_issuer_": "issuer", "reloader_csr_": "signer", "reloader_proxy_": "proxy"}
    owners |= {"reloader_audit_": "audit", "reloader_ca_": "signer"}
    text = "".join((CHART / "files" / name).read_text() for name in ("alerts.yaml", "dashboard.json"))
    named = {
        metric
        for metric in re.findall(r"\b(?:reloader|process)_\w+", text)
        if role == next((owner for prefix, owner in owners.items() if metric.startswith(prefix)), "sidecar")
    }
    assert named

    def missing():
        exposition = process.answers("/metrics", 200).data.decode()
        return named - set(re.findall(r"^# TYPE (\w+)", exposition, re.MULTILINE))

    process.until(lambda: not missing(), lambda: f"it exported {missing()}")


def published(sidecar):
    with suppress(FileNotFoundError):
        return (sidecar.mounted / "tls.crt").read_bytes()


def test_the_example_works_under_its_rbac_and_keeps_its_ca_through_upgrades(namespace, install, start, stack):
    values = {"example": ON, "issuer": {"observe": True}}
    release, cluster, port = install(values), namespace.cluster, free_port()
    example = release.named("example")

    def trust():
        (webhook,) = cluster.get(f"{VALIDATING}/{example}.{namespace.name}")["webhooks"]
        return base64.b64decode(webhook["clientConfig"].get("caBundle", ""))

    issuer = start(release.named("issuer"), "issuer")
    sidecar = start(example, "cert-reloader", RELOADER_PROBE_ADDRESS=f"127.0.0.1:{port}").wait_ready()
    stack.enter_context(Webhook(sidecar.mounted, port))
    sidecar.shows("reloader_served_matches", 1)

    assert issuer.until(trust, "it injected the CA") == secret_data(namespace, f"{example}-ca")["tls.crt"]
    assert may(namespace, example, "list", "secrets", example)
    for verb, name in [("list", f"{example}-ca"), ("get", f"{example}-ca"), ("list", ""), ("watch", "")]:
        assert not may(namespace, example, verb, "secrets", name)
    assert may(namespace, example, "create", "events")
    assert not may(namespace, release.named("issuer"), "get", "secrets", "someone-elses")
    assert_exported(issuer, "issuer")
    assert_exported(sidecar, "sidecar")
    for process in (issuer, sidecar):
        assert_never_forbidden(process)

    issuer.kill()  # Or it would mend what a step broke.
    signer = secret_data(namespace, f"{example}-ca")
    for step in (
        lambda: release.upgrade(values=values | {"image": {"tag": "next"}}),
        lambda: release.helm("rollback", "1"),
        lambda: release.render("--skip-tests", f"--kube-version={SERVER}").apply(cluster),
    ):
        step()
        assert trust() == signer["tls.crt"]
        assert secret_data(namespace, f"{example}-ca") == signer


def test_the_issuer_reaches_every_kind_of_object_that_its_definitions_name(
    namespace, install, start, reloader, tmp_path
):
    other = Namespace(namespace.cluster, tmp_path)
    kinds = "validatingwebhookconfiguration", "MutatingWebhookConfigurations", "crd", "apiservice"
    definition = {
        "signer": {"secret": "ca"},
        "bundle": {"configMap": f"{other.name}/trust"},
        "inject": [f"{kind}/{namespace.name}" for kind in kinds],
        "targets": [{"secret": f"{other.name}/client", "user": "no", "groups": ["1e3"]}],
    }
    second = {"signer": {"secret": "other-ca"}, "bundle": {"secret": "roots", "key": "tls.crt"}}
    release = install(
        {"issuer": ON | {"definitions": {"a": definition, "b": second}, "env": {"RELOADER_SETTLE": "0s"}}}
    )

    issuer = start(release.named("issuer"), "issuer")
    first = issuer.until(lambda: secret_data(other, "client"), "it issued the leaf")
    rotate = reloader("rotate", "ca", KUBECONFIG=issuer.kubeconfig)

    assert rotate.exit_status() == 0, rotate.output()
    issuer.until(lambda: secret_data(other, "client")["tls.crt"] != first["tls.crt"], "it rotated the CA")
    issuer.until(
        lambda: (namespace.cluster.get(f"{other.path}/configmaps/trust") or {}).get("data"),
        "it wrote the bundle",
    )
    issuer.until(lambda: secret_data(namespace, "roots"), "it wrote the bundle Secret")
    issuer.until(lambda: namespace.cluster.get(f"{other.path}/events")["items"], "it recorded an Event")
    assert_never_forbidden(issuer)


@pytest.mark.kubernetes_from("1.29")
def test_a_sidecar_that_selects_by_label_in_a_users_chart(namespace, start, users_chart, ca):
    by_label = {"secret": "", "serverSecretName": "webhook", "identity": "test", "trust": []}
    values = {"reloader": {"issuer": {"enabled": False}, "sidecar": by_label | {"probeAddress": ""}}}
    manifests = render(values, chart=users_chart, namespace=namespace.name)
    # Not the webhook configuration, which would judge the other tests' Secrets.
    harmless = Manifests(each for each in manifests if each["kind"] != "ValidatingWebhookConfiguration")
    harmless.apply(namespace.cluster, f"--namespace={namespace.name}")
    until(lambda: may(namespace, "demo", "watch", "secrets"), "RBAC to take effect")
    until(lambda: may(namespace, "demo", "watch", "apiservices", group="apiregistration.k8s.io"))
    sidecar = start("demo", "cert-reloader")

    for leaf in (ca.issue(), ca.issue()):
        namespace.rotate(leaf.files)
        until(lambda pem=leaf.pem: published(sidecar) == pem, "the leaf on disk")
    assert_never_forbidden(sidecar)


def test_the_signer_approves_and_signs_under_its_rbac(namespace, install, start, ca):
    namespace.put_secret("nodes-ca", ca.files)
    name = f"example.com/{namespace.name}"
    signer = ON | {"signerName": name, "caSecret": "nodes-ca", "approveGroup": "system:masters"}
    release = install({"signer": signer})
    running = start(release.named("signer"), "signer")
    subject = x509.Name.from_rfc4514_string(f"CN=system:node:{namespace.name},O=system:nodes")
    request = x509.CertificateSigningRequestBuilder(subject).sign(certs.new_key(), hashes.SHA256())
    spec = {"signerName": name, "usages": ["client auth"], "request": certs.b64(request.public_bytes(PEM))}

    path = namespace.own(CSRS, {"metadata": {"name": namespace.name}, "spec": spec})

    issued = running.until(lambda: namespace.cluster.get(path)["status"].get("certificate"), "it signed")
    x509.load_pem_x509_certificate(base64.b64decode(issued)).verify_directly_issued_by(ca.certificate)
    events = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={namespace.name}"
    running.until(lambda: namespace.cluster.get(events)["items"], "it recorded an Event")
    assert not may(namespace, release.named("signer"), "sign", "signers", "a.b/other", "certificates.k8s.io")
    assert_exported(running, "signer")
    assert_never_forbidden(running)


@pytest.mark.kubernetes_from("1.28")
def test_the_proxy_serves_and_keeps_its_service_under_its_rbac(namespace, install, start, ca):
    cluster, port = namespace.cluster, free_port()
    callers = {"metadata": {"name": "callers"}, "data": {"bundle.pem": ca.pem.decode()}}
    cluster.post(f"{namespace.path}/configmaps", callers)
    proxy = ON | {"mode": "enabled", "clientCA": {"configMap": "callers", "key": "bundle.pem"}}
    release = install({"proxy": proxy})
    name = release.named("proxy")
    running = start(name, "proxy", RELOADER_LISTEN_ADDRESS=f"127.0.0.1:{port}").wait_ready()

    def whoami(**user):
        authority = {"certificate_authority_data": certs.b64(secret_data(namespace, f"{name}-ca")["ca.crt"])}
        server = {"server": f"https://127.0.0.1:{port}", "tls_server_name": "impersonation-proxy"}
        kubeconfig = namespace.kubeconfig(user=user, **authority, **server)
        return cluster.kubectl("auth", "whoami", kubeconfig=kubeconfig).stdout

    crt, key = ca.issue(cn="ada", usages=[certs.CLIENT]).write(namespace.folder)
    assert " ada\n" in whoami(**{"client-certificate": str(crt), "client-key": str(key)})
    assert (account := namespace.account(rules=[])) in whoami(token=namespace.token(account))
    balancer = f"{namespace.path}/services/{name}-lb"
    selector = running.until(lambda: cluster.get(balancer), "it made its Service")["spec"]["selector"]
    assert selector == cluster.get(f"{namespace.path}/services/{name}")["spec"]["selector"]
    assert_exported(running, "proxy")
    assert_never_forbidden(running)

    namespace.put_secret("own-pair", (leaf := ca.issue()).files)
    release.upgrade(values={"proxy": proxy | {"endpoint": "127.0.0.1", "tlsSecret": "own-pair"}})
    running.until(lambda: not cluster.get(balancer), "it deleted its Service")
    running.until(
        lambda: ssl.get_server_certificate(("127.0.0.1", port)).encode() == leaf.pem, "it served ours"
    )
    until(lambda: not may(namespace, name, "create", "secrets"), "it to lose what it no longer needs")


def test_the_audit_only_reads_and_reads_no_secret_unless_asked(namespace, install, start, ca, stack):
    site = stack.enter_context(closing(Site(namespace)))
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    site.webhook("web", site.calls("web", 443, ca.pem))
    name = install({"audit": ON}).named("audit")

    running = start(name, "audit", RELOADER_NAMESPACE=namespace.name).wait_ready()

    report = running.reports(webhooks=lambda found: [each["reason"] for each in found] == ["no_endpoints"])
    assert not report["missed"]
    assert_exported(running, "audit")
    assert not any(may(namespace, name, verb, "secrets") for verb in ("get", "list", "watch"))
    rules = render({"audit": ON | {"readSecrets": True}}).one("ClusterRole")["rules"]
    assert {verb for each in rules for verb in each["verbs"]} == {"get", "list", "watch"}
    assert [each["verbs"] for each in rules if "secrets" in each.get("resources", [])] == [["get"]]
    fewer = render({"audit": ON | {"readMetrics": False, "watch": False}}).one("ClusterRole")["rules"]
    assert not any("watch" in each["verbs"] or "nonResourceURLs" in each for each in fewer)
    assert "proxy" not in str(rules)


@pytest.mark.kubernetes_from("1.29")
def test_every_pod_passes_the_restricted_level_and_chooses_no_id_that_openshift_assigns(
    namespace, users_chart
):
    plain = "sidecar.yaml", "issuer.yaml", "embedded/webhook.yaml", "kubebuilder/component/issuer.yaml"
    values = {"example": ON, "proxy": ON, "signer": ON | {"signerName": "example.com/a", "caSecret": "ca"}}
    pods = [
        *render(values | {"audit": ON}).pods(),
        render(values, "--kube-version=1.28.0").pod("example"),
        render({}, chart=users_chart).pod("demo"),
        *(Manifests.parse((ROOT / "examples" / name).read_text()).pod() for name in plain),
        *map(yaml.safe_load, snippets(README, "yaml")),
    ]
    account = namespace.account(rules=[])
    restrict(namespace)

    def refusal(spec):
        pod = {"metadata": {"name": "trial"}, "spec": spec | {"serviceAccountName": account}}
        try:
            namespace.cluster.post(f"{namespace.path}/pods?dryRun=All&fieldValidation=Strict", pod)
        except Refused as error:
            return str(error)
        return ""

    until(lambda: "violates PodSecurity" in refusal(pods[0] | {"hostPID": True}), "the level to apply")
    assert [refusal(pod) for pod in pods] == [""] * 13
    assert not re.findall("fsGroup|runAsUser", str(pods))

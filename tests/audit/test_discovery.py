"""From a webhook's entry to its pods, Secret and manager, on the real API server. Nothing is dialled."""

import pytest
from cryptography import x509

from reloader.kube.cabundles import Reference
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.pki.pair import PartNames
from reloader.survey.discovery import MOST_SECRETS, Discovery
from reloader.survey.managers import manager_of
from reloader.survey.managers.row import Installation
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import read_secret, serving_secret
from tests.audit import cases
from tests.audit.site import Site, pod_spec
from tests.harness import certs


def managed_by(secret, webhook=None):
    found = manager_of(Installation(webhook or cases.webhook(), secret))
    return found and found.name


async def discover(site, name, kubeconfig=None):
    async with connect(default_loader(str(kubeconfig or site.kubeconfig))) as client:
        discovery = Discovery(client)
        (webhook,), _ = await discovery.webhooks([Reference.parse(name)])
        return webhook, await discovery.backend(webhook.entry), discovery.missed


async def test_it_finds_the_secret_of_a_pod_that_never_ran_and_the_last_writer(namespace, ca):
    site = Site(namespace)
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    site.pod("web", "password", "pair")
    leaf = ca.issue(site.host("web"))
    namespace.put_secret("password", {"password": b"hunter2"})
    namespace.put_secret("pair", {"ca": ca.pem, "cert": leaf.pem, "key": leaf.key_pem})
    hook = site.webhook("web", site.calls("web"))
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": certs.b64(ca.pem)}]
    namespace.cluster.patch(f"{hook.path}?fieldManager=argocd", patch)

    webhook, backend, missed = await discover(site, hook.reference)

    assert [(pod.name, pod.trouble) for pod in backend.pods] == [("pod/web", "Pending")]
    found = serving_secret(backend.secrets, site.host("web"))
    assert (found.name, found.parts) == (f"{namespace.name}/pair", PartNames("cert", "key", "ca"))
    assert (found.writer.name, managed_by(found, webhook), webhook.writer.name, missed) == (
        "python-urllib3",
        "certgen",
        "argocd",
        {},
    )


async def test_it_finds_the_secret_of_a_workload_with_no_pods(namespace):
    site = Site(namespace)
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    for name in ("other", "web"):
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod_spec(f"{name}-tls")}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        path = f"/apis/apps/v1/namespaces/{namespace.name}/deployments"
        namespace.cluster.post(path, {"metadata": {"name": name}, "spec": spec})

    _, backend, _ = await discover(site, site.webhook("web", site.calls("web")).reference)

    assert [(pod.name, pod.trouble) for pod in backend.pods] == [("deployment/web", "scaled to 0")]
    assert [(one.name, one.exists) for one in backend.secrets] == [(f"{namespace.name}/web-tls", False)]


async def test_it_reads_only_so_many_secrets_and_says_so(namespace, relay):
    site = Site(namespace)
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    site.pod("web", *(f"s{number}" for number in range(1000)))
    kubeconfig = namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)

    _, _, missed = await discover(site, site.webhook("web", site.calls("web")).reference, kubeconfig)

    assert sum("/secrets/" in seen.path for seen in relay.seen) == MOST_SECRETS
    assert "use 1,000 Secrets" in missed["get secrets"].cause


@pytest.mark.parametrize(
    ("variable", "followed"),
    [
        ({"name": "RELOADER_NAMESPACE", "value": "other"}, ["other"]),
        (
            {"name": "RELOADER_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            [None],
        ),
        ({"name": "RELOADER_NAMESPACE", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}, []),
        ({"name": "RELOADER_SOURCE_KUBECONFIG", "value": "/seed"}, []),
    ],
)
def test_a_sidecars_secret_is_looked_for_where_the_sidecar_looks(variable, followed):
    pod = Pod("pod/a", {}, {"containers": [{"env": [{"name": "RELOADER_SECRET", "value": "tls"}, variable]}]})

    assert [mount.namespace for mount in pod.mounts] == followed


def test_a_reason_for_waiting_is_cut_short():
    status = {"containerStatuses": [{"state": {"waiting": {"reason": "x" * 200_000}}}]}

    assert len(Pod.of({"metadata": {"name": "a"}, "spec": {}, "status": status}).trouble) <= 100


def secret(data, name="tls", **metadata):
    encoded = {key: certs.b64(value) for key, value in data.items()}
    return read_secret({"metadata": {"name": name} | metadata, "data": encoded}, Mount(name))


@pytest.mark.parametrize(
    ("names", "manager"),
    [
        (("tls.crt", "tls.key", "ca.crt"), None),
        (("apiserver.crt", "apiserver.key"), None),
        (("cert", "key", "ca"), "certgen"),
        (("server-cert.pem", "server-key.pem", "ca-cert.pem"), "itself"),
        (("tls.crt", "tls.key", "ca.crt", "ca.key"), "itself"),
    ],
)
def test_the_keys_are_found_by_their_content(ca, names, manager):
    leaf = ca.issue("web")
    found = secret(dict(zip(names, (leaf.pem, leaf.key_pem, ca.pem, ca.key_pem), strict=False)))

    assert found.parts == PartNames(*(*names, None)[:3])
    assert found.chain.leaf == leaf.parsed
    assert managed_by(found) == manager


@pytest.mark.parametrize("names", [("tls.crt", "tls.key", "ca.crt"), ("cert", "key", "ca")])
def test_a_leaf_that_is_its_own_ca_is_served_from_the_other_key(names):
    leaf = certs.make("web")

    found = secret(dict(zip(names, (leaf.pem, leaf.key_pem, leaf.pem), strict=True)))

    assert found.parts == PartNames(*names)


GARDENER = {"managed-by": "secrets-manager"}
INJECTED = {"cert-manager.io/inject-ca-from": "a/b"}
HELM = {"annotations": {"meta.helm.sh/release-name": "a"}}


@pytest.mark.parametrize(
    ("on_secret", "on_object", "writer", "manager"),
    [
        ({"annotations": {"cert-manager.io/certificate-name": "a"}}, {}, "helm", "cert-manager"),
        ({}, INJECTED, "kubectl", "cert-manager"),
        ({}, {"service.beta.openshift.io/inject-cabundle": "true"}, "kubectl", "openshift"),
        ({"labels": GARDENER | {"checksum-of-config": "1"}}, {}, "kubectl", "gardener"),
        ({}, INJECTED, "cainjector", "cert-manager"),
        ({}, {}, "webhook-cert-reloader", None),
        ({}, {}, "kyverno", "kyverno"),
        (HELM, {}, "helm", "helm"),
        (HELM, {}, "operator", None),
    ],
)
def test_the_manager_is_known_by_its_marks(ca, on_secret, on_object, writer, manager):
    webhook = cases.webhook(annotations=on_object, writer=writer)

    assert managed_by(secret(ca.issue("web").files, **on_secret), webhook) == manager


def test_the_servers_secret_is_the_one_served_or_else_one_for_the_host_and_never_a_guess(ca):
    names = [(x509.SubjectAlternativeName([x509.DNSName("web")]), False)]
    certificates = {"db": ca.issue("db"), "web": ca.issue("web"), "mesh": certs.new_ca(extensions=names)}
    db, web, mesh = (secret(one.files, name) for name, one in certificates.items())

    assert serving_secret([mesh, db, web], "web") is web
    assert serving_secret([mesh, db], "web") is None
    assert serving_secret([web, db], "web", [db.chain]) is db
    assert serving_secret([web, mesh], "web", [mesh.chain]) is mesh


def test_the_issuers_copies_are_no_pair_and_no_evidence(ca):
    old, new = ca.issue("web"), certs.new_ca().issue("web")
    replaced = old.files | {"ca.crt": ca.pem, "ca.key": ca.key_pem}
    copies = {
        prefix + key: value for prefix in ("replaced.", "replaced-last.") for key, value in replaced.items()
    }

    found = secret({"x.crt": new.pem, "x.key": new.key_pem} | copies)

    assert (found.chain.leaf, found.keys, found.has_ca_key) == (new.parsed, ("x.crt", "x.key"), False)
    assert secret(copies).leaf is None

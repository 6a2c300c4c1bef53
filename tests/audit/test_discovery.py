"""From a webhook's entry to its pods, Secret and manager, on the real API server. Nothing is dialled."""

import pytest

from reloader.audit.discovery import Discovery
from reloader.audit.managers import manager_of
from reloader.audit.pods import Mount
from reloader.audit.secrets import read_secret, serving_secret
from reloader.audit.webhooks import Webhook, Writer
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.pki.pair import PartNames
from tests.audit.site import Site, pod_spec
from tests.harness import certs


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
    assert backend.secret.name == f"{namespace.name}/pair"
    assert backend.secret.parts == PartNames("cert", "key", "ca")
    assert (manager_of(webhook, backend.secret), webhook.writer.name, missed) == ("certgen", "argocd", {})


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
    assert (backend.secret.name, backend.secret.exists) == (f"{namespace.name}/web-tls", False)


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
    assert found.chain.leaf == leaf.certificate
    assert manager_of(Webhook(reference=None, entry=None), found) == manager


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
        ({}, INJECTED, "webhook-cert-reloader", "reloader"),
        (HELM, {}, "helm", "helm"),
        (HELM, {}, "operator", None),
    ],
)
def test_the_manager_is_known_by_its_marks(ca, on_secret, on_object, writer, manager):
    webhook = Webhook(
        reference=None, entry=Entry("", "", "web", b""), annotations=on_object, writer=Writer(writer)
    )

    assert manager_of(webhook, secret(ca.issue("web").files, **on_secret)) == manager


def test_of_several_pairs_the_one_for_the_host_serves_and_otherwise_none_is_guessed(ca):
    metrics, web = (secret(ca.issue(name).files, name) for name in ("metrics", "web"))

    assert serving_secret([metrics, web], "web") is web
    assert serving_secret([metrics, web], "renamed") is None
    assert serving_secret([web], "renamed") is web

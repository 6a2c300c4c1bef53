"""examples/kubebuilder moves a running project off cert-manager, by the commands in docs/takeover.md."""

import base64
import socket
import ssl
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from tests.harness import certs, images
from tests.harness.cluster import CRDS, MUTATING, VALIDATING, unique
from tests.harness.fleet import Fleet
from tests.harness.helm import restrict
from tests.harness.pods import address, names
from tests.harness.webhook import Load

pytestmark = pytest.mark.timeout(900)

MANAGER = "fleet-controller-manager"
#: By Secret: its Certificate, its Service and the manager's port.
SERVERS = {
    "webhook-server-cert": ("fleet-serving-cert", "fleet-webhook-service", 9443),
    "metrics-server-cert": ("fleet-metrics-certs", f"{MANAGER}-metrics-service", 8443),
}
CA_BUNDLES = {
    f"{VALIDATING}/fleet-validating-webhook-configuration": "/webhooks/0/clientConfig/caBundle",
    f"{MUTATING}/fleet-mutating-webhook-configuration": "/webhooks/0/clientConfig/caBundle",
    f"{CRDS}/ships.fleet.example.com": "/spec/conversion/webhook/clientConfig/caBundle",
}
QUICK_SETTLE = """patches:
  - target: {kind: Deployment, name: cert-issuer}
    patch: '- {op: add, path: /spec/template/spec/containers/0/args/-, value: --settle=3s}'
"""


def self_signed(host):
    """As cert-manager's SelfSigned issuer makes it: no subject, no CA, and its own trust anchor."""
    key, nobody, now = certs.new_key("rsa"), x509.Name([]), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        nobody, nobody, key.public_key(), x509.random_serial_number(), now - certs.HOUR, now + 24 * certs.HOUR
    )
    builder = builder.add_extension(x509.BasicConstraints(False, None), True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), True)
    return certs.Cert(builder.sign(key, hashes.SHA256()), key)


def define_cert_manager(namespace):
    for kind in ("Certificate", "Issuer"):
        plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        spec = {"group": "cert-manager.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        name = f"{plural}.cert-manager.io"
        namespace.own(CRDS, {"metadata": {"name": name}, "spec": spec | {"versions": [version]}})
        namespace.cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")


def issue_as_cert_manager(namespace):
    """Leave what it does, with --enable-certificate-owner-ref."""
    cluster = namespace.cluster
    certificates = f"/apis/cert-manager.io/v1/namespaces/{namespace.name}/certificates"
    leaves = {}
    for secret, (name, service, _) in SERVERS.items():
        leaves[secret] = leaf = self_signed(f"{service}.{namespace.name}.svc")
        uid = cluster.get(f"{certificates}/{name}")["metadata"]["uid"]
        owner = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "name": name, "uid": uid}
        data = {key: certs.b64(value) for key, value in (leaf.files | {"ca.crt": leaf.pem}).items()}
        metadata = {"name": secret, "ownerReferences": [owner]}
        cluster.post(
            f"{namespace.path}/secrets", {"metadata": metadata, "type": "kubernetes.io/tls", "data": data}
        )
    anchor = certs.b64(leaves["webhook-server-cert"].pem)
    for path, pointer in CA_BUNDLES.items():
        cluster.patch(path, [{"op": "add", "path": pointer, "value": anchor}])


@pytest.fixture
def fleet(node, namespace, pods, tmp_path):
    """The project, running on cert-manager's certificates."""
    restrict(namespace)
    define_cert_manager(namespace)
    fleet = Fleet(tmp_path, namespace.name, node.kubeconfig)
    image = f"newName: {images.REPOSITORY}, newTag: {images.TAG}"
    fleet.edit("default", "resources:", f"images: [{{name: controller, {image}}}]\nresources:")
    fleet.edit("reloader", "newName: registry.example.com/webhook-cert-reloader, newTag: VERSION", image)
    fleet.edit("reloader", "patches:\n", QUICK_SETTLE)
    fleet.run("kubectl apply -k config/default")
    issue_as_cert_manager(namespace)
    pods.rolled_out(MANAGER)
    yield fleet
    fleet.run("kubectl delete -k config/reloader --ignore-not-found --wait=false")


def test_the_takeover_and_two_ca_changes_fail_no_admission(fleet, namespace, pods):
    cluster, replicas = namespace.cluster, pods.of(MANAGER)

    def admit():
        """Through both webhooks, and converted to the stored version and back."""
        ship = {"apiVersion": "fleet.example.com/v2", "kind": "Ship", "metadata": {"generateName": "ship-"}}
        cluster.post(f"/apis/fleet.example.com/v2/namespaces/{namespace.name}/ships", ship)

    def stored(secret, key="tls.crt"):
        return base64.b64decode(cluster.get(f"{namespace.path}/secrets/{secret}")["data"][key]).decode()

    def serves_what_is_stored(pod):
        # Any change to a pod makes the kubelet refresh its volumes now.
        pods.kubectl("annotate", "pod", pod["metadata"]["name"], "--overwrite", f"nudge={unique('n')}")
        served = [ssl.get_server_certificate((address(pod), port)) for *_, port in SERVERS.values()]
        return served == [stored(secret) for secret in SERVERS]

    def through(change):
        """The replicas follow one by one, with admissions before, between and after."""
        old = {stored(secret) for secret in SERVERS}
        fleet.follow(change)
        pods.until(lambda: not old & {stored(secret) for secret in SERVERS}, "new leaves")
        for pod in replicas:
            admissions.more(20)
            pods.until(lambda pod=pod: serves_what_is_stored(pod), "a replica to follow")
        admissions.more(20)
        return x509.load_pem_x509_certificate(stored("webhook-server-cert").encode()).issuer

    with Load(admit, pause=0.2) as warming:
        pods.until(lambda: warming.count > len(warming.failures), lambda: f"an admission: {warming.failures}")
    assert "staging a CA beside those that the bundles trust" in fleet.follow("--dry-run")

    with Load(admit, pause=0.05) as admissions:
        signers = {through(change) for change in ("kubectl apply", "reloader rotate", "reloader rotate")}

    print(f"{len(admissions.failures)} of {admissions.count} admissions failed")
    assert admissions.failures == []
    assert len(signers) == 3
    assert names(pods.of(MANAGER)) == names(replicas)
    assert pods.restarts() == 0
    scraper = ssl.create_default_context(cadata=stored("metrics-server-cert", "ca.crt"))
    with socket.create_connection((address(replicas[0]), 8443), 10) as connection:
        scraper.wrap_socket(
            connection, server_hostname=f"{MANAGER}-metrics-service.{namespace.name}.svc"
        ).close()

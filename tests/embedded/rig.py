"""The examples' RBAC, the Secrets of a ManagedCertificate, and replicas behind a Service."""

import base64
import itertools
import socket
import ssl
import sys
import threading
from contextlib import suppress

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from reloader import CertInfo
from reloader.pki.certificate import parse
from tests.harness.certs import new_ca
from tests.harness.cluster import ROOT, unique
from tests.harness.command import clean_environment
from tests.harness.controlplane import Daemon
from tests.harness.route import Route
from tests.harness.waiting import free_port, until
from tests.issuer.site import certificates, is_signed

EXAMPLES = ROOT / "examples/embedded"
LOCAL = {"hostnames": ["127.0.0.1"]}
#: For `write_example`. From Python 3.13, kopf's own client refuses a CA without key identifiers, such as the
#: cluster's.
KOPF_LOGIN = {
    "@kopf.on.startup": """
@kopf.on.login()
def login(**options):
    import dataclasses
    return dataclasses.replace(kopf.login_with_kubeconfig(**options), insecure=True, ca_data=None)

@kopf.on.startup"""
}


def ours():
    return [thread for thread in threading.enumerate() if thread.name == "reloader"]


def documented_rbac(manifest, configuration):
    """The rules of its Role and ClusterRole, for a webhook configuration of this name."""
    documents = {each["kind"]: each for each in yaml.safe_load_all((EXAMPLES / manifest).read_text())}
    rules = documents["ClusterRole"]["rules"]
    named = [each | {"resourceNames": [configuration]} if "resourceNames" in each else each for each in rules]
    return documents["Role"]["rules"], named


class Secrets:
    def __init__(self, namespace, name="policy-tls"):
        self._namespace, self._name = namespace, name

    def certificate(self, name):
        secret = self._namespace.cluster.get(f"{self._namespace.path}/secrets/{name}")
        return secret and x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))

    def leaf(self):
        return CertInfo.of(parse(self.certificate(self._name).public_bytes(Encoding.DER)))

    def request_rotation(self):
        """What `reloader rotate` does, without the cost of a process."""
        patch = {"metadata": {"annotations": {"webhook-cert-reloader/rotate": "orderly"}}}
        self._namespace.cluster.patch(f"{self._namespace.path}/secrets/{self._name}-ca", patch)

    def issued(self, after=None):
        """Wait until a CA other than `after` has signed the leaf, and return that CA."""

        def signing():
            ca, leaf = self.certificate(f"{self._name}-ca"), self.certificate(self._name)
            return ca and leaf and ca != after and is_signed(leaf, [ca]) and ca

        return until(signing, "a leaf from the current CA")


def ca_bundle(cluster, path):
    webhooks = (cluster.get(path) or {}).get("webhooks")
    return certificates(base64.b64decode(webhooks[0]["clientConfig"].get("caBundle", ""))) if webhooks else []


def write_example(folder, name, changes):
    text = (EXAMPLES / name).read_text()
    for theirs, own in changes.items():
        assert theirs in text
        text = text.replace(theirs, own)
    (folder / name).write_text(text)


def python(folder, *arguments, cwd=None, **variables):
    environment = clean_environment() | {"PYTHONPATH": f"{ROOT}:{EXAMPLES}", "HOME": folder} | variables
    environment = {name: str(value) for name, value in environment.items()}
    return Daemon(
        [sys.executable, *arguments],
        folder / f"{unique('python')}.log",
        env=environment,
        cwd=cwd or folder,
        process_group=0,
    )


class Service(Route):
    """The Service `webhook`, whose endpoints take turns. Its registration starts with no caBundle."""

    def __init__(self, namespace):
        self._endpoints, self._turn, self._admitting = [], itertools.count(), threading.Lock()
        super().__init__(namespace, free_port(), new_ca())
        self.registration.trust()

    def add(self, port):
        self._endpoints = [*self._endpoints, port]
        self.port = port

    def remove(self, port):
        """Between two admissions. One that is under way fails with its server, whatever the certificate."""
        with self._admitting:
            self._endpoints = [each for each in self._endpoints if each != port]

    def admit_afresh(self):
        return self.afresh(self.admit)

    def afresh(self, admit):
        """Call `admit`, on a new connection to the next endpoint."""
        with self._admitting:
            self.port = self._endpoints[next(self._turn) % len(self._endpoints)]
            for connection in list(self.open):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            self.wait_closed()
            return admit()


def none_failed(admissions):
    """`pytest -rP` shows the count."""
    print(f"{len(admissions.failures)} of {admissions.count} admissions failed")
    assert not admissions.failures, admissions.failures


def serves(port):
    """The leaf at a port, or None."""
    with suppress(OSError):
        return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", port)).encode())

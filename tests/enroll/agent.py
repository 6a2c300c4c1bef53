"""A client that enrolls on the real API server, and the signer that answers it."""

import base64
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from kubernetes_asyncio import client as k8s

from reloader.certdir import CertDir
from reloader.enroll import RotatingClient
from reloader.pki.pair import read_pair
from tests.harness.certs import CLIENT, HOUR, b64
from tests.harness.cluster import RBAC, rule, unique

CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
DOCUMENTED = [rule("certificates.k8s.io", "certificatesigningrequests", "create list watch")]


class Agent:
    """A client to be: a name, a bootstrap account, and the right to renew."""

    def __init__(self, namespace, reloader):
        self.namespace, self.cluster, self._reloader = namespace, namespace.cluster, reloader
        self.user, self.signer_name = unique("agent"), f"example.com/{namespace.name}"
        self.subject = f"CN={self.user}, O=agents"
        self.directory = CertDir(namespace.folder / "certs", 0o600)
        path = self.directory.path
        self.as_user = {"client-certificate": f"{path}/tls.crt", "client-key": f"{path}/tls.key"}
        metadata = {"name": self.user}
        rules = [*DOCUMENTED, rule("", "configmaps", "list watch")]
        namespace.own(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {"roleRef": {"kind": "ClusterRole"} | metadata, "subjects": [{"kind": "User"} | metadata]}
        namespace.own(f"{RBAC}/clusterrolebindings", {"metadata": metadata} | binding)
        self.token = namespace.token(namespace.account([], DOCUMENTED))
        self.kubeconfig = namespace.kubeconfig(user={"token": self.token})

    def start_signer(self, *, approves=True, ca_files=None, **cluster):
        cert, key = ca_files or (self.cluster.folder / f"client-ca.{end}" for end in ("crt", "key"))
        return self._reloader(
            "sign",
            KUBECONFIG=self.cluster.write_kubeconfig(self.namespace.folder / "signer", **cluster),
            signer_name=self.signer_name,
            ca_cert_file=cert,
            ca_key_file=key,
            policy="client",
            allowed_names=self.user,
            allowed_groups="agents",
            approve_group=f"system:serviceaccounts:{self.namespace.name}" if approves else None,
            max_lifetime="1h",
        ).wait_ready()

    def enroll(self, *arguments, **settings):
        ours = {"subject": self.subject, "signer_name": self.signer_name, "cert_dir": self.directory.path}
        return self._reloader("enroll", *arguments, **ours | {"KUBECONFIG": self.kubeconfig} | settings)

    def client(self, **options):
        return RotatingClient(self.directory.path, self.subject, self.signer_name, **options)

    def requests(self):
        items = self.cluster.get(f"{CSRS}?fieldSelector=spec.signerName={self.signer_name}")["items"]
        return sorted(items, key=lambda csr: int(csr["metadata"]["resourceVersion"]))

    def store(self, cn=None, **options):
        leaf = self.cluster.client_ca.issue(usages=[CLIENT], cn=cn or self.user, groups=["agents"], **options)
        self.directory.publish(read_pair(leaf.files))
        return leaf

    def issue(self, csr, subject=None, begins=-HOUR):
        """Answer a request as a faulty signer might. Returns the certificate."""
        request, ca = x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"])), self.cluster.client_ca
        start = datetime.now(UTC) + begins
        leaf = x509.CertificateBuilder(
            ca.certificate.subject,
            x509.Name.from_rfc4514_string(subject) if subject else request.subject,
            request.public_key(),
            x509.random_serial_number(),
            start.replace(tzinfo=None),
            (start + 24 * HOUR).replace(tzinfo=None),
        ).sign(ca.key, hashes.SHA256())
        path = f"{CSRS}/{csr['metadata']['name']}"
        self.cluster.patch(
            f"{path}/approval", {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}
        )
        self.cluster.patch(
            f"{path}/status", {"status": {"certificate": b64(leaf.public_bytes(Encoding.PEM))}}
        )
        return leaf

    def configuration(self, **fields):
        configuration = k8s.Configuration(self.cluster.url, {"BearerToken": f"Bearer {self.token}"})
        for name, value in ({"ssl_ca_cert": str(self.cluster.folder / "ca.crt")} | fields).items():
            setattr(configuration, name, value)
        return configuration

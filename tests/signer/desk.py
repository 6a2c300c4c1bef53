"""One signer name on the test cluster: its signers, under the documented RBAC, and its requesters."""

import base64
import re
from urllib.parse import quote

import urllib3
from cryptography import x509

from tests.harness import certs
from tests.harness.cluster import RBAC, ROOT, rule, unique
from tests.harness.manual import section
from tests.harness.waiting import until

CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def documented_rules(signer_name, *settings):
    """The RBAC table of the manual, as the rules of a ClusterRole and those of a Role in `default`."""
    table = section(ROOT / "docs/client-certificates.md", "The CSR signer's RBAC")
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if re.match(r"\| (`|core)", line)]
    everywhere, in_default = [], []
    for group, resource, verbs, scope, needed in rows:
        if set(re.findall("`(.*?)`", needed)) <= set(settings):
            words = (re.sub("[`,]|^core$", "", each) for each in (group, resource, verbs))
            rules = in_default if "`default`" in scope else everywhere
            rules.append(rule(*words, names=signer_name if "signer name" in scope else None))
    return everywhere, in_default


def conditions(csr):
    return {each["type"]: each for each in csr["status"].get("conditions", [])}


def chain(csr):
    return x509.load_pem_x509_certificates(base64.b64decode(csr["status"]["certificate"]))


class User:
    """Talks to the API server with a client certificate."""

    def __init__(self, cluster, folder, cert):
        context = certs.trusting(cluster.ca)
        context.load_cert_chain(*cert.write(folder, unique("user")))
        self._url = cluster.url
        self._http = urllib3.PoolManager(ssl_context=context, retries=False, timeout=60)

    def post(self, path, body):
        reply = self._http.request("POST", self._url + path, json=body)
        assert reply.status == 201, reply.data
        return reply.json()

    def identity(self):
        info = self.post(_REVIEWS, {})["status"]["userInfo"]
        return info["username"], set(info["groups"]) - {"system:authenticated"}


class Desk:
    def __init__(self, namespace, reloader):
        self.namespace, self.cluster, self._reloader = namespace, namespace.cluster, reloader
        self.signer_name = f"example.com/{unique('signer')}"
        self.group = unique("installers")
        self.ca_folder = namespace.folder / "ca"
        self.ca_files = self.cluster.client_ca.write(self.ca_folder)

    def start(self, policy="node-client", *, approving=True, without=None, server=None, **settings):
        """A signer with only the rules that the manual lists for its settings, less one resource."""
        everywhere, in_default = documented_rules(
            self.signer_name, policy, *["RELOADER_APPROVE_GROUP"] * approving
        )
        self.account = self.namespace.account([], [r for r in everywhere if r["resources"] != [without]])
        self.namespace.grant(self.account, in_default, "default")
        user = {"token": self.namespace.token(self.account)}
        return self._reloader(
            "sign",
            signer_name=self.signer_name,
            ca_cert_file=self.ca_files[0],
            ca_key_file=self.ca_files[1],
            policy=policy,
            approve_group=self.group if approving else None,
            KUBECONFIG=self.namespace.kubeconfig(user=user, server=server or self.cluster.url),
            **settings,
        )

    def user(self, name, *groups):
        """Someone who may create requests."""
        metadata = {"name": unique("requester")}
        rules = [rule("certificates.k8s.io", "certificatesigningrequests", "create")]
        self.namespace.own(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {
            "roleRef": {"kind": "ClusterRole"} | metadata,
            "subjects": [{"kind": "User", "name": name}],
        }
        self.namespace.own(f"{RBAC}/clusterrolebindings", {"metadata": metadata} | binding)
        action = {"group": "certificates.k8s.io", "resource": "certificatesigningrequests", "verb": "create"}
        review = {"spec": {"user": name, "resourceAttributes": action}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        until(lambda: self.cluster.post(reviews, review)["status"]["allowed"], "RBAC to take effect")
        return self.holder(certs.make(name, groups=groups, issuer=self.cluster.client_ca))

    def member(self):
        return self.user(unique("installer"), self.group)

    def holder(self, cert):
        return User(self.cluster, self.namespace.folder, cert)

    def submit(self, ask, by=None, name=None, **spec):
        """As the administrator, who is in no approved group, unless `by` is given. Returns the name."""
        csr = ask.csr(**{"signerName": self.signer_name} | spec)
        csr["metadata"] = {"name": unique(name or "csr")}
        return (by or self.cluster).post(CSRS, csr)["metadata"]["name"]

    def approve(self, name):
        approval = {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}
        self.cluster.patch(f"{CSRS}/{name}/approval", approval)
        return name

    def get(self, name):
        return self.cluster.get(f"{CSRS}/{name}")

    def issued(self, name):
        """Wait for the certificate, and return the leaf."""
        until(lambda: "certificate" in self.get(name)["status"], lambda: f"a certificate: {self.get(name)}")
        return chain(self.get(name))[0]

    def failed(self, name):
        return until(lambda: conditions(self.get(name)).get("Failed"), lambda: f"Failed: {self.get(name)}")

    def events(self, name, reason):
        selector = quote(f"involvedObject.name={name},reason={reason}")
        return self.cluster.get(f"/api/v1/namespaces/default/events?fieldSelector={selector}")["items"]

    def event(self, name, reason, **options):
        return until(
            lambda: self.events(name, reason), lambda: f"the Event {reason}: {self.get(name)}", **options
        )[0]

    def close(self):
        self.cluster.delete(f"{CSRS}?fieldSelector=spec.signerName={self.signer_name}")

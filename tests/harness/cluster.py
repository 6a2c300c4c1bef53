"""An administrator's access to the test cluster, without the product's client."""

import json
import os
import secrets
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import urllib3
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.harness.certs import Cert, b64, trusting
from tests.harness.tools import tool
from tests.harness.waiting import until

ROOT = Path(__file__).parents[2]
RBAC = "/apis/rbac.authorization.k8s.io/v1"
VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
MUTATING = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def rule(group, resources, verbs, names=None):
    named = {"resourceNames": names.split()} if names else {}
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()} | named


def documented_rules(kind="Role"):
    """The sidecar's rules, from the manifest that users copy, for Secrets of any name."""
    documents = yaml.safe_load_all((ROOT / "examples/sidecar.yaml").read_text())
    rules = next(each["rules"] for each in documents if each["kind"] == kind)
    return [{key: value for key, value in each.items() if key != "resourceNames"} for each in rules]


def load_cert(folder, stem):
    key = load_pem_private_key((folder / f"{stem}.key").read_bytes(), None)
    return Cert(x509.load_pem_x509_certificate((folder / f"{stem}.crt").read_bytes()), key)


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.port = Path(folder), port
        self.url = f"https://127.0.0.1:{port}"
        self.token = (self.folder / "tokens.csv").read_text().split(",")[0]
        #: Signs the API server's certificate.
        self.ca = load_cert(self.folder, "ca")
        #: The API server takes client certificates from this one.
        self.client_ca = load_cert(self.folder, "client-ca")
        self._http = urllib3.PoolManager(ssl_context=trusting(self.ca), maxsize=8, retries=False, timeout=60)

    def request(self, method, path, body=None, kind="application/json"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body)
        reply = self._http.request(method, self.url + path, body=data, headers=headers)
        if reply.status >= 300:
            raise Refused(reply.status, reply.data.decode())
        return json.loads(reply.data) if reply.data.startswith(b"{") else reply.data

    def get(self, path):
        """None if there is no such object."""
        try:
            return self.request("GET", path)
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def post(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, patch):
        """A JSON patch if it is a list, else a merge patch."""
        kind = "json" if isinstance(patch, list) else "merge"
        return self.request("PATCH", path, patch, f"application/{kind}-patch+json")

    def delete(self, path):
        return self.request("DELETE", path)

    def is_ready(self):
        try:
            return self.get("/readyz") == b"ok"
        except (Refused, urllib3.exceptions.HTTPError):
            return False

    def write_kubeconfig(self, path, user=None, namespace=None, **cluster):
        """The administrator's, unless `user` is given. `cluster` overrides fields; None removes one."""
        fields = {"server": self.url, "certificate-authority-data": b64(self.ca.pem)}
        fields |= {name.replace("_", "-"): value for name, value in cluster.items()}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
            "clusters": [{"name": "test", "cluster": {k: v for k, v in fields.items() if v is not None}}],
            "users": [{"name": "test", "user": {"token": self.token} if user is None else user}],
        }
        path.write_text(yaml.safe_dump(document))
        return path

    def kubectl(self, *arguments, kubeconfig=None, check=True, **options):
        kubeconfig = kubeconfig or self.write_kubeconfig(self.folder / f"admin-{os.getpid()}-{self.port}")
        command = [
            tool("kubectl"),
            f"--kubeconfig={kubeconfig}",
            f"--cache-dir={self.folder}/cache",
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done


class Namespace:
    """One test's corner of the shared cluster."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.name = cluster, folder, unique("test")
        self.path = f"/api/v1/namespaces/{self.name}"
        self._owned = []
        self._secrets = 0
        #: For each account, the path of each of its bindings, and a review that tells if that is in force.
        self._grants = defaultdict(list)
        cluster.post("/api/v1/namespaces", {"metadata": {"name": self.name}})

    def own(self, collection, item):
        """Create an object outside the namespace, and delete it when the test ends. Returns its path."""
        self._owned.append(f"{collection}/{self.cluster.post(collection, item)['metadata']['name']}")
        return self._owned[-1]

    def close(self):
        for path in self._owned:
            if self.cluster.get(path):
                self.cluster.delete(path)

    def rotate(self, files, name="webhook", **labels):
        """Add a Secret as Gardener does: immutable, under a new name. Returns that name."""
        self._secrets += 1
        labels = {"name": name, "managed-by": "secrets-manager", "manager-identity": "test"} | labels
        metadata = {"name": f"{name}-{self._secrets:05}", "labels": labels}
        data = {key: b64(value) for key, value in files.items()}
        self.cluster.post(f"{self.path}/secrets", {"metadata": metadata, "immutable": True, "data": data})
        return metadata["name"]

    def put_secret(self, name, files, /, **labels):
        """Create a Secret, or replace its data and labels."""
        secret = {"metadata": {"name": name, "labels": labels}, "data": {k: b64(v) for k, v in files.items()}}
        try:
            return self.cluster.request("PUT", f"{self.path}/secrets/{name}", secret)
        except Refused as error:
            if error.status != 404:
                raise
            return self.cluster.post(f"{self.path}/secrets", secret)

    def delete_secret(self, name):
        self.cluster.delete(f"{self.path}/secrets/{name}")

    def account(self, rules=None, cluster_rules=()):
        """A ServiceAccount with these rules, or the sidecar's documented ones. Returns its name."""
        name = unique("account")
        self.cluster.post(f"{self.path}/serviceaccounts", {"metadata": {"name": name}})
        self.grant(name, documented_rules() if rules is None else rules, self.name)
        self.grant(name, cluster_rules)
        return name

    def grant(self, account, rules, namespace=None):
        """Grant rules in a namespace, or everywhere, and wait until they are in force."""
        if not rules:
            return
        metadata = {"name": unique("grant")}
        base, kind = (
            (f"{RBAC}/namespaces/{namespace}/", "Role") if namespace else (f"{RBAC}/cluster", "ClusterRole")
        )
        self.own(f"{base}roles", {"metadata": metadata, "rules": list(rules)})
        subject = {"kind": "ServiceAccount", "name": account, "namespace": self.name}
        binding = self.own(
            f"{base}rolebindings",
            {"metadata": metadata, "roleRef": {"kind": kind} | metadata, "subjects": [subject]},
        )
        first = rules[0]
        resource, _, subresource = first["resources"][0].partition("/")
        attributes = {
            "group": first["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "verb": first["verbs"][0],
            "name": first.get("resourceNames", [""])[0],
            "namespace": namespace,
        }
        review = {
            "spec": {"user": f"system:serviceaccount:{self.name}:{account}", "resourceAttributes": attributes}
        }
        self._grants[account].append((binding, review))
        self._await_rbac(review, True)

    @contextmanager
    def without_rights(self, account):
        """As when a chart's RBAC is pruned and applied again."""
        grants = [
            (path, review, self.cluster.get(path)["subjects"]) for path, review in self._grants[account]
        ]
        for path, review, _ in grants:
            self.cluster.patch(path, {"subjects": None})
            self._await_rbac(review, False)
        yield
        for path, review, subjects in grants:
            self.cluster.patch(path, {"subjects": subjects})
            self._await_rbac(review, True)

    def _await_rbac(self, review, allowed):
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        until(
            lambda: self.cluster.post(reviews, review)["status"]["allowed"] == allowed, "RBAC to take effect"
        )

    def token(self, account, **spec):
        reply = self.cluster.post(f"{self.path}/serviceaccounts/{account}/token", {"spec": spec})
        return reply["status"]["token"]

    def pod_token(self, account):
        """A token as the kubelet mounts it, and the name of its pod, which never runs."""
        spec = {"serviceAccountName": account, "containers": [{"name": "webhook", "image": "none"}]}
        name = self.cluster.post(f"{self.path}/pods", {"metadata": {"name": unique("pod")}, "spec": spec})[
            "metadata"
        ]["name"]
        return self.token(account, boundObjectRef={"kind": "Pod", "name": name}), name

    def kubeconfig(self, rules=None, cluster_rules=(), user=None, **cluster):
        """A kubeconfig for this namespace: for `user`, or for a new `account(rules, cluster_rules)`."""
        user = user or {"token": self.token(self.account(rules, cluster_rules))}
        return self.cluster.write_kubeconfig(self.folder / unique("kubeconfig"), user, self.name, **cluster)

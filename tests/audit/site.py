"""Webhooks of every kind in one test's namespace. Whatever they call is a server of ours on loopback."""

import ssl
from contextlib import ExitStack
from dataclasses import dataclass

from tests.harness.certs import b64
from tests.harness.cluster import VALIDATING, Refused, unique
from tests.harness.webhook import TlsServer


def pod_spec(*secrets):
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in secrets]
    return {
        "containers": [{"name": "web", "image": "none", "volumeMounts": mounts}],
        "volumes": [{"name": name, "secret": {"secretName": name}} for name in secrets],
    }


@dataclass
class Hook:
    reference: str
    path: str
    #: Has the API server call it. Returns None if that worked, else the API server's words.
    call: object


class Site(ExitStack):
    def __init__(self, namespace):
        super().__init__()
        self.namespace, self.cluster = namespace, namespace.cluster
        self.kubeconfig = namespace.kubeconfig(user={"token": self.cluster.token})
        self._account = namespace.account(rules=[])

    def host(self, service):
        return f"{service}.{self.namespace.name}.svc"

    def context(self, leaf, *issuers):
        cert, key = leaf.write(self.namespace.folder, unique("pair"))
        cert.write_bytes(b"".join(each.pem for each in (leaf, *issuers)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        return context

    def serve(self, leaf, *issuers):
        """Returns the port."""
        return self.enter_context(TlsServer(self.context(leaf, *issuers))).port

    def service(self, name, **spec):
        """With no ports, it leads to loopback."""
        spec = spec if "ports" in spec else spec | {"type": "ExternalName", "externalName": "127.0.0.1"}
        self.cluster.post(f"{self.namespace.path}/services", {"metadata": {"name": name}, "spec": spec})

    def pod(self, name, *secrets):
        spec = pod_spec(*secrets) | {"serviceAccountName": self._account}
        metadata = {"name": name, "labels": {"app": name}}
        self.cluster.post(f"{self.namespace.path}/pods", {"metadata": metadata, "spec": spec})

    def calls(self, service, port=443, ca_bundle=b""):
        called = {"namespace": self.namespace.name, "name": service, "port": port}
        return {"service": called, "caBundle": b64(ca_bundle)}

    def webhook(self, name, client_config, collection=VALIDATING, annotations=None, **fields):
        """It judges this namespace's ConfigMaps that are labelled with its name."""
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": f"{name}.example.com",
            "clientConfig": client_config,
            "rules": [rule | {"resources": ["configmaps"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace.name}},
            "objectSelector": {"matchLabels": {"hook": name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 5,
        }
        metadata = {"name": f"{self.namespace.name}-{name}", "annotations": annotations}
        path = self.namespace.own(collection, {"metadata": metadata, "webhooks": [webhook | fields]})

        def call():
            """The server denies this name, which proves that the call got through."""
            item = {"metadata": {"name": "denied", "labels": {"hook": name}}}
            words = self.attempt("POST", f"{self.namespace.path}/configmaps?dryRun=All", item)
            return "it was not called" if words is None else None if "denied the request" in words else words

        return Hook(f"{collection.rpartition('/')[2].removesuffix('s')}/{metadata['name']}", path, call)

    def attempt(self, *request):
        try:
            self.cluster.request(*request)
        except Refused as error:
            return str(error)
        return None

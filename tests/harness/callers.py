"""Objects of the four kinds that call the Service `webhook` of a namespace. No request ever reaches them."""

from dataclasses import dataclass

from tests.harness.certs import b64
from tests.harness.cluster import API_SERVICES, CRDS, MUTATING, VALIDATING, Namespace, unique


def _webhook_configuration(collection):
    def create(namespace, name, config):
        webhook = {"name": "a.example.com", "clientConfig": config, "sideEffects": "None"}
        item = {"metadata": {"name": name}, "webhooks": [webhook | {"admissionReviewVersions": ["v1"]}]}
        return namespace.own(collection, item), "/webhooks/0/clientConfig/caBundle"

    return create


def crd(namespace, name, config=None, properties=None):
    group, schema = f"{name}.example.com", {"type": "object", "properties": properties or {}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "things", "kind": "Thing"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
    }
    if config:
        webhook = {"clientConfig": config, "conversionReviewVersions": ["v1"]}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    path = namespace.own(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})
    return path, "/spec/conversion/webhook/clientConfig/caBundle"


def _api_service(namespace, name, config):
    group = f"{name}.example.com"
    spec = config | {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    return namespace.own(API_SERVICES, {"metadata": {"name": f"v1.{group}"}, "spec": spec}), "/spec/caBundle"


KINDS = {
    "validating": _webhook_configuration(VALIDATING),
    "mutating": _webhook_configuration(MUTATING),
    "crd": crd,
    "apiservice": _api_service,
}


@dataclass
class Caller:
    namespace: Namespace
    path: str
    pointer: str

    @property
    def reference(self):
        *_, plural, name = self.path.split("/")
        return f"{plural.removesuffix('s')}/{name}"

    def trust(self, *cas):
        value = b64(b"".join(ca.pem for ca in cas))
        self.namespace.cluster.patch(self.path, [{"op": "add", "path": self.pointer, "value": value}])

    def delete(self):
        self.namespace.cluster.delete(self.path)


def caller(namespace, kind, ca):
    """`ca` is a CA, or the bytes of the caBundle."""
    config = {
        "service": {"name": "webhook", "namespace": namespace.name},
        "caBundle": b64(getattr(ca, "pem", ca)),
    }
    return Caller(namespace, *KINDS[kind](namespace, unique("caller"), config))

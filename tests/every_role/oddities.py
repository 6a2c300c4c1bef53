"""Odd objects: ordinary ones with a few fields changed. The API server says which it would store."""

import copy

from tests.harness import chains, forge
from tests.harness.certs import b64, new_ca

HOST = "web.{namespace}.svc"
_FIRST_DAY, _LAST_DAY = forge.tlv(0x18, b"00010101000000Z"), forge.tlv(0x18, b"99991231235959Z")

NUMBERS = [0, 1, -1, 65535, 65536, 2**31 - 1]
TEXTS = [
    *("", " ", "a", "A.b", "*", "*/*", "-", "0", "..", "a/b", "a,b", "a=b", "%", "%zz", "{x}", "[/bold]"),
    *("\0", "a\nb", "\x1b[2J", "\u00e9", "\ud7ff", "\u2100", "x" * 63, "x" * 300, "::1", "helm"),
    *("null", "[]", "{}", '{"version":1}', "None", "True", "False", "Unknown", "Ignore", "UDP", "FQDN"),
    *("ExternalName", "LoadBalancer", "IPv6", "Exists", "DoesNotExist", "NotIn", "Cluster"),
    *("Succeeded", "Denied", "Failed"),
]
_HOSTS = [
    *("127.0.0.1]:1", "[127.0.0.1]", "[::1]", "[::1%25lo]:1", "[]", "[a]b]", ":1", "127.0.0.1:", "a:b:1"),
    *("127.0.0.1:99999", "127.0.0.1:" + "9" * 5000, "a..b", "a" * 300, "\u2100.invalid", "%c3%a9", "<a>"),
]
#: The fields whose text has a grammar of its own, which a change at random would seldom satisfy.
BY_FIELD = {
    "url": [f"https://{host}/" for host in _HOSTS],
    "time": [
        "0000-01-01T00:00:00Z",
        "0001-01-01T00:00:01Z",
        "9999-12-31T23:59:59Z",
        "9999-12-31T23:59:59-23:00",
    ],
}


def odd_values():
    """For any field that holds bytes: what others keep in a Secret or a caBundle, and odd certificates."""
    cases = [*chains.accepted().values(), *chains.refused().values(), *chains.not_published().values()]
    ages = [{"start": _FIRST_DAY}, {"end": _LAST_DAY}, {"start": _LAST_DAY, "end": _FIRST_DAY}]
    stamped = [forge.root(subject="a_b@9999999999", **dates) for dates in ages]
    made = [
        *stamped,
        *(forge.root(**dates).leaf(**dates) for dates in ages),
        *(case.chain[0] for case in cases),
    ]
    pairs = [certificate.files for certificate in made] + [case.files for case in cases]
    plain = [
        b"",
        b"\n",
        b"\0",
        b"\xff\xfe",
        b"0\x80",
        b"-----BEGIN CERTIFICATE-----",
        b"[]",
        b'{"current": 1}',
    ]
    return [*plain * 20, *(value for files in pairs for value in files.values())], pairs[:6] * 20 + pairs


class Changer:
    def __init__(self, chance, values, pairs):
        self._chance, self._values, self._pairs = chance, values, pairs

    def changed(self, item):
        """A copy with one to three changes. Its name stays, since others refer to it."""
        item = copy.deepcopy(item)
        if "tls.key" in item.get("data", {}) and self._chance.random() < 0.5:
            item["data"] |= {name: b64(value) for name, value in self._chance.choice(self._pairs).items()}
        for _ in range(self._chance.randint(1, 3)):
            places = [(parent, key) for parent, key in _places(item) if not _is_identity(item, parent, key)]
            if places:
                self._change(*self._chance.choice(places), is_data=item.get("data"))
        return item

    def _change(self, parent, key, is_data):
        choose, value = self._chance.choice, parent[key]
        if self._chance.random() < 0.3:
            del parent[key]
        elif isinstance(value, list):
            parent[key] = choose([[], None, value * 2, [*value, {}], [*value, None]])
        elif isinstance(value, dict):
            parent[key] = choose([{}, None])
        elif isinstance(value, bool):
            parent[key] = not value
        elif isinstance(value, int):
            parent[key] = choose(NUMBERS)
        elif key in ("caBundle", "request", "certificate") or (parent is is_data and "tls.key" in parent):
            parent[key] = b64(choose(self._values))
        else:
            parent[key] = choose(BY_FIELD.get(key, TEXTS))


def with_each_listed_value(item):
    """A copy for every value in `BY_FIELD`, in every place that takes it."""
    item = copy.deepcopy(item)
    for parent, key in list(_places(item)):
        ordinary_value = parent[key]
        for value in BY_FIELD.get(key, ()):
            parent[key] = value
            yield copy.deepcopy(item)
        parent[key] = ordinary_value


def _places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield node, key
        yield from _places(child)


def _is_identity(item, parent, key):
    if parent is item:
        return key in ("apiVersion", "kind", "metadata")
    return parent is item["metadata"] and key == "name"


def ordinary(namespace):
    """One webhook's objects, by plural, with every field that we read. None calls anything outside it."""
    ca = new_ca()
    leaf, labels = ca.issue(HOST.format(namespace=namespace)), {"app": "web"}
    called = {"service": {"namespace": namespace, "name": "web", "port": 443}, "caBundle": b64(ca.pem)}
    selector = {"matchLabels": labels, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    hook = {"sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Fail"}
    hook |= {"rules": [rule | {"scope": "*"}], "namespaceSelector": selector, "objectSelector": selector}
    by_url = {"url": "https://127.0.0.1:1/", "caBundle": b64(ca.pem)}
    version = {"served": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    variable = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    container = {
        "name": "web",
        "image": "none",
        "env": [{"name": "RELOADER_SECRET", "value": "tls"}, variable],
    }
    container["volumeMounts"] = [{"name": name, "mountPath": f"/{name}", "subPath": "a"} for name in "ab"]
    pod = {
        "containers": [container],
        "initContainers": [{"name": "first", "image": "none"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "tls", "optional": False}},
            {"name": "b", "projected": {"sources": [{"secret": {"name": "tls"}}]}},
        ],
    }
    endpoint = {"addresses": ["192.0.2.1"], "conditions": {"ready": True}}
    endpoint["targetRef"] = {"kind": "Pod", "namespace": namespace, "name": "web"}
    port = {"name": "https", "port": 443, "protocol": "TCP"}
    return {
        "validatingwebhookconfigurations": {
            "metadata": _marked("web", {"cert-manager.io/inject-ca-from": "a/b"}),
            "webhooks": [hook | {"name": "a.example.com", "clientConfig": called}],
        },
        "mutatingwebhookconfigurations": {
            "metadata": _marked("web"),
            "webhooks": [{"name": "a.example.com", "clientConfig": by_url} | hook | {"rules": []}],
        },
        "customresourcedefinitions": {
            "metadata": {"name": "things.example.com"},
            "spec": {
                "group": "example.com",
                "scope": "Cluster",
                "names": {"plural": "things", "kind": "Thing"},
                "versions": [version | {"name": name, "storage": name == "v1"} for name in ("v1", "v2")],
                "conversion": {
                    "strategy": "Webhook",
                    "webhook": {"clientConfig": called, "conversionReviewVersions": ["v1"]},
                },
            },
        },
        "apiservices": {
            "metadata": {"name": "v1.example.com"},
            "spec": called
            | {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1},
        },
        "services": {
            "metadata": {"name": "web", "labels": {"app.kubernetes.io/managed-by": "webhook-cert-reloader"}},
            "spec": {
                "type": "ClusterIP",
                "clusterIP": "",
                "externalName": "",
                "selector": labels,
                "ports": [port | {"targetPort": "https"}],
            },
        },
        "endpointslices": {
            "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "ports": [port],
            "endpoints": [endpoint],
        },
        "pods": {"metadata": {"name": "web", "labels": labels}, "spec": pod},
        "deployments": {
            "metadata": {"name": "web"},
            "spec": {
                "replicas": 1,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        },
        "secrets": {
            "metadata": _marked("tls", _CERTIFICATE_MARKS)
            | {"labels": {"managed-by": "secrets-manager", "manager-identity": "a"}}
            | {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": "1"}]},
            "type": "Opaque",
            "immutable": False,
            "data": {
                name: b64(value)
                for name, value in (
                    leaf.files | {"ca.crt": ca.pem, "ca.key": ca.key_pem, "state.json": b"{}"}
                ).items()
            },
        },
        "configmaps": {
            "metadata": {"name": "bundle"},
            "data": {"ca-bundle.crt": ca.pem.decode(), "config.yaml": "mode: auto"},
        },
    }


_CERTIFICATE_MARKS = dict.fromkeys(
    (
        "cert-manager.io/certificate-name",
        "operator.cdi.kubevirt.io/certConfig",
        "webhook-cert-reloader/distrusted",
        "webhook-cert-reloader/usages",
    ),
    "a",
)


def _marked(name, annotations=None):
    """A client may send `managedFields` of its own making, and the API server keeps them."""
    fields = {"f:metadata": {"f:annotations": {"f:absent": {}}}}
    owner = {"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    helm = {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "b"}
    return {
        "name": name,
        "annotations": helm | (annotations or {}),
        "managedFields": [owner | {"time": "2026-01-01T00:00:00Z", "fieldsV1": fields}],
    }

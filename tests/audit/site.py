"""Webhooks of every kind in one test's namespace. Whatever they call is a server of ours on loopback."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler

from tests.harness.certs import b64
from tests.harness.cluster import API_SERVICES, CRDS, ROOT, VALIDATING, Refused, rule, unique
from tests.harness.command import Reloader
from tests.harness.helm import Manifests
from tests.harness.waiting import until
from tests.harness.webhook import TlsServer


def pod_spec(*secrets):
    mounts = [{"name": name[:63], "mountPath": f"/{name}"} for name in secrets]
    return {
        "containers": [{"name": "web", "image": "none", "volumeMounts": mounts}],
        "volumes": [{"name": name[:63], "secret": {"secretName": name}} for name in secrets],
    }


@dataclass
class Hook:
    reference: str
    path: str
    #: Has the API server call it. Returns None if that worked, else the API server's words.
    call: object

    def until(self, words):
        """Wait until a call passes, for None, or fails with these words."""

        def fits():
            said = self.call()
            return said is None if words is None else words in (said or "")

        until(fits, lambda: f"{words!r}, and not {self.call()!r}")
        return self


class _Handler(BaseHTTPRequestHandler):
    """Denies each admission (under /lenient, only a ConfigMap's), converts objects, and lists none."""

    def do_GET(self):
        self._answer({"kind": "APIResourceList", "resources": []})

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/gone"):
            self.send_error(404)
            return
        request = review.pop("request")
        converted = [
            each | {"apiVersion": request["desiredAPIVersion"]} for each in request.get("objects", [])
        ]
        response = (
            {"convertedObjects": converted, "result": {"status": "Success"}}
            if converted
            else {"allowed": self.path.startswith("/lenient") and request["kind"]["kind"] != "ConfigMap"}
        )
        self._answer(review | {"response": response | {"uid": request["uid"]}})

    def _answer(self, body):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class _KeepingHandler(_Handler):
    protocol_version = "HTTP/1.1"


class Site:
    def __init__(self, namespace):
        self.requests, self._servers = [], []
        self.namespace, self.cluster = namespace, namespace.cluster
        self.kubeconfig = namespace.kubeconfig(user={"token": self.cluster.token})
        self.account = namespace.account(rules=[])

    @cached_property
    def without_metrics(self):
        """An administrator's kubeconfig, with which an audit does not wait to read the counters again."""
        return self.namespace.kubeconfig([], [rule("*", "*", "*")])

    def host(self, service):
        return f"{service}.{self.namespace.name}.svc"

    def serve(self, leaf, *issuers, **tls):
        """Returns the port."""
        return self.listen(self.context(leaf, *issuers, **tls))

    def context(self, leaf, *issuers, **tls):
        """`tls` are attributes of it."""
        cert, key = leaf.write(self.namespace.folder, unique("pair"))
        cert.write_bytes(b"".join(each.pem for each in (leaf, *issuers)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        for name, value in tls.items():
            setattr(context, name, value)
        return context

    def listen(self, context, keeps_connections=False):
        server = TlsServer(context)
        server.RequestHandlerClass = _KeepingHandler if keeps_connections else _Handler
        server.requests, server.daemon_threads = self.requests, True
        self._servers.append(server)
        return server.port

    def close(self):
        with ThreadPoolExecutor(max(1, len(self._servers))) as pool:  # Each takes a poll to notice.
            list(pool.map(TlsServer.__exit__, self._servers))

    def service(self, name, **spec):
        """With no ports, it leads to loopback."""
        spec = spec if "ports" in spec else spec | {"type": "ExternalName", "externalName": "127.0.0.1"}
        self.cluster.post(f"{self.namespace.path}/services", {"metadata": {"name": name}, "spec": spec})

    def endpoints(self, service, port, *addresses):
        """From outside the cluster they are never dialled."""
        metadata = {"name": service, "labels": {"kubernetes.io/service-name": service}}
        item = {"metadata": metadata, "addressType": "IPv4", "ports": [{"name": "", "port": port}]}
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace.name}/endpointslices"
        self.cluster.post(path, item | {"endpoints": [{"addresses": [address]} for address in addresses]})

    def pod(self, name, *secrets, env=()):
        spec = pod_spec(*secrets) | {"serviceAccountName": self.account}
        spec["containers"][0]["env"] = list(env)
        metadata = {"name": name, "labels": {"app": name}}
        self.cluster.post(f"{self.namespace.path}/pods", {"metadata": metadata, "spec": spec})

    def calls(self, service, port=443, ca_bundle=b"", **fields):
        called = {"namespace": self.namespace.name, "name": service, "port": port} | fields
        return {"service": called, "caBundle": b64(ca_bundle)}

    def webhook(self, name, client_config, collection=VALIDATING, annotations=None, **fields):
        """It judges this namespace's ConfigMaps that are labelled with its name."""
        creation = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            # The API server counts calls by this name, for as long as it runs.
            "name": f"{name}.{self.namespace.name}.example.com",
            "clientConfig": client_config,
            "rules": [creation | {"resources": ["configmaps"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace.name}},
            "objectSelector": {"matchLabels": {"hook": name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 5,
        }
        metadata = {"name": f"{self.namespace.name}-{name}", "annotations": annotations}
        path = self.namespace.own(collection, {"metadata": metadata, "webhooks": [webhook | fields]})

        def call():
            """A denial proves that the call got through."""
            item = {"metadata": {"name": "trial", "labels": {"hook": name}}}
            words = self.attempt("POST", f"{self.namespace.path}/configmaps?dryRun=All", item)
            return "it was not called" if words is None else None if "denied the request" in words else words

        return Hook(f"{collection.rpartition('/')[2].removesuffix('s')}/{metadata['name']}", path, call)

    def crd(self, name, client_config, versions=("v1", "v2")):
        group, schema = f"{name}.example.com", {"openAPIV3Schema": {"type": "object"}}
        webhook = {"clientConfig": client_config, "conversionReviewVersions": ["v1"]}
        spec = {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": [
                {"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in versions
            ],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        }
        path = self.namespace.own(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})
        version = f"{group}/{versions[-1]}"
        thing = {"apiVersion": version, "kind": "Thing", "metadata": {"name": "trial"}}
        request = "POST", f"/apis/{version}/things?dryRun=All", thing
        return Hook(f"customresourcedefinition/things.{group}", path, lambda: self.attempt(*request))

    def api_service(self, name, client_config, **fields):
        """Only for a control plane of one's own: a broken one fails every client's discovery."""
        group = f"{name}.example.com"
        spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
        item = {"metadata": {"name": f"v1.{group}"}, "spec": spec | client_config | fields}
        path = self.namespace.own(API_SERVICES, item)
        until(lambda: self.cluster.get(path)["status"].get("conditions"), "the API server to check it")
        return Hook(f"apiservice/v1.{group}", path, lambda: self.attempt("GET", f"/apis/{group}/v1/things"))

    def issuer(self, config):
        """Install examples/issuer.yaml with this config. No pod runs. Returns the Deployment's path."""
        manifests = Manifests.parse((ROOT / "examples/issuer.yaml").read_text())
        manifests.one("ConfigMap")["data"]["config.yaml"] = json.dumps(config)
        deployments = f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments"
        for kind, path in (("ConfigMap", f"{self.namespace.path}/configmaps"), ("Deployment", deployments)):
            manifests.one(kind)["metadata"]["namespace"] = self.namespace.name
            name = self.cluster.post(path, manifests.one(kind))["metadata"]["name"]
        return f"{deployments}/{name}"

    def trust(self, hook, ca):
        patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(ca.pem)}]
        self.cluster.patch(hook.path, patch)

    def audit(self, *arguments, kubeconfig=None):
        """The exit status, and the report's webhooks."""
        with Reloader(
            self.namespace.folder, "audit", "--json", *arguments, KUBECONFIG=kubeconfig or self.kubeconfig
        ) as command:
            status = command.exit_status()
            assert status in (0, 1, 3) and command.output().startswith("{"), command.output()
            return status, json.loads(command.output())["webhooks"]

    def attempt(self, *request):
        try:
            self.cluster.request(*request)
        except Refused as error:
            return str(error)
        return None

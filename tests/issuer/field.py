"""A `Site` whose webhook is behind a Service of its own, and whose issuer may find callers and replicas."""

import base64
import json
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509

from tests.harness import certs
from tests.harness.certs import b64
from tests.harness.cluster import MUTATING, VALIDATING, Refused, rule, unique
from tests.harness.waiting import until
from tests.harness.webhook import Load, TlsServer
from tests.issuer.site import GROUPS, READ, Site, certificates

TARGET = {"secret": "server", "service": "webhook"}
HAND_BACK = "webhook-cert-reloader/hand-back"
COLLECTIONS = {"validating": VALIDATING, "mutating": MUTATING}


def days_on(days):
    return datetime.now(UTC) + timedelta(days=days)


def hosts_of(leaf):
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return names.get_values_for_type(x509.DNSName)


class Server(TlsServer):
    """It serves the pair that `read` gave at its latest `reload`."""

    def __init__(self, folder, read):
        self._file, self._read, self.files, self.is_following = folder / unique("pair"), read, {}, True
        self.reload()
        front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        front.sni_callback = lambda connection, *_: setattr(connection, "context", self._context)
        super().__init__(front)

    @property
    def leaf(self):
        return certificates(self.files["tls.crt"])[0]

    def reload(self):
        files = self._read()
        if self.is_following and files.get("tls.crt") and files != self.files:
            self._file.write_bytes(files["tls.crt"] + files["tls.key"])
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._file)
            self._context, self.files = context, files


class Hook:
    """A fail-closed configuration that calls the Service, for the ConfigMaps that are labelled for it."""

    def __init__(self, namespace, port, ca_bundle, kind="validating"):
        self._namespace, self._cluster, self.name = namespace, namespace.cluster, unique(namespace.name)
        service = {"namespace": namespace.name, "name": "webhook", "port": port}
        creations = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        self.webhook = {
            "name": f"{self.name}.example.com",
            "clientConfig": {"service": service, "caBundle": b64(ca_bundle)},
            "rules": [creations | {"resources": ["configmaps"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "objectSelector": {"matchLabels": {"admit": self.name}},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        item = {"metadata": {"name": self.name}, "webhooks": [self.webhook]}
        self.path = namespace.own(COLLECTIONS[kind], item)
        self.reference = f"{kind}webhookconfiguration/{self.name}"

    @property
    def cas(self):
        config = self._cluster.get(self.path)["webhooks"][0]["clientConfig"]
        return certificates(base64.b64decode(config.get("caBundle", "")))

    def put(self, ca_bundle):
        change = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(ca_bundle)}
        self._cluster.patch(f"{self.path}?fieldManager=someone", [change])

    def admit(self):
        """None if the webhook's own answer came back, else what did."""
        config_map = {"metadata": {"name": "denied", "labels": {"admit": self.name}}}
        try:
            self._cluster.post(f"{self._namespace.path}/configmaps?dryRun=All", config_map)
        except Refused as error:
            return None if "denied the request" in str(error) else str(error)
        return "the webhook was not asked"

    def wait_working(self):
        until(lambda: self.admit() is None, lambda: f"an admission: {self.admit()}")
        return self


class Field(Site):
    def __init__(self, namespace, reloader, stack):
        super().__init__(namespace, reloader)
        self.stack, self.host = stack, f"webhook.{namespace.name}.svc"
        spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
        self.cluster.post(f"{namespace.path}/services", {"metadata": {"name": "webhook"}, "spec": spec})
        namespace.grant(self.account, [rule("", "services", "get")], namespace.name)
        namespace.grant(self.account, [rule(group, f"{kind}s", READ) for kind, group in GROUPS.items()])

    def configure(self, *hooks, targets=(TARGET,), keys=None, **options):
        self.define(inject=[hook.reference for hook in hooks], targets=targets, keys=keys, **options)

    def hand_back(self, *hooks, **options):
        self.configure(*hooks, keys={"handBack": True, "followWithin": "1s"}, grant=False, **options)

    def theirs(self, days=3650, *, with_ca_key=False):
        """Fill the target as another manager would, and return its CA."""
        ca = certs.new_ca(unique("theirs"), end=days_on(days))
        files = ca.issue(self.host, end=days_on(days)).files | {"ca.crt": ca.pem}
        self.namespace.put_secret("server", files | ({"ca.key": ca.key_pem} if with_ca_key else {}))
        return ca

    def server(self, *, follows=True, read=None):
        server = self.stack.enter_context(Server(self.namespace.folder, read or self._target))
        if follows:
            self.stack.enter_context(Load(server.reload, pause=0.05))
        return server

    def hook(self, server, kind="validating"):
        """It trusts the CAs that lie beside the server's leaf."""
        return Hook(self.namespace, server.port, server.files["ca.crt"], kind).wait_working()

    def admissions(self, *hooks):
        return Load(lambda: next(filter(None, (hook.admit() for hook in hooks)), None), pause=0.1)

    def note(self, name):
        return (self.secret("ca") or {"metadata": {}})["metadata"].get("annotations", {}).get(name)

    def end_the_inheritance(self):
        """As if the 30 days had passed."""
        state = self.state() | {"inheritedUntil": "2020-01-01T00:00:00+00:00"}
        self.patch_files("ca", {"state.json": json.dumps(state).encode()})

    def says(self, issuer, text):
        """Wait until /status has `text` for one of the objects, and return that object's part."""

        def saying(objects):
            return [each for each in objects.values() if text in each["message"]]

        return saying(issuer.reports("certificates", self.signer, objects=saying)["objects"])[0]

    def _target(self):
        return self.files("server")

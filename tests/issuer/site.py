"""One definition on the real API server, and an issuer with only the documented RBAC."""

import base64
import json

import yaml
from cryptography import x509

from tests.harness.certs import b64
from tests.harness.cluster import rule
from tests.harness.waiting import until

READ = "get list watch"
GROUPS = {
    "validatingwebhookconfiguration": "admissionregistration.k8s.io",
    "mutatingwebhookconfiguration": "admissionregistration.k8s.io",
    "customresourcedefinition": "apiextensions.k8s.io",
    "apiservice": "apiregistration.k8s.io",
}
SERVER = {"secret": "server", "hostnames": ["127.0.0.1"]}


def certificates(pem):
    return x509.load_pem_x509_certificates(pem) if pem else []


def is_signed(leaf, cas):
    def signed_by(ca):
        try:
            leaf.verify_directly_issued_by(ca)
        except Exception:
            return False
        return True

    return any(map(signed_by, cas))


def all_are(reason):
    """Return a predicate for the `objects` of a definition in /status: each has this reason."""
    return lambda objects: {each["reason"] for each in objects.values()} == {reason}


def inject_rules(references, verbs=f"{READ} patch"):
    kinds = (reference.split("/") for reference in references)
    return [rule(GROUPS[kind], f"{kind}s", verbs, name) for kind, name in kinds]


class Site:
    """The signer is the Secret `ca`, and the bundle the ConfigMap `bundle`."""

    def __init__(self, namespace, reloader):
        self.namespace, self.cluster, self._reloader = namespace, namespace.cluster, reloader
        self.config = namespace.folder / "issuer.yaml"
        #: The key of the definition under `certificates` in /status.
        self.signer = f"{namespace.name}/ca"
        self.account = namespace.account(
            [
                rule("", "secrets configmaps events", "create"),
                rule("", "secrets", f"{READ} update", "ca other-ca server client roots"),
                rule("", "configmaps", f"{READ} update", "bundle"),
            ]
        )
        self.kubeconfig = namespace.kubeconfig(user={"token": namespace.token(self.account)})
        self.admin = self.cluster.write_kubeconfig(namespace.folder / "admin", namespace=namespace.name)

    def define(
        self,
        *,
        inject=(),
        targets=(SERVER,),
        grant=True,
        also=(),
        path=None,
        bundle=None,
        keys=None,
        **signer,
    ):
        """`keys` are more of the definition's own."""
        if grant:
            self.namespace.grant(self.account, inject_rules(inject))
        definition = {
            "signer": {"secret": "ca"} | signer,
            "bundle": bundle or {"configMap": "bundle"},
            "inject": list(inject),
            "targets": list(targets),
        } | (keys or {})
        path = path or self.config
        path.write_text(yaml.safe_dump({"certificates": [*also, definition]}))
        return path

    def through(self, relay):
        """The issuer's kubeconfig, by way of a relay."""
        return self.namespace.kubeconfig(user={"token": self.namespace.token(self.account)}, server=relay.url)

    def issuer(self, *arguments, **settings):
        defaults = {"config": self.config, "settle": "200ms", "KUBECONFIG": self.kubeconfig}
        return self._reloader("issue", *arguments, **(defaults | settings))

    def once(self, *arguments, status=0, **settings):
        run = self.issuer("--once", *arguments, **settings)
        assert run.exit_status() == status, run.output()
        return run

    def rotate(self, *arguments, status=0):
        run = self._reloader("rotate", *arguments, KUBECONFIG=self.admin)
        assert run.exit_status() == status, run.output()
        return run.output()

    def request_rotation(self):
        """What `reloader rotate` does, without the cost of a process."""
        annotations = {"webhook-cert-reloader/rotate": "orderly"}
        self.cluster.patch(f"{self.namespace.path}/secrets/ca", {"metadata": {"annotations": annotations}})

    def secret(self, name):
        return self.cluster.get(f"{self.namespace.path}/secrets/{name}")

    def files(self, name):
        data = (self.secret(name) or {}).get("data") or {}
        return {key: base64.b64decode(value) for key, value in data.items()}

    def create(self, name, files, kind="Opaque"):
        data = {key: b64(value) for key, value in files.items()}
        self.cluster.post(
            f"{self.namespace.path}/secrets", {"metadata": {"name": name}, "type": kind, "data": data}
        )

    def patch_files(self, name, files, manager="someone"):
        data = {key: b64(value) for key, value in files.items()}
        self.cluster.patch(f"{self.namespace.path}/secrets/{name}?fieldManager={manager}", {"data": data})

    def certificate(self, name):
        return next(iter(certificates(self.files(name).get("tls.crt"))), None)

    def state(self):
        return json.loads(self.files("ca")["state.json"])

    def config_map(self):
        return self.cluster.get(f"{self.namespace.path}/configmaps/bundle")

    def bundle(self):
        return certificates((self.config_map() or {}).get("data", {}).get("ca-bundle.crt", "").encode())

    def ca_bundle(self, registration):
        config = self.cluster.get(registration.path)["webhooks"][0]["clientConfig"]
        return certificates(base64.b64decode(config.get("caBundle", "")))

    def versions(self, *paths):
        items = [self.secret("ca"), self.secret("server"), self.config_map(), *map(self.cluster.get, paths)]
        return [item and item["metadata"]["resourceVersion"] for item in items]

    def events(self):
        return self.cluster.get(f"{self.namespace.path}/events")["items"]

    def messages(self):
        return [event["message"] for event in self.events()]

    def event(self, text):
        """Wait for an Event whose message has `text`, and return that message."""
        return until(
            lambda: [each for each in self.messages() if text in each],
            lambda: f"an Event with {text!r} among {self.messages()}",
        )[0]

    def reasons(self):
        return {event["reason"] for event in self.events()}

    def issued(self, after=None):
        """Wait until a CA other than `after` has signed the server's leaf, and return that CA."""

        def signing():
            ca, leaf = self.certificate("ca"), self.certificate("server")
            return ca and leaf and ca != after and is_signed(leaf, [ca]) and ca

        return until(signing, "a leaf from the current CA")

"""Run `reloader proxy` under the RBAC of its manual page, and call it."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import suppress

import yaml
from cryptography import x509

from tests.harness import certs
from tests.harness.cluster import RBAC, ROOT, Refused, unique
from tests.harness.command import Reloader
from tests.harness.manual import snippets
from tests.harness.waiting import PATIENCE, free_port, until

CONFIG_MAP = "impersonation-proxy-config"
CA_SECRET = f"{CONFIG_MAP}-ca"
SERVICE = f"{CONFIG_MAP}-lb"
WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def documented_rules(secrets=()):
    """The rules of the manual's Role and ClusterRole, with the Secrets that `tls` names."""
    (block,) = snippets(ROOT / "docs/client-certificates.md", "yaml", under="The proxy's RBAC")
    rules = {each["kind"]: each["rules"] for each in yaml.safe_load_all(block)}
    next(each for each in rules["Role"] if each["resources"] == ["secrets"])["resourceNames"] += secrets
    return rules["Role"], rules["ClusterRole"]


def configure(namespace, text=None, **fields):
    """Create or replace the ConfigMap."""
    item = {"metadata": {"name": CONFIG_MAP}, "data": {"config.yaml": text or yaml.safe_dump(fields)}}
    try:
        namespace.cluster.request("PUT", f"{namespace.path}/configmaps/{CONFIG_MAP}", item)
    except Refused as error:
        if error.status != 404:
            raise
        namespace.cluster.post(f"{namespace.path}/configmaps", item)


def permit(namespace, user, *rules):
    """Give a user rules in the namespace, and wait until they are in force."""
    metadata, base = {"name": unique("permit")}, f"{RBAC}/namespaces/{namespace.name}"
    namespace.cluster.post(f"{base}/roles", {"metadata": metadata, "rules": rules})
    subjects = [{"kind": "User", "name": user}]
    binding = {"metadata": metadata, "roleRef": {"kind": "Role"} | metadata, "subjects": subjects}
    namespace.cluster.post(f"{base}/rolebindings", binding)
    wanted = {"namespace": namespace.name, "resource": rules[0]["resources"][0], "verb": rules[0]["verbs"][0]}
    review = {"spec": {"user": user, "resourceAttributes": wanted}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: namespace.cluster.post(reviews, review)["status"]["allowed"], "RBAC to take effect")


def client_cert(ca, user, *groups, **options):
    return ca.issue(usages=[certs.CLIENT], cn=user, groups=groups, **options)


class Proxy(Reloader):
    """`server` puts something else in the API server's place. `secrets` are those that it may read."""

    def __init__(self, namespace, *, secrets=(), server=None, port=None, **settings):
        self.namespace, self.port = namespace, port or free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        if "KUBECONFIG" not in settings:
            elsewhere = {"server": server} if server else {}
            settings["KUBECONFIG"] = namespace.kubeconfig(*documented_rules(secrets), **elsewhere)
        defaults = {"listen_address": f"127.0.0.1:{self.port}", "pod_selector": "app=proxy"}
        super().__init__(namespace.folder, "proxy", **(defaults | settings))

    def is_listening(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port), PATIENCE):
            return True
        return False

    def wait_listening(self, wanted=True):
        self.reports(listening=lambda listening: bool(listening) == wanted)
        self.until(lambda: self.is_listening() == wanted, f"its port was {'open' if wanted else 'closed'}")
        return self

    def wait_fault(self, text):
        def matches(errors):
            return [each for each in errors if text in each["message"]]

        return matches(self.reports(errors=matches)["errors"])[0]

    def wait_metric(self, name, value):
        self.shows(f"reloader_proxy_{name}", value)

    def audited(self, since=0, **fields):
        """Wait for audit records that have these fields, past the first `since` of all, and return them."""
        return self.until(
            lambda: [each for each in self.audit()[since:] if fields.items() <= each.items()],
            f"it audited a request with {fields}",
        )

    def audit(self):
        return [record for record in self.records() if record["message"].startswith("audit:")]

    def ca_pem(self):
        secret = until(lambda: self.namespace.cluster.get(f"{self.namespace.path}/secrets/{CA_SECRET}"))
        return base64.b64decode(secret["data"]["ca.crt"])

    def context(self, cert=None, *intermediates):
        context = ssl.create_default_context(cadata=self.ca_pem().decode())
        if cert:
            path = self.namespace.folder / unique("client")
            path.write_bytes(b"".join(each.pem for each in (cert, *intermediates)) + cert.key_pem)
            context.load_cert_chain(path)
        return context

    def leaf(self, host="impersonation-proxy", context=None):
        """What it serves, or None if that does not verify for `host`."""
        with suppress(ssl.SSLCertVerificationError):
            return x509.load_der_x509_certificate(certs.served(self.port, context or self.context(), host))
        return None

    def connect(self, cert=None, *intermediates, token=None):
        return Caller(self.port, self.context(cert, *intermediates), token)

    def kubeconfig(self, user):
        trust = {"certificate_authority_data": certs.b64(self.ca_pem())}
        return self.namespace.kubeconfig(user=user, server=self.url, **trust)


class Caller:
    """One connection, which is never opened again, and which sends bytes just as it is given them."""

    def __init__(self, port, context, token=None, source=None):
        raw = socket.create_connection(("127.0.0.1", port), PATIENCE, source and (source, 0))
        self.socket = context.wrap_socket(raw, server_hostname="impersonation-proxy")
        self._credential = [f"Authorization: Bearer {token}"] if token else []

    def send(self, line, *headers, body=b""):
        host = [] if any(each.startswith("Host:") for each in headers) else ["Host: proxy"]
        head = "\r\n".join([f"{line} HTTP/1.1", *host, *self._credential, *headers, "", ""])
        self.socket.sendall(head.encode(errors="surrogateescape") + body)
        return self

    def reply(self, method="GET"):
        reply = http.client.HTTPResponse(self.socket, method=method)
        reply.begin()
        return reply

    def ask(self, line, *headers, body=b""):
        """The status, and the reply's JSON."""
        length = [f"Content-Length: {len(body)}", "Content-Type: application/json"] if body else []
        reply = self.send(line, *headers, *length, body=body).reply()
        return reply.status, json.loads(reply.read())

    def whoami(self, *headers):
        """The user as the API server sees it, or the status of a refusal."""
        status, reply = self.ask(f"POST {WHOAMI}", *headers, body=b"{}")
        return reply["status"]["userInfo"] if status == 201 else status

    def rest(self):
        """All that comes until the proxy closes the connection."""
        received = bytearray()
        with suppress(ConnectionError, ssl.SSLError):
            while piece := self.socket.recv(2**16):
                received += piece
        return bytes(received)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

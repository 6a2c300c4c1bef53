"""The manual's table of symptoms quotes the real API server."""

import re
import socket
import ssl
import subprocess
from base64 import b64encode
from datetime import UTC, datetime

import pytest

from tests.harness import certs
from tests.harness.certs import HOUR
from tests.harness.cluster import ROOT
from tests.harness.manual import section
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration, TlsServer

pytestmark = pytest.mark.timeout(600)


class Faults:
    """Breaks one webhook in one way after another."""

    def __init__(self, namespace, stack):
        self.namespace, self._stack = namespace, stack
        self.ca = certs.new_ca()
        self.registration = Registration(namespace, free_port(), ca_bundle=self.ca.pem)

    def call(self, ca_bundle=None, **where):
        config = where | {"caBundle": certs.b64(self.ca.pem if ca_bundle is None else ca_bundle)}
        changes = {"clientConfig": config, "timeoutSeconds": 2}
        patch = [{"op": "add", "path": f"/webhooks/0/{key}", "value": new} for key, new in changes.items()]
        self.namespace.cluster.patch(self.registration.path, patch)

    def call_port(self, port, ca_bundle=None):
        self.call(ca_bundle, url=f"https://localhost:{port}/validate")

    def serve(self, context, ca_bundle=None):
        self.call_port(self._stack.enter_context(TlsServer(context)).port, ca_bundle)

    def context(self, crt, key):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(crt, key)
        return context

    def serve_leaf(self, leaf=None, ca_bundle=None):
        leaf = leaf or self.ca.issue("localhost")
        self.serve(self.context(*leaf.write(self.namespace.folder)), ca_bundle)

    def serve_under_an_expired_ca(self):
        expired = certs.new_ca(end=datetime.now(UTC) - HOUR)
        self.serve_leaf(expired.issue("localhost"), expired.pem)

    def serve_a_negative_serial(self):
        crt, key = self.ca.write(self.namespace.folder)
        request = "req", "-x509", "-set_serial", "-1", "-subj", "/CN=localhost", "-key", key, "-out", crt
        subprocess.run(["openssl", *request], check=True)
        self.serve(self.context(crt, key))

    def want_a_client_certificate(self):
        context = self.context(*self.ca.issue("localhost").write(self.namespace.folder))
        context.verify_mode = ssl.CERT_REQUIRED
        # In TLS 1.3 the refusal follows the handshake, and races with the request for the client's error.
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        self.serve(context)

    def never_answer(self):
        self.call_port(self._stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])

    def call_service(self, name, port=None):
        """A Service with that port and no endpoints, or with no port none at all."""
        if port:
            service = {"metadata": {"name": name}, "spec": {"ports": [{"port": port}]}}
            self.namespace.cluster.post(f"{self.namespace.path}/services", service)
        self.call(service={"namespace": self.namespace.name, "name": name})

    def wait_for(self, symptom):
        pattern = re.compile(re.escape(symptom).replace("…", ".+"))

        def said():
            return (self.registration.admit() or "").replace('\\"', '"')

        until(lambda: pattern.search(said()), lambda: f"{symptom!r} in {said()!r}")


def test_each_symptom_is_what_the_api_server_says(namespace, stack):
    faults, now = Faults(namespace, stack), datetime.now(UTC)
    issue = faults.ca.issue
    unknown, expired = "certificate signed by unknown authority", "current time … is after …"
    causes = [
        (unknown, lambda: faults.serve_leaf(ca_bundle=certs.new_ca("another CA").pem)),
        (unknown, lambda: faults.serve_leaf(ca_bundle=b"")),
        ("unknown authority (possibly because of …", lambda: faults.serve_leaf(ca_bundle=certs.new_ca().pem)),
        ("unable to parse bytes as PEM block", lambda: faults.serve_leaf(ca_bundle=b64encode(faults.ca.pem))),
        (expired, lambda: faults.serve_leaf(issue("localhost", end=now - HOUR))),
        (expired, faults.serve_under_an_expired_ca),
        ("current time … is before …", lambda: faults.serve_leaf(issue("localhost", start=now + HOUR))),
        ("certificate is valid for …, not …", lambda: faults.serve_leaf(issue("policy.other.svc"))),
        (
            "relies on legacy Common Name field",
            lambda: faults.serve_leaf(certs.make("localhost", issuer=faults.ca)),
        ),
        ("is not valid for any names", lambda: faults.serve_leaf(certs.make("policy", issuer=faults.ca))),
        ("incompatible key usage", lambda: faults.serve_leaf(issue("localhost", usages=[certs.CLIENT]))),
        ("failed to parse certificate from server", faults.serve_a_negative_serial),
        ("remote error: tls: …", faults.want_a_client_certificate),
        ("first record does not look like a TLS handshake", lambda: faults.serve(None)),
        ("connect: connection refused", lambda: faults.call_port(free_port())),
        ("context deadline exceeded", faults.never_answer),
        ('service "…" not found', lambda: faults.call_service("absent")),
        ("no endpoints available for service", lambda: faults.call_service("empty", 443)),
        ("no service port … found for service", lambda: faults.call_service("other-port", 8443)),
    ]

    for symptom, cause in causes:
        faults.serve_leaf()
        faults.registration.wait_in_force()
        cause()
        faults.wait_for(symptom)

    table = section(ROOT / "docs/troubleshooting.md", "By symptom")
    first_column = " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert set(re.findall("`(.*?)`", first_column)) == {symptom for symptom, _ in causes}

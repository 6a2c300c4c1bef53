"""Requests for the signer's tests, made without the product's code."""

import ipaddress
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from tests.harness.certs import b64, new_key

CLIENT = ("digital signature", "client auth")
SERVER = ("digital signature", "server auth")


def dns(name):
    return x509.DNSName(name)


def ip(address):
    return x509.IPAddress(ipaddress.ip_address(address))


@dataclass
class Ask:
    """What a request asks for. The default is a node's client certificate."""

    subject: str | x509.Name = "CN=system:node:a,O=system:nodes"
    names: tuple = ()
    usages: tuple = CLIENT
    extensions: tuple = ()
    seconds: int | None = None
    key: object = field(default_factory=new_key)

    def pem(self):
        subject = self.subject
        builder = x509.CertificateSigningRequestBuilder(
            x509.Name.from_rfc4514_string(subject) if isinstance(subject, str) else subject
        )
        for each in (*self.extensions, *([x509.SubjectAlternativeName(self.names)] if self.names else [])):
            builder = builder.add_extension(each, critical=False)
        digest = None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        return builder.sign(self.key, digest).public_bytes(serialization.Encoding.PEM)

    def csr(self, pem=None, **spec):
        asked = {"request": b64(pem or self.pem()), "usages": self.usages, "expirationSeconds": self.seconds}
        return {"spec": asked | spec}


ALLOWED = {
    "node-client": {},
    "client": {"allowed_names": "alice,agent-*,*:admin,alice.example.com", "allowed_groups": "dev,ops"},
    "serving": {"allowed_names": "web.example.com,*.apps.example.com,10.0.0.0/24,::1"},
}

_CERT_SIGN = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
_UID = "1.3.6.1.4.1.57683.2"


def _serving(*names, subject="CN=web.example.com", usages=SERVER):
    return Ask(subject, names, usages)


#: Requests that the API server stores, and that the policy must refuse: (intent, request, reason).
OFF_POLICY = {
    "node-client": [
        ("not a node", Ask("CN=admin,O=system:nodes"), "wrong_subject"),
        ("no node name", Ask("CN=system:node:,O=system:nodes"), "wrong_subject"),
        ("a path as node name", Ask("CN=system:node:../a,O=system:nodes"), "wrong_subject"),
        ("two common names", Ask("CN=admin,CN=system:node:a,O=system:nodes"), "wrong_subject"),
        ("a UID", Ask(f"CN=system:node:a,O=system:nodes,{_UID}=1"), "wrong_subject"),
        ("no group", Ask("CN=system:node:a"), "wrong_groups"),
        ("a second group", Ask("CN=system:node:a,O=system:nodes,O=system:masters"), "wrong_groups"),
        ("two groups in one RDN", Ask("CN=system:node:a,O=system:nodes+O=system:masters"), "wrong_groups"),
        ("a DNS name", Ask(names=[dns("a")]), "wrong_names"),
        ("an IP", Ask(names=[ip("10.0.0.1")]), "wrong_names"),
        ("an email", Ask(names=[x509.RFC822Name("a@example.com")]), "wrong_names"),
        ("a URI", Ask(names=[x509.UniformResourceIdentifier("spiffe://a/b")]), "wrong_names"),
        ("a name that Go ignores", Ask(names=[x509.RegisteredID(x509.OID_COMMON_NAME)]), "wrong_names"),
        ("server auth too", Ask(usages=[*CLIENT, "server auth"]), "wrong_usages"),
        ("cert sign", Ask(usages=[*CLIENT, "cert sign"]), "wrong_usages"),
        ("no client auth", Ask(usages=["digital signature"]), "wrong_usages"),
        ("a CA", Ask(extensions=[x509.BasicConstraints(True, None)]), "asks_for_ca"),
        ("keyCertSign", Ask(extensions=[_CERT_SIGN]), "asks_for_ca"),
        ("RSA-1024", Ask(key=new_key("rsa-1024")), "bad_key"),
        ("P-224", Ask(key=ec.generate_private_key(ec.SECP224R1())), "bad_key"),
        ("huge", Ask(names=[dns(f"{n}.{'a' * 50}.example.com") for n in range(1000)]), "too_large"),
    ],
    "client": [
        ("another user", Ask("CN=bob"), "wrong_subject"),
        ("another case", Ask("CN=Alice"), "wrong_subject"),
        ("no user", Ask("O=dev"), "wrong_subject"),
        ("a newline for the star", Ask("CN=agent-1\\0a"), "wrong_subject"),
        ("another group", Ask("CN=alice,O=dev,O=admins"), "wrong_groups"),
        ("system:masters", Ask("CN=alice,O=system:masters"), "system_identity"),
        ("a system user that a star matches", Ask("CN=system:admin"), "system_identity"),
        ("a node", Ask(), "system_identity"),
        ("another DNS name", Ask("CN=alice", [dns("bob.example.com")]), "wrong_names"),
        ("server auth", Ask("CN=alice", usages=SERVER), "wrong_usages"),
    ],
    "serving": [
        ("no name", _serving(), "wrong_names"),
        ("one name too many", _serving(dns("web.example.com"), dns("example.com")), "wrong_names"),
        ("two labels for the star", _serving(dns("a.b.apps.example.com")), "wrong_names"),
        ("a wider wildcard", _serving(dns("*.example.com")), "wrong_names"),
        ("another IP", _serving(ip("10.0.1.1")), "wrong_names"),
        ("an email", _serving(x509.RFC822Name("web.example.com")), "wrong_names"),
        ("another common name", _serving(dns("web.example.com"), subject="CN=bank"), "wrong_subject"),
        ("a group", _serving(dns("web.example.com"), subject="O=dev"), "wrong_groups"),
        (
            "client auth too",
            _serving(dns("web.example.com"), usages=[*SERVER, "client auth"]),
            "wrong_usages",
        ),
    ],
}

"""Certificates for tests, made without the product's code."""

import base64
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from reloader.pki.certificate import parse

SERVER = x509.ExtendedKeyUsageOID.SERVER_AUTH
CLIENT = x509.ExtendedKeyUsageOID.CLIENT_AUTH
HOUR = timedelta(hours=1)


@cache
def _rsa(bits):
    return rsa.generate_private_key(65537, bits)


def new_key(kind="ec"):
    """`ec`, `ed25519`, `rsa` or `rsa-BITS`. RSA keys are slow to make, so each size is made once."""
    if kind.startswith("rsa"):
        return _rsa(int(kind[4:] or 2048))
    return (
        ed25519.Ed25519PrivateKey.generate() if kind == "ed25519" else ec.generate_private_key(ec.SECP256R1())
    )


def b64(data):
    return base64.b64encode(data).decode()


@dataclass(frozen=True)
class Cert:
    certificate: x509.Certificate
    key: object

    @property
    def pem(self):
        return self.certificate.public_bytes(forms.Encoding.PEM)

    @property
    def der(self):
        return self.certificate.public_bytes(forms.Encoding.DER)

    @property
    def parsed(self):
        """As the product's own type."""
        return parse(self.der)

    @property
    def key_pem(self):
        return self.key_as(forms.Encoding.PEM, forms.PrivateFormat.PKCS8)

    @property
    def files(self):
        return {"tls.crt": self.pem, "tls.key": self.key_pem}

    def key_as(self, encoding, form, password=None):
        encryption = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
        return self.key.private_bytes(encoding, form, encryption)

    def write(self, folder, stem="tls"):
        """Plain files, written in place. Returns the two paths."""
        folder.mkdir(parents=True, exist_ok=True)
        paths = folder / f"{stem}.crt", folder / f"{stem}.key"
        paths[1].write_bytes(self.key_pem)
        paths[0].write_bytes(self.pem)
        return paths

    def issue(self, *names, usages=(SERVER,), cn="leaf", **options):
        """A leaf, for 127.0.0.1 unless names are given."""
        extensions = [
            (x509.SubjectAlternativeName([_general_name(name) for name in names or ["127.0.0.1"]]), False),
            *([(x509.ExtendedKeyUsage(usages), False)] if usages else []),
            *options.pop("extensions", []),
        ]
        return make(cn, issuer=self, extensions=extensions, **options)


def new_ca(cn="test CA", path_length=None, extensions=(), **options):
    """A root, or an intermediate if `issuer` is given. It has no key identifiers, like old cluster CAs."""
    return make(cn, extensions=[(x509.BasicConstraints(True, path_length), True), *extensions], **options)


def make(cn, *, groups=(), key="ec", issuer=None, extensions=(), start=None, end=None):
    key = new_key(key) if isinstance(key, str) else key
    now = datetime.now(UTC)
    subject = x509.Name(
        [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, group) for group in groups]
        + [x509.NameAttribute(x509.NameOID.COMMON_NAME, cn)]
    )
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(start or now - 24 * HOUR).not_valid_after(end or now + 24 * HOUR)
    for value, critical in extensions:
        builder = builder.add_extension(value, critical)
    signer = issuer.key if issuer else key
    return Cert(
        builder.sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()), key
    )


def _general_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def trusting(*cas):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=b"".join(ca.pem for ca in cas).decode())
    return context


def served(port, context, host="127.0.0.1"):
    """Shake hands with a server on loopback, and return the DER of its leaf."""
    with (
        socket.create_connection(("127.0.0.1", port), 10) as raw,
        context.wrap_socket(raw, server_hostname=host) as tls,
    ):
        return tls.getpeercert(binary_form=True)

"""Make CAs and sign leaves."""

import ipaddress
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.errors import CertificateError, Reason
from reloader.pki.certificate import SERVER_AUTH, Certificate, parse
from reloader.pki.info import rfc3339
from reloader.pki.keys import PrivateKey, PublicKey
from reloader.pki.pair import Pair

MAX_COMMON_NAME = 64  # RFC 5280's bound, in bytes.


def backdate(lifetime: timedelta) -> timedelta:
    """Return how long before now a certificate begins, to allow for clocks that run behind ours."""
    return min(timedelta(minutes=5), lifetime / 100)


def subject_name(common_name: str, organizations: Iterable[str] = ()) -> x509.Name:
    """Make a subject. Kubernetes reads its common name as the user, and its organizations as groups."""
    return x509.Name(
        [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, each) for each in organizations]
        + [x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)]
    )


def alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def new_ca(
    subject: x509.Name, key: PrivateKey, lifetime: timedelta, now: datetime, lead: timedelta = timedelta(0)
) -> Pair:
    """Make a self-signed CA. If `now` is ahead of another clock by `lead`, it begins that much sooner."""
    builder = (
        _builder(subject, key.public_key(), now - lead - backdate(lifetime), now + lifetime)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(_key_usage(sign_certificates=True), critical=True)
    )
    return Pair((_signed(builder, key),), key)


def sign_leaf(
    ca: Pair,
    public_key: PublicKey,
    *,
    subject: x509.Name,
    usages: Sequence[str],
    names: Sequence[x509.GeneralName] = (),
    lifetime: timedelta,
    now: datetime,
    lead: timedelta = timedelta(0),
) -> Certificate:
    """Sign a certificate that is never a CA, and never outlives its CA. `lead` is as for `new_ca`."""
    ca_expiry = ca.leaf.not_after
    if now - lead >= ca_expiry:
        raise CertificateError(Reason.EXPIRED, f"the CA expired at {rfc3339(ca_expiry)}", "renew it")
    ca_id = ca.leaf.extensions.key_id
    builder = (
        _builder(subject, public_key, now - lead - backdate(lifetime), min(now + lifetime, ca_expiry))
        .issuer_name(ca.leaf.as_x509.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(encipher=isinstance(public_key, rsa.RSAPublicKey)), critical=True)
        .add_extension(x509.ExtendedKeyUsage(map(x509.ObjectIdentifier, usages)), critical=False)
        .add_extension(
            # Tools derive a CA's identifier in different ways, so copy it where there is one.
            x509.AuthorityKeyIdentifier(ca_id, None, None)
            if ca_id
            else x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key()),
            critical=False,
        )
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=len(subject) == 0)
    return _signed(builder, ca.key)


def serving_pair(ca: Pair, key: PrivateKey, hosts: Sequence[str], lifetime: timedelta, now: datetime) -> Pair:
    """Issue a server's pair for `hosts`, with the first as its common name."""
    leaf = sign_leaf(
        ca,
        key.public_key(),
        subject=subject_name(hosts[0][:MAX_COMMON_NAME]),
        usages=[SERVER_AUTH],
        names=[alternative_name(host) for host in hosts],
        lifetime=lifetime,
        now=now,
    )
    return Pair((leaf,), key)


def digest_for(key: PrivateKey) -> hashes.SHA256 | None:
    return None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()


def _signed(builder: x509.CertificateBuilder, key: PrivateKey) -> Certificate:
    return parse(builder.sign(key, digest_for(key)).public_bytes(Encoding.DER))


def _builder(subject: x509.Name, key: PublicKey, start: datetime, end: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _key_usage(*, encipher: bool = False, sign_certificates: bool = False) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=encipher,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=sign_certificates,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )

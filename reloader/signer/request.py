"""Read what a CertificateSigningRequest asks for, and refuse what no policy would allow."""

import base64
from dataclasses import dataclass
from datetime import timedelta

from cryptography import x509

from reloader.errors import CertificateError
from reloader.kube.resources import Object
from reloader.pki.keys import PublicKey, check_strength
from reloader.pki.loading import UNPARSABLE
from reloader.signer.reasons import Breach, Objection, quoted

MAX_BYTES = 64 * 1024


@dataclass(frozen=True, kw_only=True)
class SigningRequest:
    """The parts of a request that can reach a certificate. Its other extensions are dropped."""

    #: Who sent it, by the API server's word.
    requester: str
    requester_groups: frozenset[str]

    subject: x509.Name
    #: The subject's common name, or empty, and its organizations: a user and groups to Kubernetes.
    user: str
    groups: tuple[str, ...]
    names: tuple[x509.GeneralName, ...]
    key: PublicKey
    usages: frozenset[str]
    lifetime: timedelta | None


def read_request(csr: Object) -> SigningRequest:
    """Parse the request and verify its signature. Raises Breach."""
    spec = csr["spec"]
    try:
        pkcs10 = _load(base64.b64decode(spec["request"]))
        key = _proven_key(pkcs10)
        subject, extensions = pkcs10.subject, [each.value for each in pkcs10.extensions]
    except UNPARSABLE:
        raise Breach(
            Objection.MALFORMED, "spec.request cannot be parsed; make it again, as with `openssl req -new`"
        ) from None
    if any(map(_makes_ca, extensions)):
        raise Breach(Objection.ASKS_FOR_CA, "it asks to be a CA; leave out CA:TRUE and keyCertSign")
    user, groups = _identity(subject)
    seconds = spec.get("expirationSeconds")
    return SigningRequest(
        requester=spec.get("username", ""),
        requester_groups=frozenset(spec.get("groups") or ()),
        subject=subject,
        user=user,
        groups=groups,
        names=next((tuple(each) for each in extensions if isinstance(each, x509.SubjectAlternativeName)), ()),
        key=key,
        usages=frozenset(spec.get("usages") or ()),
        lifetime=timedelta(seconds=seconds) if seconds else None,
    )


def _load(pem: bytes) -> x509.CertificateSigningRequest:
    if len(pem) > MAX_BYTES:
        raise Breach(Objection.TOO_LARGE, "spec.request is larger than 64 KiB; ask for fewer names")
    # Of several blocks, kubectl might show an approver one, and we sign another.
    if pem.count(b"-----BEGIN") > 1:
        raise Breach(Objection.MALFORMED, "spec.request holds several PEM blocks; send the request alone")
    return x509.load_pem_x509_csr(pem)


def _proven_key(pkcs10: x509.CertificateSigningRequest) -> PublicKey:
    try:
        key = check_strength(pkcs10.public_key(), "the request")  # First, since a huge key verifies slowly.
    except CertificateError as error:
        raise Breach(Objection.BAD_KEY, str(error)) from None
    if not pkcs10.is_signature_valid:
        raise Breach(
            Objection.BAD_SIGNATURE, "its signature does not verify; sign it with its own key and SHA-256"
        )
    return key


def _makes_ca(extension: x509.ExtensionType) -> bool:
    if isinstance(extension, x509.KeyUsage):
        return extension.key_cert_sign
    return isinstance(extension, x509.BasicConstraints) and extension.ca


def _identity(subject: x509.Name) -> tuple[str, tuple[str, ...]]:
    """Return the subject's user and groups, and refuse any other attribute.

    The subject is copied into the certificate, where the API server would read a UID from one of those.
    """
    found: dict[x509.ObjectIdentifier, list[str]] = {
        x509.NameOID.COMMON_NAME: [],
        x509.NameOID.ORGANIZATION_NAME: [],
    }
    for attribute in subject:
        if attribute.oid not in found:
            raise Breach(
                Objection.WRONG_SUBJECT,
                f"its subject also has {quoted(attribute.rfc4514_attribute_name)}; use only CN and O",
            )
        found[attribute.oid].append(str(attribute.value))
    users, groups = found.values()
    if len(users) > 1:  # Programs disagree on which of them counts.
        raise Breach(Objection.WRONG_SUBJECT, "its subject has several common names; use one")
    return "".join(users), tuple(groups)

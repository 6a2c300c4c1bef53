"""Verify a chain as Go's crypto/x509 does, since that is what the API server runs.

cryptography's verifier follows the Web PKI's profile. It refuses much that Go takes: Ed25519, version 1
roots, a missing key identifier, a leaf that is its own anchor. A gate that is stricter than the API
server would misjudge what is trusted.
"""

import ipaddress
from collections.abc import Iterator, Sequence
from datetime import datetime

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

from reloader.pki.checks import has_sound_signature
from reloader.pki.info import allows, dns_names, extension, in_date, ip_addresses, is_ca
from reloader.pki.pair import MAX_SIGNATURE_CHECKS, issued_by

_Path = tuple[x509.Certificate, ...]

_KNOWN_TO_GO = {
    ExtensionOID.KEY_USAGE,
    ExtensionOID.BASIC_CONSTRAINTS,
    ExtensionOID.SUBJECT_ALTERNATIVE_NAME,
    ExtensionOID.NAME_CONSTRAINTS,
    ExtensionOID.CRL_DISTRIBUTION_POINTS,
    ExtensionOID.EXTENDED_KEY_USAGE,
    ExtensionOID.CERTIFICATE_POLICIES,
    ExtensionOID.POLICY_CONSTRAINTS,
    ExtensionOID.POLICY_MAPPINGS,
    ExtensionOID.INHIBIT_ANY_POLICY,
}


def anchors(
    chain: Sequence[x509.Certificate],
    roots: Sequence[x509.Certificate],
    now: datetime,
    usage: x509.ObjectIdentifier = ExtendedKeyUsageOID.SERVER_AUTH,
) -> list[x509.Certificate]:
    """The roots that the chain's leaf verifies against: none if it is not trusted.

    The host name is a separate question, for `info.covers`.
    """
    leaf = chain[0]
    if not _is_usable(leaf, now, usage):
        return []
    if leaf in roots:
        return [leaf]

    # Issuers that all sign each other make a number of paths that grows with the factorial. Go gives up too.
    budget = iter(range(MAX_SIGNATURE_CHECKS))

    def climb(path: _Path) -> Iterator[x509.Certificate]:
        for parent in (*roots, *chain[1:]):
            if parent.subject != path[-1].issuer or parent in path:
                continue
            if next(budget, None) is None:
                return
            is_root = parent in roots
            if _is_usable(parent, now, usage) and _may_sign(parent, path, is_root):
                yield from [parent] if is_root else climb((*path, parent))

    return list(dict.fromkeys(climb((leaf,))))


def _is_usable(certificate: x509.Certificate, now: datetime, usage: x509.ObjectIdentifier) -> bool:
    understood = all(each.oid in _KNOWN_TO_GO for each in certificate.extensions if each.critical)
    return understood and in_date(certificate, now) and allows(certificate, usage)


def _may_sign(parent: x509.Certificate, below: _Path, is_root: bool) -> bool:
    constraints = extension(parent, x509.BasicConstraints)
    key_usage = extension(parent, x509.KeyUsage)
    longest = constraints.path_length if constraints else None
    return (
        (is_ca(parent) or (is_root and parent.version is x509.Version.v1))
        and (key_usage is None or key_usage.key_cert_sign)
        and (longest is None or len(below) - 1 <= longest)
        and all(_permits(parent, each) for each in below)
        and has_sound_signature(below[-1])
        and issued_by(below[-1], parent)
    )


def _permits(parent: x509.Certificate, child: x509.Certificate) -> bool:
    """Name constraints on DNS names and IP addresses."""
    constraints = extension(parent, x509.NameConstraints)
    if constraints is None:
        return True
    for kind, names in ((x509.DNSName, dns_names(child)), (x509.IPAddress, ip_addresses(child))):
        permitted = [each.value for each in constraints.permitted_subtrees or [] if isinstance(each, kind)]
        excluded = [each.value for each in constraints.excluded_subtrees or [] if isinstance(each, kind)]
        for name in names:
            if any(_is_within(name, subtree) for subtree in excluded):
                return False
            if permitted and not any(_is_within(name, subtree) for subtree in permitted):
                return False
    return True


def _is_within(name: object, subtree: object) -> bool:
    if isinstance(subtree, ipaddress.IPv4Network | ipaddress.IPv6Network):
        return name in subtree
    name, subtree = str(name).lower(), str(subtree).lower()
    return not subtree or name == subtree or name.endswith("." + subtree.removeprefix("."))

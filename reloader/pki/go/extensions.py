"""The extensions that Go reads, and what it demands of each: `processExtensions` in its parser.go."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from reloader.pki.go import der, names
from reloader.pki.go.der import FIELD, NESTED, Malformed, Reader
from reloader.pki.go.names import GeneralName

ANY_POLICY = bytes.fromhex("551d2000")
DIGITAL_SIGNATURE, KEY_ENCIPHERMENT, KEY_CERT_SIGN = 0x8000, 0x2000, 0x0400
_MINIMUM_OF_ZERO = b"\x80\x01\x00"
# Unlike other object identifiers, a policy's may have numbers of any size.
_POLICY = re.compile(rb"(?:(?:[\x81-\xff][\x80-\xff]*)?[\x00-\x7f])+")


@dataclass
class Extensions:
    """A certificate's extensions. The defaults describe a certificate that has none."""

    #: What stops Go from parsing them.
    defect: str | None = None
    #: A critical one that Go does not fully understand, in words. It parses, and is on no path.
    unhandled: str | None = None
    #: Whether one of them spells out `critical FALSE`, which DER leaves unsaid.
    says_not_critical: bool = False
    #: Whether one has a needless field: `CA:FALSE`, a path length for a leaf, or a constraint's minimum.
    has_needless_field: bool = False

    is_ca: bool = False
    path_length: int | None = None
    #: The first nine bits, from the top of 16. Go takes none to mean all.
    key_usage: int = 0
    purposes: list[str] = field(default_factory=list)
    key_id: bytes = b""
    authority_key_id: bytes = b""

    names: list[GeneralName] = field(default_factory=list)
    raw_names: bytes | None = None
    has_name_constraints: bool = False
    permitted: list[GeneralName] = field(default_factory=list)
    excluded: list[GeneralName] = field(default_factory=list)

    policies: set[bytes] = field(default_factory=set)
    mapped_policies: set[bytes] = field(default_factory=set)
    require_explicit_policy: int | None = None
    inhibit_any_policy: int | None = None
    #: A critical one that Go knows only from 1.24. Before that, it counts as `unhandled`.
    recently_handled: str | None = None

    def allows_key_usage(self, any_of: int) -> bool:
        return not self.key_usage or bool(self.key_usage & any_of)


def read_extensions(listed: Reader) -> Extensions:
    found, seen = Extensions(), set()
    for fields in listed.each():
        oid = fields.oid()
        found.says_not_critical |= fields.rest().startswith(der.FALSE)
        is_critical, value = fields.flag(), fields.enter(der.OCTET_STRING)
        label, read = _READERS.get(oid, (oid, None))
        try:
            if oid in seen:
                raise Malformed("a second copy")
            if is_critical and read in _NEVER_CRITICAL:
                raise Malformed("the mark `critical`")
            seen.add(oid)
            ignored = read(value, found) if read else "that Go does not know"
        except Malformed as error:
            found.defect = f"{error} in its {label} extension"
        else:
            if is_critical and ignored:
                found.unhandled = f"a critical {label} extension {ignored}"
            if is_critical and read in _NEW_IN_GO_1_24:
                found.recently_handled = f"a critical {label} extension"
    return found


# Each reader stores what it finds. It returns words for any part that Go ignores.


def _key_usage(value: Reader, found: Extensions) -> None:
    found.key_usage = int.from_bytes(value.bits()[0][:2].ljust(2, b"\0")) & 0xFF80


def _basic_constraints(value: Reader, found: Extensions) -> None:
    fields = value.enter()
    has_fields = bool(fields)
    found.is_ca = fields.flag()
    found.has_needless_field |= has_fields and not found.is_ca
    if fields.has(der.INTEGER):
        found.path_length = fields.int64()
        if found.path_length < 0:
            raise Malformed("a negative path length")


def _purposes(value: Reader, found: Extensions) -> None:
    listed = value.enter()
    while listed:
        found.purposes.append(listed.oid())


def _key_id(value: Reader, found: Extensions) -> None:
    found.key_id = value.read(der.OCTET_STRING)


def _authority_key_id(value: Reader, found: Extensions) -> None:
    if (fields := value.enter()).has(FIELD):
        found.authority_key_id = fields.read()


def _alternative_names(value: Reader, found: Extensions) -> str | None:
    found.raw_names = value.rest()
    for name in map(GeneralName._make, value.enter()):
        if name.kind in names.KNOWN_KINDS:
            names.check_name(name)
            found.names.append(name)
    return None if found.names else "with no kind of name that Go knows"


def _name_constraints(value: Reader, found: Extensions) -> str | None:
    fields = value.enter()
    sides = [fields.enter(tag) if fields.has(tag) else Reader(b"") for tag in (NESTED, NESTED + 1)]
    if value or fields or not any(sides):
        raise Malformed("no constraint, or stray bytes,")
    found.has_name_constraints, ignored = True, None
    for subtrees, kept in zip(sides, (found.permitted, found.excluded), strict=True):
        for subtree in subtrees.each():
            if (constraint := GeneralName(*subtree.tagged())).kind in names.KNOWN_KINDS:
                names.check_constraint(constraint)
                kept.append(constraint)
            else:
                ignored = "on a kind of name that Go does not check, such as directoryName"
            found.has_needless_field |= subtree.rest().startswith(_MINIMUM_OF_ZERO)
    return ignored


def _policies(value: Reader, found: Extensions) -> None:
    for fields in value.enter().each():
        policy = fields.read(der.OID)
        if policy in found.policies or not _POLICY.fullmatch(policy):
            raise Malformed("a policy that is repeated or malformed")
        found.policies.add(policy)


def _policy_mappings(value: Reader, found: Extensions) -> None:
    for fields in value.enter().each():
        found.mapped_policies |= {fields.read(der.OID), fields.read(der.OID)}


def _policy_constraints(value: Reader, found: Extensions) -> None:
    fields = value.enter()
    if fields.has(FIELD):
        found.require_explicit_policy = fields.int64(FIELD)
    if fields.has(FIELD + 1):
        fields.int64(FIELD + 1)


def _inhibit_any_policy(value: Reader, found: Extensions) -> None:
    found.inhibit_any_policy = value.int64()


def _distribution_points(value: Reader, _: Extensions) -> None:
    """Go fetches no CRL, but it parses these."""
    for point in value.enter().each():
        if point.has(NESTED):
            full_name = point.enter(NESTED).enter(NESTED)
            while full_name.has(names.URI):
                full_name.read()


def _information_access(value: Reader, _: Extensions) -> None:
    for fields in value.enter().each():
        fields.oid()
        if fields.has(names.URI):
            fields.read()


_READERS: dict[str, tuple[str, Callable[[Reader, Extensions], str | None]]] = {
    "2.5.29.14": ("subjectKeyIdentifier", _key_id),
    "2.5.29.15": ("keyUsage", _key_usage),
    "2.5.29.17": ("subjectAltName", _alternative_names),
    "2.5.29.19": ("basicConstraints", _basic_constraints),
    "2.5.29.30": ("nameConstraints", _name_constraints),
    "2.5.29.31": ("crlDistributionPoints", _distribution_points),
    "2.5.29.32": ("certificatePolicies", _policies),
    "2.5.29.33": ("policyMappings", _policy_mappings),
    "2.5.29.35": ("authorityKeyIdentifier", _authority_key_id),
    "2.5.29.36": ("policyConstraints", _policy_constraints),
    "2.5.29.37": ("extendedKeyUsage", _purposes),
    "2.5.29.54": ("inhibitAnyPolicy", _inhibit_any_policy),
    "1.3.6.1.5.5.7.1.1": ("authorityInfoAccess", _information_access),
}
_NEVER_CRITICAL = (_key_id, _authority_key_id, _information_access)
_NEW_IN_GO_1_24 = (_policy_mappings, _policy_constraints, _inhibit_any_policy)

"""Alternative names: their syntax, the hosts that they cover, and the constraints that a CA puts on them."""

import ipaddress
import re
from collections.abc import Sequence
from typing import NamedTuple

from reloader.pki.go.der import FIELD, Malformed

EMAIL, DNS, URI, IP = FIELD + 1, FIELD + 2, FIELD + 6, FIELD + 7
#: Go passes over the other kinds, such as directory names.
KNOWN_KINDS = (EMAIL, DNS, URI, IP)

_DOMAIN = re.compile(r"[!-\-/-~]+(?:\.[!-\-/-~]+)*")
_HOST = re.compile(r"\w[\w-]*(?:\.\w[\w-]*)*", re.ASCII)
# Mailboxes and URIs as people write them. Go reads more, such as quoted and escaped forms, and we do not.
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_PLAIN_MAILBOX = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@{_DOMAIN.pattern}", re.ASCII)
_URI_TEXT = r"(?:[ -$&-~]|%[0-9A-Fa-f]{2})*"
_AUTHORITY = r"//(?:(?P<host>[\w.*~-]+)(?P<port>:\d+)?)?(?=[/?#]|\Z)"
_PLAIN_URI = re.compile(rf"[A-Za-z][A-Za-z0-9+.-]*:(?:{_AUTHORITY}|(?!//)){_URI_TEXT}|[\w.-]*", re.ASCII)


class GeneralName(NamedTuple):
    """An alternative name, or a constraint on those of its kind."""

    kind: int
    value: bytes

    @property
    def text(self) -> str:
        return str(ipaddress.ip_address(self.value)) if self.kind == IP else self.value.decode()


def check_name(name: GeneralName) -> None:
    """Raise Malformed for an alternative name that Go cannot parse."""
    if name.kind == IP and len(name.value) not in (4, 16):
        raise Malformed("an address of the wrong length")
    if name.kind != IP and not name.value.isascii():
        raise Malformed("a name that is not ASCII")
    uri = _PLAIN_URI.fullmatch(name.text) if name.kind == URI else None
    if uri and not _is_domain((uri["host"] or "") + (uri["port"] or "")):
        raise Malformed("a URI whose host is no domain name")


def check_constraint(constraint: GeneralName) -> None:
    """Raise Malformed for a constraint that Go cannot parse."""
    kind, value = constraint
    if kind == IP:
        host_bits = ~int.from_bytes(value[len(value) // 2 :]) % 2 ** (4 * len(value))
        if len(value) not in (8, 32) or host_bits & (host_bits + 1):
            raise Malformed("an IP range that is no CIDR block")
    elif not value.isascii():
        raise Malformed("a name that is not ASCII")
    elif kind == URI and _address(constraint.text):
        raise Malformed("an IP address as a constraint on URIs")
    elif kind == EMAIL and b"@" in value:
        return  # A whole mailbox, which is for `is_plain` to judge.
    elif value and not _DOMAIN.fullmatch(constraint.text.removeprefix(".")):
        raise Malformed("a constraint that is no domain name")


def is_plain(name: GeneralName) -> bool:
    """Whether we read this alternative name as Go does."""
    if name.kind == URI:
        return bool(_PLAIN_URI.fullmatch(name.text))
    return name.kind != EMAIL or b"@" not in name.value or bool(_PLAIN_MAILBOX.fullmatch(name.text))


def covers(names: Sequence[GeneralName], host: str) -> bool:
    if address := _address(host[1:-1] if host[:1] + host[-1:] == "[]" else host):
        return any(_unmapped(name.value) == _unmapped(address) for name in names if name.kind == IP)
    exact = host.encode(errors="replace").lower()
    # A last dot is dropped, and a wildcard counts, only between names that are both well formed.
    patterns = {exact} - {b"", b"."}
    if _HOST.fullmatch(host.removesuffix(".")):
        exact = exact.removesuffix(b".")
        _, dot, parent = exact.partition(b".")
        patterns |= {exact, b"*." + parent} if dot else {exact}
    return any(name.value.lower() in patterns for name in names if name.kind == DNS)


def is_permitted(
    name: GeneralName, permitted: Sequence[GeneralName], excluded: Sequence[GeneralName]
) -> bool:
    """Whether a CA that has constraints lets a plain name through."""
    permitted, excluded = (
        [each for each in side if each.kind == name.kind] for side in (permitted, excluded)
    )
    # Go parses these under any constraint, even one on another kind of name.
    if (name.kind == DNS and not _is_domain(name.text)) or (name.kind == EMAIL and b"@" not in name.value):
        return False
    if name.kind == URI and (permitted or excluded):
        uri = _PLAIN_URI.fullmatch(name.text)
        if not (uri and uri["host"] and _is_domain(uri["host"])) or _address(uri["host"]):
            return False
        name = GeneralName(URI, uri["host"].encode())
    if any(_is_within(name, each, even_partly=True) for each in excluded):
        return False
    return not permitted or any(_is_within(name, each, even_partly=False) for each in permitted)


def _is_within(name: GeneralName, constraint: GeneralName, *, even_partly: bool) -> bool:
    value, subtree = name.value, constraint.value
    if name.kind == IP:
        network, mask = int.from_bytes(subtree[: len(value)]), int.from_bytes(subtree[len(value) :])
        return len(subtree) == 2 * len(value) and not (int.from_bytes(value) ^ network) & mask
    if name.kind == EMAIL:
        user, _, value = value.partition(b"@")
        if b"@" in subtree:
            its_user, _, its_domain = subtree.partition(b"@")
            return (user, value.lower()) == (its_user, its_domain.lower())
    if not subtree:
        return True
    labels, suffix = value.lower().split(b"."), subtree.lower().removeprefix(b".").split(b".")
    if len(labels) < len(suffix) + subtree.startswith(b"."):
        return False
    if even_partly and value.startswith(b"*") and len(labels) > 1:
        # A wildcard may stand for the excluded name. Go drops the first label of both, whatever their depth.
        labels, suffix = labels[1:], suffix[1:]
    return labels[len(labels) - len(suffix) :] == suffix


def _is_domain(text: str) -> bool:
    return not text or bool(_DOMAIN.fullmatch(text))


def _address(text: str) -> bytes | None:
    try:
        return None if "%" in text else ipaddress.ip_address(text).packed
    except ValueError:
        return None


def _unmapped(address: bytes) -> bytes:
    """Go holds 10.0.0.1 and ::ffff:10.0.0.1 to be one address."""
    return address.removeprefix(bytes(10) + b"\xff\xff")

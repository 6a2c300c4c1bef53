"""The names that a policy allows: `RELOADER_ALLOWED_NAMES`."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass

from reloader.pki.hosts import is_dns_name, parse_host

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

#: What `*` stands for. With no dot, colon or `@`, it cannot reach into another domain or user prefix.
_WILD = re.compile(r"[A-Za-z0-9_-]+")


def is_system(name: str) -> bool:
    """Whether Kubernetes reserves this user or group for itself."""
    return name.strip().lower().startswith("system:")


def parse_group(text: str) -> str:
    if is_system(text):
        raise ValueError(f"{text!r} is a system: identity, which is never issued; remove it")
    return text


def parse_name(text: str) -> str | Network:
    """Read a name, a name with one `*`, an IP address or a CIDR range. Raises ValueError."""
    with suppress(ValueError):
        return ipaddress.ip_network(text)
    if re.fullmatch(r"[\d.]+/\d+|[\da-fA-F]*:[\da-fA-F:]*/\d+", text):
        raise ValueError(f"{text!r} is not a CIDR range; write it like 10.0.0.0/24, with no host bits")
    if re.fullmatch(r"\d+(\.\d+){3}", text):  # A mistyped address, which must not pass for a user's name.
        return parse_host(text)
    if text.count("*") > 1:
        raise ValueError(f"{text!r} has several `*`; use at most one in a name")
    return parse_group(text)


@dataclass(frozen=True)
class AllowedNames:
    entries: tuple[str | Network, ...] = ()

    def has_user(self, name: str) -> bool:
        """Whether the user is allowed. Letter case counts, as it does to RBAC."""
        return any(_matches(each, name) for each in self.entries if isinstance(each, str))

    def has_dns_name(self, name: str) -> bool:
        return is_dns_name(name, wildcard=True) and any(
            _matches(each.lower(), name.lower()) for each in self.entries if isinstance(each, str)
        )

    def has_address(self, address: object) -> bool:
        return isinstance(address, ipaddress.IPv4Address | ipaddress.IPv6Address) and any(
            address in each for each in self.entries if not isinstance(each, str)
        )

    def has_host(self, host: str) -> bool:
        try:
            return self.has_address(ipaddress.ip_address(host))
        except ValueError:
            return self.has_dns_name(host)


def _matches(entry: str, name: str) -> bool:
    if name == entry:
        return True
    before, star, after = entry.partition("*")
    if not (star and name.startswith(before) and name[len(before) :].endswith(after)):
        return False
    return bool(_WILD.fullmatch(name[len(before) : len(name) - len(after)]))

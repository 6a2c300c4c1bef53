"""Which host names and IP addresses a certificate can usefully name."""

import ipaddress
import re
from contextlib import suppress

from reloader.errors import InvalidValue

_DNS_NAME = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
#: No resolver takes these for a name. A name may still end in digits, as `service.123` does.
_ONLY_NUMBERS = re.compile(r"[0-9.]+")


def is_dns_name(text: str, *, wildcard: bool = False) -> bool:
    """Whether it is a DNS name with no final dot. Any letter case and underscores pass, as they do in Go."""
    found = _DNS_NAME.fullmatch(text) if len(text) <= 253 else None
    return found is not None and (wildcard or not found[1]) and not _ONLY_NUMBERS.fullmatch(text)


def parse_host(text: str, *, wildcard: bool = False) -> str:
    """Spell a DNS name or an IP address as a certificate does. Raises InvalidValue."""
    with suppress(ValueError):
        if "%" not in text:  # A certificate cannot name an IPv6 zone.
            return str(ipaddress.ip_address(text.strip("[]")))
    if is_dns_name(name := text.removesuffix("."), wildcard=wildcard):
        return name.lower()
    if _ONLY_NUMBERS.fullmatch(text):
        raise InvalidValue(
            f"{text[:80]!r} is not an IP address", "write four numbers from 0 to 255, with no leading zeros"
        )
    raise InvalidValue(
        f"{text[:80]!r} is not a host name or an IP address",
        "use ASCII, up to 63 characters between dots, and no scheme or port",
    )


def required_host(text: str) -> str:
    """Read a name that a leaf must cover. Raises InvalidValue."""
    parse_host(text, wildcard=True)
    return text.lower()  # A final dot stays: a leaf that spells the name with one matches only that.


def host_or_none(text: str) -> str | None:
    with suppress(InvalidValue):
        return parse_host(text)
    return None


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, going by its spelling alone. The unspecified address counts."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def names_for(host: str) -> tuple[str, str]:
    """Return the two names that would cover the host: its own, and a wildcard."""
    return host.lower(), f"*.{host.lower().partition('.')[2]}"

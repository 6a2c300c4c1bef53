"""Choose the forward proxy for an API server as kubectl does."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from reloader.errors import ConfigError

SCHEMES = ("http", "https", "socks5", "socks5h")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(server: str, proxy_url: str | None, environment: Mapping[str, str]) -> URL | None:
    """Return the kubeconfig's proxy, or else the environment's, which spares loopback and `NO_PROXY`."""
    if proxy_url:
        return _parse(proxy_url, "proxy-url")

    def variable(name: str) -> str:
        return (environment.get(name) or environment.get(name.lower()) or "").strip()

    url = URL(server)
    name = f"{url.scheme.upper()}_PROXY"
    if not variable(name) or _is_exempt(url, variable("NO_PROXY")):
        return None
    return _parse(variable(name), name)


def _parse(text: str, setting: str) -> URL:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in SCHEMES and url.host:
            return url
    # The value is not quoted, since it may hold a password.
    raise ConfigError(f"{setting} is not an http, https or socks5 URL", "write it like http://proxy:3128")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = (server.host or "").lower()
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_matches(entry.strip(), host, address, server.port) for entry in no_proxy.lower().split(","))


def _matches(entry: str, host: str, address: _Address | None, port: int | None) -> bool:
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1].strip("[]")
    if address:
        with suppress(ValueError):
            return address in ipaddress.ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):  # Subdomains only.
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(host: str) -> _Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None

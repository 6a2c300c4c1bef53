"""Read the ConfigMap's `config.yaml`."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from reloader.errors import ConfigError
from reloader.kube.resources import Object, is_object_name
from reloader.pki.hosts import host_or_none
from reloader.strict_yaml import Node, load

KEY = "config.yaml"
MAX_BYTES = 16 * 1024

_TLS_FIELDS = ("tlsSecretName", "certificateAuthoritySecretName")
_ENDPOINT = re.compile(
    r"(?P<scheme>https://)?(?:\[(?P<ipv6>[^]]*:[^]]*)\]|(?P<host>[^:/]+))(?::(?P<port>[0-9]{1,5}))?(?(scheme)/?)"
)


class Mode(StrEnum):
    AUTO = auto()
    ENABLED = auto()
    DISABLED = auto()


@dataclass(frozen=True)
class Config:
    mode: Mode = Mode.AUTO
    #: The endpoint's host name or IP address. Its port means nothing to a certificate.
    host: str | None = None
    tls_secret: str | None = None
    #: The Secret whose `ca.crt` callers trust. The pair in `tls_secret` must verify against it.
    trust_secret: str | None = None


def read_config(config_map: Object | None) -> Config | None:
    """Return None if there is no ConfigMap, or its file sets nothing. Raises ConfigError."""
    if config_map is None:
        return None
    text = (config_map.get("data") or {}).get(KEY)
    if text is None:
        raise ConfigError(f"it has no {KEY}", "add that key under data")
    if len(text.encode()) > MAX_BYTES:
        raise ConfigError(f"{KEY} is larger than {MAX_BYTES // 1024} KiB", "keep only mode, endpoint and tls")

    fields = load(text.encode()).mapping("mode", "endpoint", "tls", optional=True)
    tls = fields["tls"].mapping(*_TLS_FIELDS, optional=True)
    tls_secret, trust_secret = (_secret_name(tls[name]) for name in _TLS_FIELDS)
    if trust_secret and not tls_secret:
        raise ConfigError("tls names a CA but no pair to serve", "add tls.tlsSecretName, or remove tls")
    mode, endpoint = fields["mode"].optional(str), fields["endpoint"].optional(str)
    if not (mode or endpoint or tls_secret):
        return None
    if mode and mode not in list(Mode):
        raise ConfigError(f"mode is {mode[:40]!r}", "write auto, enabled or disabled")
    return Config(Mode(mode or Mode.AUTO), _host_of(endpoint) if endpoint else None, tls_secret, trust_secret)


def _host_of(endpoint: str) -> str:
    if host := host_or_none(endpoint):
        return host
    found = _ENDPOINT.fullmatch(endpoint.lower()) if endpoint.isascii() else None
    if found and 0 < int(found["port"] or 443) < 2**16:
        host = host_or_none(found["ipv6"] or found["host"])
    if not host:  # It is not quoted, since a URL may hold a password.
        raise ConfigError(
            "endpoint is not a host, host:port or https URL without a path",
            "write it like proxy.example.com:8443",
        )
    return host


def _secret_name(node: Node) -> str | None:
    name = node.optional(str)
    if name and not is_object_name(name):
        raise node.error("is not a Secret's name", "name one in the proxy's own namespace")
    return name or None

"""Read the ConfigMap's `config.yaml`."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum, auto

import yaml

from reloader.errors import ConfigError
from reloader.kube.resources import Object, is_object_name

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


def read_config(config_map: Object | None) -> Config:
    """No ConfigMap means the defaults. Raises ConfigError."""
    if config_map is None:
        return Config()
    text = (config_map.get("data") or {}).get(KEY)
    if text is None:
        raise ConfigError(f"it has no {KEY}", "add that key under data")
    if len(text.encode()) > MAX_BYTES:
        raise ConfigError(f"{KEY} is larger than {MAX_BYTES // 1024} KiB", "keep only mode, endpoint and tls")

    fields = _mapping(_compose(text), KEY, ("mode", "endpoint", "tls"))
    tls = _mapping(fields.get("tls"), "tls", _TLS_FIELDS)
    tls_secret, trust_secret = (_secret_name(tls.get(name), f"tls.{name}") for name in _TLS_FIELDS)
    if trust_secret and not tls_secret:
        raise ConfigError("tls names a CA but no pair to serve", "add tls.tlsSecretName, or remove tls")
    mode = _text(fields.get("mode"), "mode") or Mode.AUTO
    if mode not in list(Mode):
        raise ConfigError(f"mode is {mode[:40]!r}", "write auto, enabled or disabled")
    endpoint = _text(fields.get("endpoint"), "endpoint")
    return Config(Mode(mode), _host_of(endpoint) if endpoint else None, tls_secret, trust_secret)


def canonical_host(text: str) -> str | None:
    """A host name or IP address as a certificate spells it, or None if the text is neither."""
    if "%" in text or not text.isascii():
        return None
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    return name if is_object_name(name) and max(map(len, labels)) <= 63 and not labels[-1].isdigit() else None


def _host_of(endpoint: str) -> str:
    if host := canonical_host(endpoint):
        return host
    found = _ENDPOINT.fullmatch(endpoint.lower()) if endpoint.isascii() else None
    if found and 0 < int(found["port"] or 443) < 2**16:
        host = canonical_host(found["ipv6"] or found["host"])
    if not host:  # It is not quoted, since a URL may hold a password.
        raise ConfigError(
            "endpoint is not a host, host:port or https URL without a path",
            "write it like proxy.example.com:8443",
        )
    return host


def _compose(text: str) -> yaml.Node | None:
    """Nodes, not values: a repeated field stays visible, and an alias is never expanded."""
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = error.problem_mark if isinstance(error, yaml.MarkedYAMLError) else None
        where = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(f"{KEY} is not one YAML document", f"correct its syntax{where}") from None
    return node


def _mapping(node: yaml.Node | None, name: str, known: tuple[str, ...]) -> dict[str, yaml.Node]:
    if node is None or _is_null(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise ConfigError(f"{name} is not a mapping", f"give it the fields {', '.join(known)}")
    fields: dict[str, yaml.Node] = {}
    for key, value in node.value:
        field = _text(key, f"a field's name in {name}")
        if field not in known:
            raise ConfigError(f"{name} has the unknown field {field[:40]!r}", f"use {', '.join(known)}")
        if field in fields:
            raise ConfigError(f"{name} has {field} twice", "keep one")
        fields[field] = value
    return fields


def _text(node: yaml.Node | None, name: str) -> str:
    if node is None or _is_null(node):
        return ""
    if not isinstance(node, yaml.ScalarNode):
        raise ConfigError(f"{name} is a list or a mapping", "write it as a string, in quotes")
    return str(node.value).strip()


def _secret_name(node: yaml.Node | None, name: str) -> str | None:
    text = _text(node, name)
    if text and not is_object_name(text):
        raise ConfigError(f"{name} is not a Secret's name", "name one in the proxy's own namespace")
    return text or None


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == "tag:yaml.org,2002:null"

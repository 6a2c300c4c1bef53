"""Read the config file. A fault is named by the path of its key."""

import difflib
import ipaddress
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

import yaml

from reloader.durations import format_duration, parse_duration
from reloader.errors import ConfigError
from reloader.issuer.config.definitions import Definition, Name, Place, Profile, Target
from reloader.kube.cabundles import Reference
from reloader.kube.resources import is_label_value, is_namespace, is_object_name
from reloader.pki.issue import MAX_COMMON_NAME
from reloader.pki.keys import KeyType

MAX_BYTES = 1024 * 1024  # What fits in a ConfigMap.
MAX_ITEMS = 10_000
MAX_NAMES = 100
MAX_INJECTED = 500
#: A CA stays in the bundles until it expires, so they hold lifetime / refresh of them.
MAX_OVERLAP = 100
SHORTEST_LIFETIME = timedelta(seconds=5)
SHORTEST_REFRESH = timedelta(seconds=1)
SIGNER_LIFETIME = timedelta(days=30)
TARGET_LIFETIME = timedelta(days=7)

_PROFILE_KEYS = ("lifetime", "refresh", "renewBefore", "key")
_HOSTNAME = re.compile(r"(\*\.)?(?!-)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_T = TypeVar("_T")


def parse_config(text: bytes, namespace: str, settle: timedelta) -> tuple[Definition, ...]:
    """`namespace` is for the names that have none. Raises ConfigError."""
    top = _Node(_load(text), "").mapping("certificates", "clusterDomain")
    reader = _Reader(namespace, settle, top["clusterDomain"].optional(_domain) or "cluster.local")
    if top["certificates"].value is None:
        raise top["certificates"].fault("is missing; list the signers there, or write [] for none")
    return tuple(reader.definition(each) for each in top["certificates"].items(MAX_ITEMS))


class _Loader(yaml.SafeLoader):
    """Scalars stay text, so that a user named `no` is not False, nor the address `1:2` a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":merge", ":null"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                line = key.start_mark.line + 1
                raise ConfigError(f"line {line}: the key {key.value[:80]!r} is there twice", "remove one")
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_NAMES:  # Merges of merges grow exponentially.
            raise ConfigError(f"line {node.start_mark.line + 1}: over {MAX_NAMES} keys", "remove the extra")


def _load(text: bytes) -> object:
    if len(text) > MAX_BYTES:
        raise ConfigError("the file is larger than 1 MiB", "split it between several issuers")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, KeyError) as error:
        # Its text quotes the line, and the wrong file may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "the file"
        raise ConfigError(f"{where} is not valid YAML", "write one document, in UTF-8") from None


@dataclass(frozen=True)
class _Node:
    """A value, and the path that leads to it."""

    value: object
    path: str

    def fault(self, message: str) -> ConfigError:
        return ConfigError(f"{self.path or 'the file'}: {message}")

    def mapping(self, *keys: str) -> dict[str, "_Node"]:
        if not isinstance(self.value, dict):
            raise self.fault(f"must be a mapping, with keys from: {', '.join(keys)}")
        prefix = f"{self.path}." if self.path else ""
        for key in (str(key)[:80] for key in self.value if key not in keys):
            nearest = difflib.get_close_matches(key, keys, n=1, cutoff=0)[0]
            raise ConfigError(f"{prefix}{key}: is not a setting", f"the nearest is {nearest}")
        return {key: _Node(self.value.get(key), prefix + key) for key in keys}

    def items(self, limit: int) -> list["_Node"]:
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            raise self.fault("must be a list, such as [one, two]")
        if len(self.value) > limit:
            raise self.fault(f"has {len(self.value)} items; the limit is {limit}")
        return [_Node(each, f"{self.path}[{index}]") for index, each in enumerate(self.value)]

    def required(self, parse: Callable[[str], _T]) -> _T:
        if not isinstance(self.value, str):
            raise self.fault("is missing; add it" if self.value is None else "must be a single value")
        try:
            return parse(self.value.strip())
        except ValueError as error:
            raise self.fault(str(error)) from None

    def optional(self, parse: Callable[[str], _T]) -> _T | None:
        return None if self.value is None else self.required(parse)


class _Reader:
    def __init__(self, namespace: str, settle: timedelta, domain: str) -> None:
        self._namespace, self._settle, self._domain = namespace, settle, domain
        self._claims: dict[Hashable, str] = {}

    def definition(self, node: _Node) -> Definition:
        fields = node.mapping("signer", "bundle", "inject", "targets")
        signer = fields["signer"].mapping("secret", *_PROFILE_KEYS)
        name = self._name(signer["secret"], "Secret")
        profile = _profile(signer, SIGNER_LIFETIME, share=2 / 3)
        self._check_rotation(profile, signer)
        places: list[Place] = []
        if fields["bundle"].value is not None:
            places.append(self._name(fields["bundle"].mapping("configMap")["configMap"], "ConfigMap"))
        for each in fields["inject"].items(MAX_INJECTED):
            places.append(reference := each.required(Reference.parse))
            self._claim(str(reference), each)
        targets = tuple(self._target(each) for each in fields["targets"].items(MAX_ITEMS))
        return Definition(name, profile, tuple(places), targets)

    def _check_rotation(self, profile: Profile, signer: dict[str, _Node]) -> None:
        remedy = f"raise it, or lower RELOADER_SETTLE from {format_duration(self._settle)}"
        if profile.lifetime < 3 * self._settle:
            raise signer["lifetime"].fault(f"must be at least three times the settle time; {remedy}")
        if profile.refresh <= self._settle:
            raise signer["refresh"].fault(f"must be longer than the settle time; {remedy}")
        if profile.lifetime > MAX_OVERLAP * profile.refresh:
            raise signer["refresh"].fault(
                f"would keep over {MAX_OVERLAP} CAs in the bundles; raise it, or lower the lifetime"
            )

    def _target(self, node: _Node) -> Target:
        fields = node.mapping("secret", "service", "hostnames", "user", "groups", *_PROFILE_KEYS)
        secret = self._name(fields["secret"], "Secret")
        if not is_label_value(secret.name):
            raise fields["secret"].fault("is also the `name` label; shorten it to 63 characters")
        hostnames = {each.required(_hostname) for each in fields["hostnames"].items(MAX_NAMES)}
        if service := fields["service"].optional(lambda text: _service(text, secret.namespace)):
            short = f"{service.name}.{service.namespace}"
            hostnames |= {service.name, short, f"{short}.svc", f"{short}.svc.{self._domain}"}
        user = fields["user"].optional(_subject_part)
        groups = {each.required(_subject_part) for each in fields["groups"].items(MAX_NAMES)}
        if bool(hostnames) == bool(user):
            raise node.fault("needs `service` or `hostnames` for a server, or else `user` for a client")
        if groups and not user:
            raise fields["groups"].fault("is for a client; remove it from a serving certificate")
        profile = _profile(fields, TARGET_LIFETIME, share=1 / 2)
        return Target(secret, profile, tuple(sorted(hostnames)), user or "", tuple(sorted(groups)))

    def _name(self, node: _Node, kind: str) -> Name:
        name = node.required(lambda text: Name.parse(text, self._namespace))
        self._claim(f"{kind} {name}", node)
        return name

    def _claim(self, what: str, node: _Node) -> None:
        """Two entries for one object would undo each other's writes."""
        if (first := self._claims.setdefault(what, node.path)) != node.path:
            raise node.fault(f"{what} is already used by {first}; name each object once")
        if len(self._claims) > MAX_ITEMS:
            raise node.fault(f"is past the limit of {MAX_ITEMS} objects; split them between several issuers")


def _profile(fields: dict[str, _Node], default: timedelta, share: float) -> Profile:
    """`share` is the part of the lifetime that the refresh defaults to."""
    lifetime = fields["lifetime"].optional(parse_duration)
    lifetime = default if lifetime is None else lifetime
    if lifetime < SHORTEST_LIFETIME:
        raise fields["lifetime"].fault(f"is too short; the least is {format_duration(SHORTEST_LIFETIME)}")
    source, refresh = fields["refresh"], fields["refresh"].optional(parse_duration)
    if (before := fields["renewBefore"].optional(parse_duration)) is not None:
        if refresh is not None:
            raise fields["renewBefore"].fault("says the same as `refresh`; keep one of them")
        source, refresh = fields["renewBefore"], lifetime - before
    if refresh is None:
        refresh = timedelta(seconds=round(lifetime.total_seconds() * share))
    if not SHORTEST_REFRESH <= refresh <= lifetime:
        raise source.fault(f"must give a refresh between 1s and the lifetime, {format_duration(lifetime)}")
    return Profile(lifetime, refresh, fields["key"].optional(_key_type) or KeyType.ECDSA_P256)


def _key_type(text: str) -> KeyType:
    try:
        return KeyType(text.lower())
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not one of {', '.join(KeyType)}") from None


def _hostname(text: str) -> str:
    with suppress(ValueError):
        if "%" not in text:  # A certificate cannot name an IPv6 zone.
            return str(ipaddress.ip_address(text.strip("[]")))
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not _HOSTNAME.fullmatch(name):
        raise ValueError(
            f"{text[:80]!r} is not a host name or an IP address; use ASCII, with no scheme or port"
        )
    return name


def _service(text: str, namespace: str) -> Name:
    service = Name.parse(text, namespace)
    if not is_namespace(service.name):  # Both are one DNS label.
        raise ValueError(f"{text!r} is not a Service's name; write NAME or NAMESPACE/NAME")
    return service


def _domain(text: str) -> str:
    if not is_object_name(domain := text.lower().strip(".")):
        raise ValueError(f"{text[:80]!r} is not a domain; write it like cluster.local")
    return domain


def _subject_part(text: str) -> str:
    if not text.isprintable() or not 0 < len(text.encode()) <= MAX_COMMON_NAME:
        raise ValueError(f"must be printable text of 1 to {MAX_COMMON_NAME} bytes")
    return text

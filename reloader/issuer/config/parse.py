"""Read the config file. A fault is named by the path of its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

from reloader.durations import parse_duration
from reloader.errors import ConfigError, InvalidValue
from reloader.issuer.config.definitions import (
    BUNDLE_KEY,
    FOLLOW_WITHIN,
    SETTLE,
    SIGNER_DEFAULTS,
    TARGET_DEFAULTS,
    BundleKey,
    Defaults,
    Definition,
    InvalidSetting,
    Name,
    Place,
    Profile,
    Target,
    Usage,
)
from reloader.kube.cabundles import Reference
from reloader.kube.resources import CONFIG_MAPS, SECRETS, is_namespace
from reloader.pki.hosts import is_dns_name, parse_host
from reloader.pki.issue import MAX_COMMON_NAME
from reloader.pki.keys import KeyType
from reloader.pki.pair import CA, CERT, KEY, PartNames, data_key
from reloader.strict_yaml import Node, load

MAX_BYTES = 1024 * 1024  # What fits in a ConfigMap.
MAX_ITEMS = 10_000
MAX_NAMES = 100
MAX_SERVICES = 25
MAX_INJECTED = 500
DEFAULT_DOMAIN = "cluster.local"

_PROFILE_KEYS = ("lifetime", "refresh", "renewBefore", "key")


def parse_config(text: bytes, namespace: str, settle: timedelta | None = None) -> tuple[Definition, ...]:
    """Read a config. `namespace` and `settle` apply wherever it gives none. Raises ConfigError."""
    return read_config(load_document(text), namespace, settle)


def load_document(text: bytes) -> Node:
    if len(text) > MAX_BYTES:
        raise ConfigError("the file is larger than 1 MiB", "split it between several issuers")
    return load(text)


def read_config(document: Node, namespace: str, settle: timedelta | None) -> tuple[Definition, ...]:
    top = document.mapping("certificates", "clusterDomain")
    if top["certificates"].value is None:
        raise top["certificates"].error("is missing", "list the signers there, or write [] for none")
    return read_definitions(top["certificates"].items(MAX_ITEMS), top["clusterDomain"], namespace, settle)


def read_definitions(
    nodes: list[Node], domain: Node, namespace: str, settle: timedelta | None
) -> tuple[Definition, ...]:
    reader = _Reader(namespace, settle, domain.get(_domain, DEFAULT_DOMAIN))
    return tuple(map(reader.definition, nodes))


class _Reader:
    def __init__(self, namespace: str, settle: timedelta | None, domain: str) -> None:
        self._namespace, self._settle, self._domain = namespace, settle, domain
        #: The path of the key that names each object.
        self._claims: dict[str, str] = {}

    def definition(self, node: Node) -> Definition:
        fields = node.mapping(
            "signer", "bundle", "inject", "targets", "settle", "observe", "followWithin", "handBack"
        )
        signer = fields["signer"].mapping("secret", *_PROFILE_KEYS, "external", "adopt")
        name = self._name(signer["secret"], "Secret")
        is_external = signer["external"].get(_boolean, False)
        for key in ("external", "adopt"):  # Left to its default, either would have a user's CA rotated away.
            if signer[key].value is None and key in cast(dict[str, object], fields["signer"].value):
                raise signer[key].error("is empty", "write true or false")
        for key in _PROFILE_KEYS if is_external else ():
            if signer[key].value is not None:
                raise signer[key].error("does not apply to an external CA", "remove it, or `external`")
        profile = _profile(fields["signer"], signer, SIGNER_DEFAULTS)
        settle = (
            min(SETTLE, profile.lifetime / 4, profile.refresh / 2) if self._settle is None else self._settle
        )
        places: list[Place] = [] if fields["bundle"].value is None else [self._bundle(fields["bundle"])]
        for each in fields["inject"].items(MAX_INJECTED):
            places.append(reference := each.required(Reference.parse))
            self._claim(str(reference), each)
        definition = Definition(
            name,
            profile,
            tuple(places),
            tuple(map(self._target, fields["targets"].items(MAX_ITEMS))),
            is_external,
            settle=fields["settle"].get(parse_duration, settle),
            observe=fields["observe"].get(_boolean, True),
            follow_within=fields["followWithin"].get(parse_duration, FOLLOW_WITHIN),
            hand_back=fields["handBack"].get(_boolean, False),
            adopt=signer["adopt"].get(_boolean, True),
        )
        with _settings_of(node):
            definition.validate()
        return definition

    def _bundle(self, node: Node) -> BundleKey:
        fields = node.mapping("configMap", "secret", "key")
        is_secret = fields["secret"].value is not None
        if is_secret == (fields["configMap"].value is not None):
            raise node.error("must name one object", "give it either `configMap` or `secret`")
        field, resource = ("secret", SECRETS) if is_secret else ("configMap", CONFIG_MAPS)
        name = self._name(fields[field], resource.kind)
        return BundleKey(name, resource, fields["key"].get(data_key, BUNDLE_KEY))

    def _target(self, node: Node) -> Target:
        subject = "service", "hostnames", "user", "groups", "usages"
        fields = node.mapping("secret", *subject, "keys", "keepPreviousCa", *_PROFILE_KEYS)
        secret = self._name(fields["secret"], "Secret")
        hostnames = {each.required(parse_hostname) for each in fields["hostnames"].items(MAX_NAMES)}
        for each in _one_or_more(fields["service"], MAX_SERVICES):
            service = each.required(lambda text: parse_service(text, secret.namespace))
            hostnames |= service_hosts(service.name, service.namespace, self._domain)
        user = fields["user"].get(subject_part, "")
        groups = {each.required(subject_part) for each in fields["groups"].items(MAX_NAMES)}
        usages = _usages(fields, node, has_hosts=bool(hostnames), has_user=bool(user))
        if groups and not user:
            raise fields["groups"].error("is for a client", "remove it from a serving certificate")
        return Target(
            secret,
            _profile(node, fields, TARGET_DEFAULTS),
            tuple(sorted(hostnames)),
            user,
            tuple(sorted(groups)),
            _part_names(fields["keys"]),
            usages,
            fields["keepPreviousCa"].get(_boolean, False),
        )

    def _name(self, node: Node, kind: str) -> Name:
        name = node.required(lambda text: Name.parse(text, self._namespace))
        self._claim(f"{kind} {name}", node)
        return name

    def _claim(self, what: str, node: Node) -> None:
        """Refuse a second entry for one object, since the two would undo each other's writes."""
        if (first := self._claims.setdefault(what, node.path)) != node.path:
            raise node.error(f"{what} is already used by {first}", "name each object once")
        if len(self._claims) > MAX_ITEMS:
            raise node.error(
                f"is past the limit of {MAX_ITEMS} objects", "split them between several issuers"
            )


@contextmanager
def _settings_of(node: Node) -> Iterator[None]:
    """Give an InvalidSetting the whole path of its key."""
    try:
        yield
    except InvalidSetting as error:
        raise ConfigError(f"{node.path}.{error.setting}: {error.cause}", error.remedy) from None


def service_hosts(name: str, namespace: str, domain: str = DEFAULT_DOMAIN) -> set[str]:
    return {name, f"{name}.{namespace}", f"{name}.{namespace}.svc", f"{name}.{namespace}.svc.{domain}"}


def _one_or_more(node: Node, limit: int) -> list[Node]:
    return [node] if isinstance(node.value, str) else node.items(limit)


def _usages(fields: dict[str, Node], node: Node, *, has_hosts: bool, has_user: bool) -> tuple[Usage, ...]:
    """Return no usages for the default ones, so that spelling those out changes nothing."""
    usages = {each.required(_usage) for each in _one_or_more(fields["usages"], MAX_NAMES)}
    if has_hosts == has_user and not (has_user and Usage.CLIENT in usages):
        raise node.error(
            "must be either a server or a client",
            "give it `service` or `hostnames`, or else `user`; for both, add `usages: [server, client]`",
        )
    if Usage.SERVER in usages and not has_hosts:
        raise fields["usages"].error("has `server`, but no names to serve", "add `service` or `hostnames`")
    return () if usages == {Usage.SERVER if has_hosts else Usage.CLIENT} else tuple(sorted(usages))


def _usage(text: str) -> Usage:
    try:
        return Usage(text.lower().removesuffix("auth").strip())  # cert-manager writes `server auth`.
    except ValueError:
        raise InvalidValue(f"{text[:80]!r} is not a usage", "use server, client or both") from None


def _part_names(node: Node) -> PartNames:
    defaults = {"cert": CERT, "key": KEY, "ca": CA}
    fields = node.mapping(*defaults, optional=True)
    names = {part: fields[part].optional(str) or default for part, default in defaults.items()}
    try:
        return PartNames.checked(**names)
    except InvalidValue as error:
        raise node.error(error.cause, error.remedy) from None


def _profile(node: Node, fields: dict[str, Node], defaults: Defaults) -> Profile:
    with _settings_of(node):
        return defaults.profile(
            fields["lifetime"].optional(parse_duration),
            fields["refresh"].optional(parse_duration),
            fields["renewBefore"].optional(parse_duration),
            fields["key"].optional(_key_type),
        )


def _boolean(text: str) -> bool:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if text.lower() not in words:
        raise InvalidValue(f"{text[:80]!r} is not true or false", "write one of the two")
    return words[text.lower()]


def _key_type(text: str) -> KeyType:
    try:
        return KeyType(text.lower())
    except ValueError:
        raise InvalidValue(f"{text[:80]!r} is not a key type", f"use one of {', '.join(KeyType)}") from None


def parse_hostname(text: str) -> str:
    return parse_host(text, wildcard=True)


def parse_service(text: str, namespace: str) -> Name:
    service = Name.parse(text, namespace)
    if not is_namespace(service.name):  # Both are one DNS label.
        raise InvalidValue(f"{text!r} is not a Service's name", "write NAME or NAMESPACE/NAME")
    return service


def _domain(text: str) -> str:
    domain = text.lower().strip(".")
    if not is_dns_name(f"svc.{domain}"):
        raise InvalidValue(f"{text[:80]!r} is not a domain", "write it like cluster.local")
    return domain


def subject_part(text: str) -> str:
    if not text.isprintable() or not 0 < len(text.encode()) <= MAX_COMMON_NAME:
        raise InvalidValue(f"must be printable text of 1 to {MAX_COMMON_NAME} bytes", "shorten or retype it")
    return text

"""Read the config file. A fault is named by the path of its key."""

from collections.abc import Hashable
from datetime import timedelta
from typing import cast

from reloader.durations import format_duration, parse_duration
from reloader.errors import ConfigError, InvalidValue
from reloader.issuer.config.definitions import (
    BUNDLE_KEY,
    FOLLOW_WITHIN,
    SETTLE,
    BundleKey,
    Definition,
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
#: A CA stays in the bundles until it expires, so they hold lifetime / refresh of them.
MAX_OVERLAP = 100
SHORTEST_LIFETIME = timedelta(seconds=5)
SHORTEST_REFRESH = timedelta(seconds=1)
SIGNER_LIFETIME, TARGET_LIFETIME = timedelta(days=365), timedelta(days=90)
#: The lifetimes beside a `refresh` or `renewBefore`.
SHORT_SIGNER_LIFETIME, SHORT_TARGET_LIFETIME = timedelta(days=30), timedelta(days=7)
DEFAULT_DOMAIN = "cluster.local"

_PROFILE_KEYS = ("lifetime", "refresh", "renewBefore", "key")


def parse_config(text: bytes, namespace: str, settle: timedelta | None = None) -> tuple[Definition, ...]:
    """`namespace` is for the names that have none, and `settle` for the definitions. Raises ConfigError."""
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
    reader = _Reader(namespace, settle, domain.optional(_domain) or DEFAULT_DOMAIN)
    return tuple(map(reader.definition, nodes))


def read_definition(node: Node, namespace: str, settle: timedelta, settle_name: str) -> Definition:
    """For a caller that builds the nodes itself, and names them after its own settings."""
    return _Reader(namespace, settle, DEFAULT_DOMAIN, settle_name).definition(node)


class _Reader:
    def __init__(
        self, namespace: str, settle: timedelta | None, domain: str, settle_name: str = "RELOADER_SETTLE"
    ) -> None:
        self._settle_name = settle_name
        self._namespace, self._settle, self._domain = namespace, settle, domain
        self._claims: dict[Hashable, str] = {}

    def definition(self, node: Node) -> Definition:
        fields = node.mapping(
            "signer", "bundle", "inject", "targets", "settle", "observe", "followWithin", "handBack"
        )
        signer = fields["signer"].mapping("secret", *_PROFILE_KEYS, "external", "adopt")
        name = self._name(signer["secret"], "Secret")
        is_external = bool(signer["external"].optional(_boolean))
        for key in ("external", "adopt"):  # Left to its default, either would have a user's CA rotated away.
            if signer[key].value is None and key in cast(dict[str, object], fields["signer"].value):
                raise signer[key].error("is empty", "write true or false")
        for key in _PROFILE_KEYS if is_external else ():
            if signer[key].value is not None:
                raise signer[key].error("does not apply to an external CA", "remove it, or `external`")
        profile = _profile(signer, SIGNER_LIFETIME, SHORT_SIGNER_LIFETIME, share=2 / 3)
        own_settle = fields["settle"].optional(parse_duration)
        settle = self._settle if own_settle is None else own_settle
        if settle is None:
            settle = min(SETTLE, profile.lifetime / 4, profile.refresh / 2)
        _check_rotation(profile, signer, settle, self._settle_name if own_settle is None else "`settle`")
        hand_back = bool(fields["handBack"].optional(_boolean))
        if hand_back and is_external:
            remedy = "take the definition out instead, since your CA stays in the bundles"
            raise fields["handBack"].error("does not apply to an external CA", remedy)
        follow_within = fields["followWithin"].optional(parse_duration)
        places: list[Place] = []
        if fields["bundle"].value is not None:
            places.append(self._bundle(fields["bundle"]))
        for each in fields["inject"].items(MAX_INJECTED):
            places.append(reference := each.required(Reference.parse))
            self._claim(str(reference), each)
        targets = tuple(self._target(each) for each in fields["targets"].items(MAX_ITEMS))
        return Definition(
            name,
            profile,
            tuple(places),
            targets,
            is_external,
            settle,
            observe=fields["observe"].optional(_boolean) is not False,
            follow_within=FOLLOW_WITHIN if follow_within is None else follow_within,
            hand_back=hand_back,
            may_adopt=signer["adopt"].optional(_boolean) is not False,
        )

    def _bundle(self, node: Node) -> BundleKey:
        fields = node.mapping("configMap", "secret", "key")
        is_secret = fields["secret"].value is not None
        if is_secret == (fields["configMap"].value is not None):
            raise node.error("must name one object", "give it either `configMap` or `secret`")
        field, resource = ("secret", SECRETS) if is_secret else ("configMap", CONFIG_MAPS)
        name = self._name(fields[field], resource.kind)
        return BundleKey(name, resource, fields["key"].optional(data_key) or BUNDLE_KEY)

    def _target(self, node: Node) -> Target:
        fields = node.mapping(
            "secret",
            "service",
            "hostnames",
            "user",
            "groups",
            "usages",
            "keys",
            "keepPreviousCa",
            *_PROFILE_KEYS,
        )
        secret = self._name(fields["secret"], "Secret")
        hostnames = {each.required(_host) for each in fields["hostnames"].items(MAX_NAMES)}
        for each in _one_or_more(fields["service"], MAX_SERVICES):
            service = each.required(lambda text: _service(text, secret.namespace))
            hostnames |= service_hosts(service.name, service.namespace, self._domain)
        user = fields["user"].optional(subject_part)
        groups = {each.required(subject_part) for each in fields["groups"].items(MAX_NAMES)}
        usages = _usages(fields, node, has_hosts=bool(hostnames), has_user=bool(user))
        if groups and not user:
            raise fields["groups"].error("is for a client", "remove it from a serving certificate")
        profile = _profile(fields, TARGET_LIFETIME, SHORT_TARGET_LIFETIME, share=1 / 2)
        keys = _part_names(fields["keys"])
        return Target(
            secret,
            profile,
            tuple(sorted(hostnames)),
            user or "",
            tuple(sorted(groups)),
            keys,
            usages,
            bool(fields["keepPreviousCa"].optional(_boolean)),
        )

    def _name(self, node: Node, kind: str) -> Name:
        name = node.required(lambda text: Name.parse(text, self._namespace))
        self._claim(f"{kind} {name}", node)
        return name

    def _claim(self, what: str, node: Node) -> None:
        """Two entries for one object would undo each other's writes."""
        if (first := self._claims.setdefault(what, node.path)) != node.path:
            raise node.error(f"{what} is already used by {first}", "name each object once")
        if len(self._claims) > MAX_ITEMS:
            raise node.error(
                f"is past the limit of {MAX_ITEMS} objects", "split them between several issuers"
            )


def _check_rotation(profile: Profile, signer: dict[str, Node], settle: timedelta, settle_name: str) -> None:
    remedy = f"raise it, or lower {settle_name} from {format_duration(settle)}"
    if profile.lifetime < 3 * settle:
        raise signer["lifetime"].error("must be at least three times the settle time", remedy)
    if profile.refresh <= settle:
        raise signer["refresh"].error("must be longer than the settle time", remedy)
    if profile.lifetime > MAX_OVERLAP * profile.refresh:
        raise signer["refresh"].error(
            f"would keep over {MAX_OVERLAP} CAs in the bundles", "raise it, or lower the lifetime"
        )


def service_hosts(name: str, namespace: str, domain: str) -> set[str]:
    return {name, f"{name}.{namespace}", f"{name}.{namespace}.svc", f"{name}.{namespace}.svc.{domain}"}


def _one_or_more(node: Node, limit: int) -> list[Node]:
    return [node] if isinstance(node.value, str) else node.items(limit)


def _usages(fields: dict[str, Node], node: Node, *, has_hosts: bool, has_user: bool) -> tuple[Usage, ...]:
    """Empty if they are the usual ones, so that spelling those out changes nothing."""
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


def _profile(fields: dict[str, Node], default: timedelta, short: timedelta, share: float) -> Profile:
    """`share` is the part of the lifetime that the refresh defaults to."""
    lifetime = fields["lifetime"].optional(parse_duration)
    is_default = all(fields[key].value is None for key in ("lifetime", "refresh", "renewBefore"))
    if lifetime is None:
        lifetime = default if is_default else short
    if lifetime < SHORTEST_LIFETIME:
        raise fields["lifetime"].error("is too short", f"the least is {format_duration(SHORTEST_LIFETIME)}")
    source, refresh = fields["refresh"], fields["refresh"].optional(parse_duration)
    if (before := fields["renewBefore"].optional(parse_duration)) is not None:
        if refresh is not None:
            raise fields["renewBefore"].error("says the same as `refresh`", "keep one of them")
        source, refresh = fields["renewBefore"], lifetime - before
    if refresh is None:
        refresh = timedelta(seconds=round(lifetime.total_seconds() * share))
    if not SHORTEST_REFRESH <= refresh <= lifetime:
        raise source.error(
            f"must give a refresh between 1s and the lifetime, {format_duration(lifetime)}",
            "change it, or the lifetime",
        )
    return Profile(lifetime, refresh, fields["key"].optional(_key_type) or KeyType.ECDSA_P256, is_default)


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


def _host(text: str) -> str:
    return parse_host(text, wildcard=True)


def _service(text: str, namespace: str) -> Name:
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

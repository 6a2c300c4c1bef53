"""From keywords to the sidecar's and the issuer's settings. A bad one is a ValueError that names it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from reloader.durations import format_duration
from reloader.errors import ConfigError, InvalidValue
from reloader.issuer import settings as issuer
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import read_definition
from reloader.kube.cabundles import Reference
from reloader.kube.credentials import Loader
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import is_label_value, is_namespace, is_object_name
from reloader.sidecar import settings as sidecar
from reloader.sidecar.wording import Wording
from reloader.strict_yaml import Node
from reloader.tls import keywords

#: Shorter than the issuer's, since no kubelet stands between the Secret and this process.
SETTLE = timedelta(seconds=30)
# The commands' defaults, so that `reloader issue` takes over with nothing to change.
SYNC_PERIOD = timedelta(minutes=5)
IDENTITY = "reloader"

KEYWORDS = Wording(
    trust="`trust`", label_selector="`label_selector`", secret_keys="`cert_name` and `key_name`"
)

_SECRET = is_object_name, "a Secret's name; give its namespace as namespace="
_LABEL_VALUE = is_label_value, "a label value; use up to 63 letters, digits, '-', '_' and '.'"
_NAMESPACE = is_namespace, "a namespace; use lower-case letters, digits and '-'"
_NAMES = {
    "secret": _SECRET,
    "ca_secret": _SECRET,
    "name": _LABEL_VALUE,
    "identity": _LABEL_VALUE,
    "namespace": _NAMESPACE,
}


def check_names(**given: str | None) -> None:
    for keyword, value in given.items():
        is_valid, kind = _NAMES[keyword]
        if value is not None and not (keywords.text(keyword, value, str) and is_valid(value)):
            raise ValueError(f"{keyword}: {value!r} is not {kind}")


def trust(given: keywords.Names) -> sidecar.Trust:
    try:
        return sidecar.Trust.parse(keywords.each_of("trust", given, str))
    except InvalidValue as error:
        raise ValueError(f"trust: {error}") from None


def credentials(kubeconfig: str | os.PathLike[str] | None, kube_context: str | None) -> Loader:
    """An empty value is refused: taken for none, it would choose some other cluster."""
    path = os.fspath(kubeconfig) if isinstance(kubeconfig, os.PathLike) else kubeconfig
    for keyword, value in (("kubeconfig", path), ("kube_context", kube_context)):
        if value is not None and not keywords.text(keyword, value, str):
            raise ValueError(f"{keyword}: it is empty; give a value, or None for the default")
    absolute = path and str(Path(path).expanduser().absolute())
    return default_loader(absolute, kube_context, called=("kubeconfig", "kube_context"))


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What a ManagedCertificate issues. It is read as a config file is, so that the same rules hold."""

    secret: str
    #: None for `<secret>-ca`.
    ca_secret: str | None
    services: tuple[str, ...]
    hostnames: tuple[str, ...]
    inject: tuple[str, ...]
    #: None for the issuer's default.
    lifetime: timedelta | None
    ca_lifetime: timedelta | None
    keys: Mapping[str, str]
    settle: timedelta
    #: Those of `inject` that the host itself writes once we have started, as kopf does.
    hosts_own: frozenset[Reference] = frozenset()

    def definition(self, namespace: str) -> Definition:
        try:
            read = read_definition(self._as_config(), namespace, self.settle, "settle")
        except ConfigError as error:
            raise ValueError(str(error)) from None
        return replace(
            read,
            may_adopt=self.ca_secret is not None,
            observe=False,
            doubted=frozenset(read.places) - self.hosts_own,
            awaited=self.hosts_own,
        )

    def _as_config(self) -> Node:
        signer = {
            "secret": Node(self.ca_secret or f"{self.secret}-ca", "ca_secret"),
            "lifetime": _duration(self.ca_lifetime, "ca_lifetime"),
            "refresh": Node(None, "ca_lifetime"),
        }
        target = {
            "secret": Node(self.secret, "secret"),
            "service": Node(list(self.services), "service"),
            "hostnames": Node(list(self.hostnames), "hostnames"),
            "lifetime": _duration(self.lifetime, "lifetime"),
            "refresh": Node(None, "lifetime"),
            "keys": Node(dict(self.keys), "cert_name, key_name"),
        }
        inject = Node(list(self.inject), "inject")
        return _Named({"signer": _Named(signer), "inject": inject, "targets": _Named([_Named(target)])})


class _Named(Node):
    """A part of a config whose own parts are nodes already, each with a keyword for its path."""

    def mapping(self, *keys: str, optional: bool = False) -> dict[str, Node]:
        return {key: _given(node) for key, node in super().mapping(*keys, optional=optional).items()}

    def items(self, limit: int) -> list[Node]:
        return [_given(node) for node in super().items(limit)]


def _duration(value: timedelta | None, keyword: str) -> Node:
    return Node(None if value is None else format_duration(value), keyword)


def _given(node: Node) -> Node:
    return node.value if isinstance(node.value, Node) else node


def issuer_settings(following: sidecar.Settings) -> issuer.Settings:
    return issuer.Settings(
        namespace=following.namespace,
        sync_period=following.sync_period,
        metrics_address=None,
        config=Path(os.devnull),
        identity=IDENTITY,
        settle=following.settle,
        watched_targets=1,
    )

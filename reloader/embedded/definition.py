"""The issuer's definition and settings for a ManagedCertificate."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from reloader.durations import format_duration
from reloader.embedded.settings import IDENTITY
from reloader.errors import ConfigError
from reloader.issuer import settings as issuer
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import read_definition
from reloader.kube.cabundles import Reference
from reloader.sidecar import settings as sidecar
from reloader.strict_yaml import Node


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

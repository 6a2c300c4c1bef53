"""From keywords to the sidecar's and the issuer's settings. A bad one is a ValueError that names it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from reloader.durations import LONGEST, format_duration
from reloader.errors import ConfigError, InvalidValue
from reloader.issuer import settings as issuer
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import is_label_value, is_namespace, is_object_name
from reloader.sidecar import settings as sidecar

Duration = float | timedelta
Names = str | Iterable[str]

# The commands' defaults, so that `reloader issue` takes over with nothing to change.
SETTLE = timedelta(seconds=30)
SYNC_PERIOD = timedelta(minutes=5)
IDENTITY = "reloader"

#: The keyword for each of the config file's paths and the commands' variables.
_KEYWORDS = {
    r"certificates\[0\]\.signer\.(lifetime|refresh)": "ca_lifetime",
    r"certificates\[0\]\.targets\[0\]\.refresh": "lifetime",
    r"certificates\[0\]\.(targets\[0\]\.)?": "",
    "RELOADER_SETTLE": "settle",
    "RELOADER_LABEL_SELECTOR": "label_selector",
    "RELOADER_SECRET_KEYS": "cert_name and key_name",
}

_T = TypeVar("_T")


def in_keywords(message: str) -> str:
    """A role's message, in the caller's terms."""
    for theirs, keyword in _KEYWORDS.items():
        message = re.sub(theirs, keyword, message)
    return message


def duration(keyword: str, value: Duration) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise ValueError(f"{keyword}: {value!r} is not a duration; give seconds from 0 up, or a timedelta")
    return timedelta(seconds=min(seconds, LONGEST.total_seconds()))


def each_of(keyword: str, values: Names, parse: Callable[[str], _T]) -> tuple[_T, ...]:
    """One string is one item. `parse` raises InvalidValue."""
    try:
        return tuple(dict.fromkeys(map(parse, [values] if isinstance(values, str) else values)))
    except InvalidValue as error:
        raise ValueError(f"{keyword}: {error}") from None


def check_names(secret: str | None, name: str | None, identity: str | None, namespace: str | None) -> None:
    for keyword, value, is_valid, kind in (
        ("secret", secret, is_object_name, "a Secret's name; give its namespace as namespace="),
        ("name", name, is_label_value, "a label value; use up to 63 letters, digits, '-', '_' and '.'"),
        (
            "identity",
            identity,
            is_label_value,
            "a label value; use up to 63 letters, digits, '-', '_' and '.'",
        ),
        ("namespace", namespace, is_namespace, "a namespace; use lower-case letters, digits and '-'"),
    ):
        if value is not None and not (value and is_valid(value)):
            raise ValueError(f"{keyword}: {value!r} is not {kind}")


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What a ManagedCertificate issues. It is read as a config file is, so that the same rules hold."""

    secret: str
    services: tuple[str, ...]
    hostnames: tuple[str, ...]
    inject: tuple[str, ...]
    lifetime: timedelta
    ca_lifetime: timedelta
    keys: Mapping[str, str]
    settle: timedelta

    def definition(self, namespace: str) -> Definition:
        signer = {"secret": f"{self.secret}-ca", "lifetime": format_duration(self.ca_lifetime)}
        target = {
            "secret": self.secret,
            "service": self.services,
            "hostnames": self.hostnames,
            "lifetime": format_duration(self.lifetime),
            "keys": self.keys,
        }
        config = {"certificates": [{"signer": signer, "inject": self.inject, "targets": [target]}]}
        try:
            return parse_config(json.dumps(config).encode(), namespace, self.settle)[0]
        except ConfigError as error:
            raise ValueError(in_keywords(str(error))) from None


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

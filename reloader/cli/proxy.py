"""`reloader proxy`, and its options."""

import re
from functools import partial
from typing import Any

import click

from reloader.cli.options import (
    PosixCommand,
    examples,
    launch,
    option,
    path,
    refusing,
    role_options,
    unqualified,
)
from reloader.kube.resources import is_label_value, is_object_name
from reloader.proxy.settings import SERVICE_SUFFIX, Settings
from reloader.runtime.settings import Address
from reloader.system import require_aiohttp

_LONGEST_NAME = 63 - len(SERVICE_SUFFIX)


def _config_map(text: str) -> str:
    if len(text) > _LONGEST_NAME or not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", text):
        raise ValueError(
            f"{text!r} cannot begin a Service's name; use up to {_LONGEST_NAME} lower-case letters, "
            "digits and '-', starting with a letter"
        )
    return text


def _labels(text: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for term in text.split(","):
        key, equals, value = (part.strip() for part in term.partition("="))
        prefix, slash, name = key.rpartition("/")
        is_key = is_label_value(name) and (not slash or is_object_name(prefix))
        if not (is_key and equals and (not value or is_label_value(value))):
            raise ValueError(f"{term.strip()!r} is not KEY=VALUE; a Service selects by equal labels only")
        if labels.setdefault(key, value) != value:
            raise ValueError(f"{key} has two values, so no pod can match; give it one")
    return labels


@click.command("proxy", cls=PosixCommand, epilog=examples("reloader proxy --pod-selector app=proxy"))
@option("--pod-selector", "The proxy's Service selects the pods with these labels.", _labels, "KEY=VALUE,...")
@option(
    "--config-map",
    "This ConfigMap turns the proxy on and off.",
    unqualified(_config_map),
    "NAME",
    default="impersonation-proxy-config",
)
@option("--listen-address", "Take requests at this address.", Address.parse, "ADDRESS", default=":8444")
@option("--client-ca-file", "Accept client certificates from these CAs, as well as tokens.", path, "FILE")
@role_options
def command(log_level: str, log_format: str | None, **values: Any) -> None:
    """Run an impersonation proxy that a ConfigMap turns on and off."""
    # `proxy/traffic/` reaches into RequestHandler and ClientResponse, so even its import may fail.
    with refusing():
        require_aiohttp("the proxy", least="3.14.5", below="3.15")

    from reloader.proxy.main import run

    launch(partial(run, Settings(**values)), log_level, log_format, daemon=True)

"""`reloader run`, and the sidecar's options."""

import os
import re
import shlex
from contextlib import suppress
from functools import partial
from signal import Signals
from typing import Any

import click
from click.core import ParameterSource
from yarl import URL

from reloader.certdir import DEFAULT_PATH, Layout
from reloader.cli.options import (
    PosixCommand,
    address_or_off,
    file_mode,
    label_value,
    launch,
    list_option,
    object_name,
    one_of,
    option,
    options,
    path,
    role_options,
    split_items,
    unqualified,
)
from reloader.durations import parse_interval
from reloader.errors import InvalidValue
from reloader.pki.hosts import required_host
from reloader.pki.pair import CA, CERT, KEY, PartNames
from reloader.sidecar.settings import AUTO, Settings, Trust

#: Each has a watch, and so a connection, of its own.
MAX_NAMED_SECRETS = 100
#: Where controller-runtime's webhook server listens.
DEFAULT_PROBE_ADDRESS = "127.0.0.1:9443"
_STANDARD_NAMES = f"{CERT},{KEY},{CA}"
#: An unquoted word that is an operator, a redirection or an expansion, or that ends a command.
_SHELL_SYNTAX = re.compile(r"""(?=[^'"])(?:[^\\]*(?=;$))?(&&|\|\|?|&$|;$|\d?[<>]|`|\$)""")


def _part_names(text: str) -> PartNames:
    names = [name.strip() for name in re.split("[,\n]", text.strip(", \n"))]
    if len(names) not in (2, 3):
        raise InvalidValue(f"{text[:80]!r} is not two or three names", f"write it like {_STANDARD_NAMES}")
    return PartNames.checked(*names)


def _url(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ValueError("it is not an http or https URL; write it like http://127.0.0.1:8080/reload")


def _command(text: str) -> tuple[str, ...]:
    try:
        words, as_typed = shlex.split(text), shlex.split(text, posix=False)
    except ValueError:
        raise ValueError("it has an unclosed quote; quote its words as you would for a shell") from None
    for word in as_typed:
        if found := _SHELL_SYNTAX.match(word):
            raise ValueError(f"no shell runs it, so {found[1]!r} would be an argument; put it in sh -c '…'")
    return tuple(words)


def _kubeconfig(text: str) -> str:
    return os.pathsep.join(str(path(each)) for each in text.split(os.pathsep) if each)


def _signal(text: str) -> Signals:
    try:
        return Signals(int(text)) if text.isdecimal() else Signals[f"SIG{text.upper().removeprefix('SIG')}"]
    except (KeyError, ValueError):
        raise ValueError(f"{text!r} is not a signal; write it like SIGHUP or USR1") from None


sidecar_options = options(
    list_option(
        "--secret",
        "Follow the Secret of this name. Several, comma-separated, go to CERT_DIR/NAME.",
        unqualified(object_name),
        "NAMES",
    ),
    list_option(
        "--server-secret-name",
        "Instead, follow the Secrets with this `name` label. Several, comma-separated, go to CERT_DIR/NAME.",
        unqualified(label_value),
        "NAMES",
    ),
    option("--identity", "Their `manager-identity` label.", label_value, "NAME"),
    option("--label-selector", "Instead, follow the Secrets that match this selector.", str, "SELECTOR"),
    option(
        "--secret-keys",
        "The Secret's keys for the certificate, the key and, optionally, the CA.",
        _part_names,
        "NAMES",
        default=_STANDARD_NAMES,
    ),
    option(
        "--source-kubeconfig", "Read the Secrets from the cluster of this kubeconfig.", _kubeconfig, "FILE"
    ),
    option("--cert-dir", "Where to publish the pair.", path, "DIRECTORY", default=str(DEFAULT_PATH)),
    option(
        "--file-names",
        "The names of their files, in the same order.",
        _part_names,
        "NAMES",
        default=_STANDARD_NAMES,
    ),
    option("--file-mode", "The files' permissions.", file_mode, "MODE", default="0640"),
    option(
        "--layout",
        "symlink, or files for servers that resolve links once.",
        one_of(*Layout),
        "LAYOUT",
        default="symlink",
    ),
    option("--watch", "Watch between lists. false needs only the list verb.", type=bool, default=True),
    option(
        "--startup-timeout",
        "Exit 1 with no usable pair by then. 0 allows one try.",
        parse_interval,
        "DURATION",
        default="2m",
    ),
    list_option("--hostnames", "Names that a leaf must cover, comma-separated.", required_host, "NAMES"),
    option(
        "--trust",
        "Whose caBundles must trust a new leaf: auto for its callers, a list of KIND/NAME, or none.",
        lambda text: Trust.parse(split_items(text)),
        "OBJECTS",
        default=AUTO,
    ),
    option(
        "--trust-kubeconfig", "Read those objects from the cluster of this kubeconfig.", _kubeconfig, "FILE"
    ),
    option(
        "--settle", "How long a new CA must have been trusted.", parse_interval, "DURATION", default="30s"
    ),
    option(
        "--probe-address",
        "Check what the server at this address serves, or off.",
        address_or_off,
        "ADDRESS",
        default=DEFAULT_PROBE_ADDRESS,
    ),
    option("--notify-url", "After a change, POST to this URL.", _url, "URL"),
    option("--notify-command", "After a change, run this command, without a shell.", _command, "COMMAND"),
    option("--notify-pid-file", "After a change, signal the process named in this file.", path, "FILE"),
    option("--notify-signal", "The signal to send it.", _signal, "SIGNAL", default="SIGHUP"),
)


def read_settings(values: dict[str, Any]) -> Settings:
    """Check what no single option can."""
    sources = {
        f"RELOADER_{name.upper()}": values[name]
        for name in ("secret", "server_secret_name", "label_selector")
    }
    given = [variable for variable, value in sources.items() if value]
    if len(given) != 1:
        cause = f"{' and '.join(given)} exclude each other" if given else "no Secret is chosen"
        raise click.UsageError(f"{cause}; set exactly one of {', '.join(sources)}")
    if values["server_secret_name"] and not values["identity"]:
        raise click.UsageError(
            "RELOADER_SERVER_SECRET_NAME needs RELOADER_IDENTITY, the Secrets' manager-identity label"
        )
    if len(values["secret"]) > MAX_NAMED_SECRETS:
        raise click.UsageError(f"RELOADER_SECRET has over {MAX_NAMED_SECRETS} names; select them by label")
    probe_source = click.get_current_context().get_parameter_source("probe_address")
    return Settings(**values, is_probe_a_guess=probe_source is ParameterSource.DEFAULT)


@click.command("run", cls=PosixCommand)
@option("--once", "Publish the pair and exit.", is_flag=True)
@sidecar_options
@role_options
def command(once: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """The sidecar: publish a Secret's pair to a directory, and keep it current."""
    settings = read_settings(values)

    from reloader.sidecar.main import run

    launch(partial(run, settings, once=once), log_level, log_format, daemon=not once)

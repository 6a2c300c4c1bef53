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
    examples,
    file_mode,
    kubectl_options,
    label_value,
    launch,
    list_option,
    object_name,
    one_of,
    option,
    options,
    path,
    process_options,
    split_items,
    unqualified,
)
from reloader.durations import parse_interval
from reloader.errors import InvalidValue
from reloader.pki.hosts import required_host
from reloader.pki.pair import CA, CERT, KEY, PartNames
from reloader.sidecar.settings import AUTO, Settings, Trust

#: Each named Secret has a watch, and so a connection, of its own.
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
        "Follow the Secret of this name. With several, comma-separated, each goes to CERT_DIR/NAME.",
        unqualified(object_name),
        "NAMES",
    ),
    list_option(
        "--server-secret-name",
        "Follow the Secrets with this `name` label instead, as Gardener writes them. It takes several too.",
        unqualified(label_value),
        "NAMES",
    ),
    option("--identity", "Select those Secrets by this `manager-identity` label too.", label_value, "NAME"),
    option("--label-selector", "Follow the Secrets that match this selector instead.", str, "SELECTOR"),
    option(
        "--secret-keys",
        "Read the certificate, the key and, optionally, the CA from these keys of the Secret.",
        _part_names,
        "NAMES",
        default=_STANDARD_NAMES,
    ),
    option(
        "--source-kubeconfig", "Read the Secrets from the cluster of this kubeconfig.", _kubeconfig, "FILE"
    ),
    option("--cert-dir", "Publish the pair in this directory.", path, "DIRECTORY", default=str(DEFAULT_PATH)),
    option(
        "--file-names",
        "Write the certificate, the key and, optionally, the CA to these files.",
        _part_names,
        "NAMES",
        default=_STANDARD_NAMES,
    ),
    option("--file-mode", "Give the files these permissions.", file_mode, "MODE", default="0640"),
    option(
        "--layout",
        "Publish behind a `symlink`, or as plain `files` for a server that resolves links once.",
        one_of(*Layout),
        "LAYOUT",
        default="symlink",
    ),
    option(
        "--watch",
        "Watch for changes between lists. Without that, only the list verb is needed.",
        type=bool,
        default=True,
    ),
    option(
        "--startup-timeout",
        "Exit 1 if there is no usable pair after this long. Zero allows one try.",
        parse_interval,
        "DURATION",
        default="2m",
    ),
    list_option(
        "--hostnames",
        "Refuse a leaf that does not cover these comma-separated names.",
        required_host,
        "NAMES",
    ),
    option(
        "--trust",
        "Hold a new leaf until these objects trust it. "
        "Give `auto` for its callers, a list of KIND/NAME, or `none`.",
        lambda text: Trust.parse(split_items(text)),
        "OBJECTS",
        default=AUTO,
    ),
    option(
        "--trust-kubeconfig", "Read the caBundles from the cluster of this kubeconfig.", _kubeconfig, "FILE"
    ),
    option(
        "--settle",
        "Hold a leaf until its new CA has been trusted this long.",
        parse_interval,
        "DURATION",
        default="30s",
    ),
    option(
        "--probe-address",
        "Check what the server at this address serves, unless it is `off`.",
        address_or_off,
        "ADDRESS",
        default=DEFAULT_PROBE_ADDRESS,
    ),
    option("--notify-url", "After a change, POST to this URL.", _url, "URL"),
    option("--notify-command", "After a change, run this command, without a shell.", _command, "COMMAND"),
    option("--notify-pid-file", "After a change, signal the process named in this file.", path, "FILE"),
    option("--notify-signal", "Send that process this signal.", _signal, "SIGNAL", default="SIGHUP"),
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


@click.command(
    "run",
    cls=PosixCommand,
    epilog=examples(
        "reloader run --secret webhook-server",
        "reloader run --secret webhook-server -n policy --cert-dir ./certs --once",
    ),
)
@sidecar_options
@option("--once", "Publish the pair and exit.", is_flag=True)
@kubectl_options
@process_options
def command(once: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """Run the sidecar, which publishes a Secret's pair to a directory and keeps it current."""
    settings = read_settings(values)

    from reloader.sidecar.main import run

    launch(partial(run, settings, once=once), log_level, log_format, daemon=not once)

"""`reloader sign`, and the signer's options."""

from datetime import timedelta
from functools import partial
from typing import Any

import click

from reloader.cli.options import (
    PosixCommand,
    examples,
    launch,
    list_option,
    one_of,
    option,
    path,
    role_options,
)
from reloader.durations import parse_duration
from reloader.kube.csrs import parse_signer_name
from reloader.signer.names import parse_group, parse_name
from reloader.signer.policy import PolicyName
from reloader.signer.settings import Settings


def _lifetime(text: str) -> timedelta:
    if (lifetime := parse_duration(text)) < timedelta(seconds=1):
        raise ValueError(
            f"{text!r} is too short; a certificate's dates count whole seconds, so use 1s or more"
        )
    return lifetime


def _read_settings(values: dict[str, Any]) -> Settings:
    """Check the options against each other."""
    settings = Settings(**values)
    if settings.policy is not PolicyName.NODE_CLIENT:
        if not settings.allowed_names:
            raise click.UsageError(
                f"the policy {settings.policy} issues only the names in RELOADER_ALLOWED_NAMES; set it"
            )
    elif settings.allowed_names or settings.allowed_groups:
        raise click.UsageError(
            "RELOADER_ALLOWED_NAMES and RELOADER_ALLOWED_GROUPS do not limit the policy node-client; "
            "unset them, or set RELOADER_POLICY to client or serving"
        )
    return settings


@click.command(
    "sign",
    cls=PosixCommand,
    epilog=examples(
        "reloader sign --signer-name example.com/nodes --ca-cert-file ca/tls.crt --ca-key-file ca/tls.key"
    ),
)
@option(
    "--signer-name",
    "Handle the requests with this spec.signerName.",
    parse_signer_name,
    "NAME",
    required=True,
)
@option(
    "--ca-cert-file", "This file holds the CA's certificate, and any above it.", path, "FILE", required=True
)
@option(
    "--ca-key-file",
    "This file holds the CA's key. Both files are read again when they change.",
    path,
    "FILE",
    required=True,
)
@option(
    "--policy",
    "The policy for what may be issued is node-client, client or serving.",
    one_of(*PolicyName),
    "POLICY",
    default="node-client",
)
@option(
    "--approve-group",
    "Approve this group's requests, and renewals, if they fit the policy. By default nothing is approved.",
    lambda text: text or None,
    "GROUP",
)
@list_option(
    "--allowed-names",
    "The policies client and serving may issue these names (with at most one *), IPs and CIDR ranges.",
    parse_name,
    "NAMES",
)
@list_option(
    "--allowed-groups", "The policies client and serving may issue these groups.", parse_group, "GROUPS"
)
@option("--max-lifetime", "No certificate lasts longer than this.", _lifetime, "DURATION", default="365d")
@option(
    "--workers",
    "Handle this many requests at once.",
    type=click.IntRange(1, 256),
    metavar="COUNT",
    default=64,
)
@role_options
def command(log_level: str, log_format: str | None, **values: Any) -> None:
    """Approve and sign the CertificateSigningRequests of one signer name."""
    settings = _read_settings(values)

    from reloader.signer.main import run

    launch(partial(run, settings), log_level, log_format, daemon=True)

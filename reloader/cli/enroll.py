"""`reloader enroll`."""

from datetime import timedelta
from functools import partial
from typing import Any

import click
from cryptography import x509

from reloader.cli.options import PosixCommand, file_mode, launch, option, path, role_options
from reloader.durations import parse_duration, parse_interval
from reloader.kube.csrs import parse_signer_name


def _subject(text: str) -> x509.Name:
    from reloader.enroll.settings import parse_subject

    return parse_subject(text)


def _lifetime(text: str) -> timedelta:
    from reloader.enroll.settings import check_lifetime

    return check_lifetime(parse_duration(text))


@click.command("enroll", cls=PosixCommand)
@option("--once", "Obtain a certificate, unless the stored one is fresh, and exit.", is_flag=True)
@option("--signer-name", "The signer to ask.", parse_signer_name, "NAME", required=True)
@option(
    "--subject", "The identity to ask for, such as CN=agent-1,O=agents.", _subject, "RFC4514", required=True
)
@option("--cert-dir", "Where to keep the pair.", path, "DIRECTORY", required=True)
@option("--file-mode", "The files' permissions.", file_mode, "MODE", default="0600")
@option("--lifetime", "How long a certificate to ask for. Unset: the signer's choice.", _lifetime, "DURATION")
@option(
    "--exit-after",
    "Exit 1 after this long with no valid certificate, if the API server refuses us. 0 for never.",
    parse_interval,
    "DURATION",
    default="5m",
)
@role_options
def command(once: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """Keep a client certificate valid by CertificateSigningRequests. KUBECONFIG bootstraps it."""
    from reloader.enroll.main import run
    from reloader.enroll.settings import Settings

    launch(partial(run, Settings(**values), once=once), log_level, log_format, daemon=not once)

"""`reloader enroll`."""

from datetime import timedelta
from functools import partial
from typing import Any

import click
from cryptography import x509

from reloader.cli.options import PosixCommand, examples, file_mode, launch, option, path, role_options
from reloader.durations import parse_duration, parse_interval
from reloader.kube.csrs import parse_signer_name


def _subject(text: str) -> x509.Name:
    from reloader.enroll.settings import parse_subject

    return parse_subject(text)


def _lifetime(text: str) -> timedelta:
    from reloader.enroll.settings import check_lifetime

    return check_lifetime(parse_duration(text))


@click.command(
    "enroll",
    cls=PosixCommand,
    epilog=examples(
        "reloader enroll --signer-name example.com/agents --subject CN=agent-1,O=agents --cert-dir pki"
    ),
)
@option("--signer-name", "Send the requests to this signer.", parse_signer_name, "NAME", required=True)
@option(
    "--subject", "Ask for this identity, such as CN=agent-1,O=agents.", _subject, "RFC4514", required=True
)
@option("--cert-dir", "Keep the pair in this directory.", path, "DIRECTORY", required=True)
@option("--once", "Obtain a certificate, unless the stored one is fresh, and exit.", is_flag=True)
@option("--file-mode", "Give the files these permissions.", file_mode, "MODE", default="0600")
@option("--lifetime", "Ask for this lifetime. By default the signer chooses.", _lifetime, "DURATION")
@option(
    "--exit-after",
    "Exit 1 after this long with no valid certificate, if the API server refuses us. 0 means never.",
    parse_interval,
    "DURATION",
    default="5m",
)
@role_options
def command(once: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """Keep a client certificate valid by CertificateSigningRequests.

    The first request is made with the credentials in KUBECONFIG.
    """
    from reloader.enroll.main import run
    from reloader.enroll.settings import Settings

    launch(partial(run, Settings(**values), once=once), log_level, log_format, daemon=not once)

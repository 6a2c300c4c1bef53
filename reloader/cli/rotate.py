"""`reloader rotate`."""

from datetime import timedelta
from functools import partial

import click

from reloader.cli.options import launch, log_options, namespace_name, option
from reloader.durations import parse_duration


@click.command("rotate")
@click.argument("secret", metavar="NAMESPACE/NAME")
@option(
    "--distrust", "Remove every earlier CA at once and for good. Admissions may fail briefly.", is_flag=True
)
@option(
    "--wait",
    "Exit 1 unless the new CA signs by then. 0 does not wait.",
    parse_duration,
    "DURATION",
    default="0",
)
@option("--namespace", "For a bare NAME. Unset: the pod's, or the context's.", namespace_name, "NAME")
@log_options
def command(
    secret: str,
    distrust: bool,
    wait: timedelta,
    namespace: str | None,
    log_level: str,
    log_format: str | None,
) -> None:
    """Ask the issuer for a new CA in this signer Secret."""
    from reloader.issuer.config.definitions import Name
    from reloader.issuer.rotate import rotate
    from reloader.issuer.stored.ca_state import RotationRequest

    try:
        Name.parse(secret, "default")
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    request = RotationRequest.DISTRUST if distrust else RotationRequest.ORDERLY
    launch(partial(rotate, secret, namespace, request, wait, click.echo), log_level, log_format)

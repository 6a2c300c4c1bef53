"""`reloader rotate`."""

from datetime import timedelta
from functools import partial

import click

from reloader.cli.options import examples, kubectl_options, launch, log_options, option
from reloader.durations import parse_duration


@click.command(
    "rotate",
    epilog=examples(
        "reloader rotate webhooks/server-ca --wait 5m", "reloader rotate webhooks/server-ca --distrust"
    ),
)
@click.argument("secret", metavar="NAMESPACE/NAME")
@option(
    "--wait",
    "Wait this long for the rotation, and exit 1 if it has not ended. "
    "The default is 0, or 30s with --distrust.",
    parse_duration,
    "DURATION",
)
@option(
    "--distrust", "Remove every earlier CA at once and for good. Admissions may fail briefly.", is_flag=True
)
@kubectl_options
@log_options
def command(
    secret: str,
    distrust: bool,
    wait: timedelta | None,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    log_level: str,
    log_format: str | None,
) -> None:
    """Ask the issuer for a new CA in this signer Secret. A bare NAME is in --namespace."""
    from reloader.issuer.config.definitions import Name
    from reloader.issuer.rotate import rotate
    from reloader.issuer.stored.ca_state import RotationRequest
    from reloader.kube.kubeconfig import default_loader

    try:
        Name.parse(secret, "default")
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    request = RotationRequest.DISTRUST if distrust else RotationRequest.ORDERLY
    if wait is None:
        wait = timedelta(seconds=30 if distrust else 0)
    load = default_loader(kubeconfig, context)
    launch(
        partial(rotate, load, secret, namespace, request, wait, click.echo), log_level, log_format or "text"
    )

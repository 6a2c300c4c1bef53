"""`reloader status`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import (
    examples,
    kubectl_options,
    label_value,
    launch,
    log_options,
    one_of,
    option,
    path,
)
from reloader.durations import parse_duration, parse_interval


@click.command(
    "status",
    epilog=examples(
        "reloader status",
        "reloader status webhooks/server-ca --wait 10m",
        "reloader status --config config.yaml -o json",
    ),
)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@option(
    "--wait", "Wait this long for every definition to be at rest.", parse_interval, "DURATION", default="0"
)
@option(
    "--output", "Print a table or json.", one_of("table", "json"), "FORMAT", aliases=("-o",), default="table"
)
@option(
    "--config",
    "Read this issuer config, or the chart's values, in place of finding the installed issuers.",
    path,
    "FILE",
)
@option(
    "--identity", "With --config, this is that issuer's identity.", label_value, "NAME", default="reloader"
)
@option("--settle", "With --config, this is that issuer's settle time.", parse_duration, "DURATION")
@kubectl_options
@log_options
def command(log_level: str, log_format: str | None, **values: Any) -> None:
    """Show how the issuer's certificates stand, and what each waits for. It writes nothing.

    NAME is a signer's Secret, as NAME or NAMESPACE/NAME. The exit status is 0 if every definition is at
    rest and no replica is behind, else 1.
    """
    from reloader.issuer.status.main import Request, run

    launch(partial(run, Request(**values), click.echo), log_level, log_format or "text")

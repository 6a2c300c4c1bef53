"""`reloader status`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import kubectl_options, label_value, launch, log_options, one_of, option, path
from reloader.durations import parse_duration, parse_interval


@click.command("status")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@option(
    "--config",
    "The issuer's config, or the chart's values. Unset: find the issuers that the chart installed.",
    path,
    "FILE",
)
@option("--identity", "With a config, that issuer's identity.", label_value, "NAME", default="reloader")
@option("--settle", "With a config, that issuer's settle time.", parse_duration, "DURATION")
@option(
    "--wait",
    "Wait this long for all to be at rest, with progress on stderr.",
    parse_interval,
    "DURATION",
    default="0",
)
@option("--output", "table or json.", one_of("table", "json"), "FORMAT", aliases=("-o",), default="table")
@kubectl_options
@log_options
def command(log_level: str, log_format: str | None, **values: Any) -> None:
    """Show how the issuer's certificates stand, and what each waits for. Writes nothing.

    NAME is a signer's Secret, as NAME or NAMESPACE/NAME. Exits 0 if every definition is at rest and no
    replica is behind, else 1.
    """
    from reloader.issuer.status.main import Request, run

    role = partial(run, Request(**values), click.echo, partial(click.echo, err=True))
    launch(role, log_level, log_format or "text")

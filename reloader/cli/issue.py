"""`reloader issue`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import examples, kubectl_options, label_value, launch, option, path, process_options
from reloader.durations import parse_duration
from reloader.text import printable


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise ValueError(f"{text!r} is not a count; write it like 200")
    return int(text)


@click.command(
    "issue",
    epilog=examples(
        "reloader issue --config config.yaml --dry-run",
        "reloader issue --config config.yaml --once",
    ),
)
@option(
    "--config",
    "This YAML file defines the signers, bundles and targets. It may be the chart's values.",
    path,
    "FILE",
    required=True,
)
@option("--dry-run", "Print what --once would write, and write nothing.", is_flag=True)
@option("--once", "Bring everything up to date and exit.", is_flag=True)
@option(
    "--settle",
    "Every trust store holds a new CA this long before it signs. "
    "The default is 100s, or less for a short-lived CA.",
    parse_duration,
    "DURATION",
)
@option(
    "--identity",
    "Targets get this as their `manager-identity` label.",
    label_value,
    "NAME",
    default="reloader",
)
@option(
    "--watched-targets",
    "At most this many targets get a watch of their own. The rest share one, or are read every sync period.",
    _count,
    "COUNT",
    default="200",
)
@kubectl_options
@process_options
def command(once: bool, dry_run: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """Issue and rotate CAs, their bundles and their leaves, and inject caBundles."""
    from reloader.issuer.dry_run import print_plan
    from reloader.issuer.main import run
    from reloader.issuer.settings import Settings

    settings = Settings(**values)
    if dry_run:
        launch(partial(print_plan, settings, lambda line: click.echo(printable(line))), log_level, log_format)
    launch(partial(run, settings, once=once), log_level, log_format, daemon=not once)

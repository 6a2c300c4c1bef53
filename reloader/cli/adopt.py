"""`reloader adopt`."""

from functools import partial
from typing import Any

import click

from reloader.cli.audit import parse_objects
from reloader.cli.options import cluster_options, launch, log_options, namespace_name, option


@click.command("adopt")
@click.argument("objects", metavar="KIND/NAME... | KIND NAME...", nargs=-1, required=True)
@option("--values", "Print the chart's values instead.", is_flag=True)
@option(
    "--namespace",
    "Where the signer goes, and the issuer. Unset: the signer goes beside the webhook's Secret.",
    namespace_name,
    "NAME",
    aliases=("-n",),
)
@cluster_options
@log_options
def command(objects: tuple[str, ...], log_level: str, log_format: str | None, **options: Any) -> None:
    """Print an issuer config that takes over a running webhook. Writes nothing.

    It shakes hands with the replicas, to find the Secret whose leaf they serve. Its comments give the steps,
    and warn of what could fail a call.
    Exits 1 if no config can be given, and 3 if its comments name something that could not be found out.
    """
    references = parse_objects(objects)
    if any(reference.name == "*" for reference in references):
        raise click.UsageError("name the object to take over, as KIND/NAME or KIND NAME")

    from reloader.adopt.main import run
    from reloader.adopt.settings import Settings

    launch(partial(run, Settings(objects=references, **options)), log_level, log_format or "text")

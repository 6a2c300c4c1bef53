"""`reloader adopt`."""

from functools import partial
from typing import Any

import click

from reloader.cli.audit import parse_objects
from reloader.cli.options import cluster_options, examples, launch, log_options, namespace_name, option


@click.command(
    "adopt",
    epilog=examples(
        "reloader adopt --values validating/policy > issuer.yaml", "reloader adopt --undo validating/policy"
    ),
)
@click.argument("objects", metavar="KIND/NAME... | KIND NAME...", nargs=-1, required=True)
@option("--values", "Print values for our chart, in place of a config file.", is_flag=True)
@option("--undo", "Print the commands that end a takeover, and turn the earlier manager on.", is_flag=True)
@option(
    "--namespace",
    "Put the issuer and its signer Secret in this namespace. "
    "The default is certs with --values, and otherwise that of the webhook's Secret.",
    namespace_name,
    "NAME",
    aliases=("-n",),
)
@cluster_options
@log_options
def command(
    objects: tuple[str, ...], undo: bool, log_level: str, log_format: str | None, **options: Any
) -> None:
    """Print an issuer config that takes over a running webhook. It writes nothing.

    It shakes hands with the replicas, to find the Secret whose leaf they serve. Its comments give the steps,
    and warn of what could fail a call.
    It exits 1 if no config can be given, and 3 if its comments name something that could not be found out.
    """
    references = parse_objects(objects)
    if any(reference.name == "*" for reference in references):
        raise click.UsageError("name the object to take over, as KIND/NAME or KIND NAME")
    if undo and options["values"]:
        raise click.UsageError("--undo prints commands, and no values; drop one of the two")

    from reloader.adopt import main
    from reloader.adopt.inputs import Settings

    launch(
        partial(main.undo if undo else main.run, Settings(objects=references, **options)),
        log_level,
        log_format or "text",
    )

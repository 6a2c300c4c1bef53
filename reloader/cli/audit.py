"""`reloader audit`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import cluster_options, launch, namespace_name, option, process_options
from reloader.durations import parse_duration
from reloader.kube.cabundles import Reference


@click.command("audit")
@click.argument("objects", metavar="[KIND/NAME]...", nargs=-1)
@option("--json", "Print the findings as JSON.", is_flag=True)
@option(
    "--warn-within",
    "Warn of a chain that ends this soon. Unset: with under 30 days and under 15% of its life left.",
    parse_duration,
    "DURATION",
)
@option("--serve", "Audit again each sync period, and export the findings as metrics.", is_flag=True)
@option(
    "--namespace",
    "Only the webhooks whose Service is in this namespace. Unset: all.",
    namespace_name,
    "NAME",
    aliases=("-n",),
)
@cluster_options
@process_options
def command(
    objects: tuple[str, ...], json: bool, serve: bool, log_level: str, log_format: str | None, **values: Any
) -> None:
    """Say which webhooks are broken or about to break, and why. Writes nothing.

    It checks the admission webhooks, conversion webhooks and APIServices in the objects named, or in all.
    Exits 1 if any is broken, else 3 if any could not be checked, else 0.
    """
    references = parse_objects(objects)
    if serve and json:
        raise click.UsageError("--serve prints no report; drop --json, and read the same JSON from /status")

    from reloader.audit import main
    from reloader.audit.settings import Settings

    settings = Settings(objects=references, **values)
    if serve:
        launch(partial(main.serve, settings), log_level, log_format, daemon=True)
    launch(partial(main.run, settings, as_json=json), log_level, log_format or "text")


def parse_objects(arguments: tuple[str, ...]) -> tuple[Reference, ...]:
    try:
        return tuple(dict.fromkeys(map(Reference.parse, arguments)))
    except ValueError as error:
        raise click.UsageError(str(error)) from None

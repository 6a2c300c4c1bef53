"""`reloader audit`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import (
    cluster_options,
    examples,
    launch,
    namespace_name,
    one_of,
    option,
    process_options,
)
from reloader.durations import parse_duration
from reloader.kube.cabundles import Reference, resource_named


def _patterns(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(pattern for text in given for pattern in text.replace(",", " ").split())


@click.command(
    "audit",
    epilog=examples("reloader audit", "reloader audit -n policy --json", "reloader audit validating/policy"),
)
@click.argument("objects", metavar="[KIND/NAME... | KIND [NAME...]]", nargs=-1)
@option(
    "--namespace",
    "Audit only the webhooks whose Service is in this namespace. By default all are audited.",
    namespace_name,
    "NAME",
    aliases=("-n",),
)
@option("--all-namespaces", "Audit all namespaces, even if one is set.", is_flag=True, aliases=("-A",))
@option("--json", "Print the findings as JSON.", is_flag=True)
@option(
    "--output", "The only format, json, is the same as --json.", one_of("json"), "FORMAT", aliases=("-o",)
)
@option(
    "--exclude",
    "Skip the objects whose NAME or KIND/NAME matches this shell pattern. Repeat it, or use commas.",
    metavar="PATTERN",
    multiple=True,
    callback=_patterns,
)
@option(
    "--warn-within",
    "Warn of a chain that expires this soon. By default the warning comes once its renewal is late.",
    parse_duration,
    "DURATION",
)
@option("--handshake-only", "Do not have the API server try each pod through its proxy.", is_flag=True)
@option("--serve", "Keep auditing, and export the findings as metrics.", is_flag=True)
@cluster_options
@process_options
def command(
    objects: tuple[str, ...],
    json: bool,
    output: str | None,
    all_namespaces: bool,
    serve: bool,
    log_level: str,
    log_format: str | None,
    **values: Any,
) -> None:
    """Say which webhooks are broken or about to break, and why. It writes nothing.

    It checks the admission webhooks, conversion webhooks and APIServices in the objects named, or in all.
    It exits 1 if any is broken, else 3 if any could not be checked, else 0.
    """
    references, json = parse_objects(objects), json or output == "json"
    if all_namespaces:
        values["namespace"] = None
    if serve and json:
        raise click.UsageError("--serve prints no report; drop --json, and read the same JSON from /status")

    from reloader.audit import main
    from reloader.audit.settings import Settings

    settings = Settings(objects=references, **values)
    if serve:
        launch(partial(main.serve, settings), log_level, log_format, daemon=True)
    launch(partial(main.run, settings, as_json=json), log_level, log_format or "text")


def parse_objects(arguments: tuple[str, ...]) -> tuple[Reference, ...]:
    """Parse the arguments as kubectl does. A kind with no name stands for all its objects."""
    kinds, names = arguments[0].split(",") if arguments else [], arguments[1:]
    if kinds and all(map(resource_named, kinds)):
        if any("/" in name for name in names):
            raise click.UsageError("write either KIND NAME... or KIND/NAME..., and do not mix the two")
        arguments = tuple(f"{kind}/{name}" for kind in kinds for name in names or ["*"])
    try:
        return tuple(dict.fromkeys(map(Reference.parse, arguments)))
    except ValueError as error:
        raise click.UsageError(str(error)) from None

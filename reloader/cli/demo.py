"""`reloader demo`."""

import click

from reloader.cli.options import PosixCommand, launch


@click.command("demo", cls=PosixCommand)
def command() -> None:
    """Rotate a live webhook's certificate against a simulated API server. Needs no cluster."""
    from reloader.demo.scenario import run

    launch(run, "warning", "text")

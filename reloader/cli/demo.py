"""`reloader demo`."""

import click

from reloader.cli.options import launch


@click.command("demo")
def command() -> None:
    """Rotate a live webhook's certificate against a simulated API server. Needs no cluster."""
    from reloader.demo.scenario import run

    launch(run, "warning", "text")

"""`reloader demo`."""

import click

from reloader.cli.options import PosixCommand, examples, launch


@click.command("demo", cls=PosixCommand, epilog=examples("reloader demo"))
def command() -> None:
    """Rotate a live webhook's certificate against a simulated API server. It needs no cluster."""
    from reloader.demo.scenario import run

    launch(run, "warning", "text")

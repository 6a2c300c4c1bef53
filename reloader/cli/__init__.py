"""The `reloader` command. Each command has a module here, and imports its role only when it runs."""

import os
import signal

import click

from reloader.cli import demo, lean, run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="webhook-cert-reloader")
def reloader() -> None:
    """Rotate a Kubernetes webhook's certificate with no restart and no failed admission.

    Every option is also a variable: --cert-dir is RELOADER_CERT_DIR.
    """


for module in (run, demo):
    reloader.add_command(module.command)


def main() -> None:
    # As a container's first process we would otherwise ignore a SIGTERM that comes during the imports.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    lean.defer_generated_code()
    reloader(prog_name="reloader")

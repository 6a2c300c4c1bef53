"""The `reloader` command. Each command has a module here, and imports its role only when it runs."""

import gc
from importlib import import_module

import click

from reloader.cli import lean
from reloader.runtime import signals

COMMANDS = ("audit", "adopt", "run", "doctor", "demo", "issue", "rotate", "sign", "enroll", "proxy")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name}").command if name in COMMANDS else None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="webhook-cert-reloader")
def reloader() -> None:
    """Rotate a Kubernetes webhook's certificate with no restart and no failed admission.

    Every option but --context and --kubeconfig is also a variable: --cert-dir is RELOADER_CERT_DIR.
    """


def main() -> None:
    signals.hold()
    gc.disable()  # Imports make many objects and little garbage. `launch` turns it on again.
    lean.defer_generated_code()
    reloader(prog_name="reloader")

"""The `reloader` command. Each command has a module here, and imports its role only when it runs."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from reloader.runtime import signals
from reloader.spelling import nearest

COMMANDS = ("audit", "adopt", "run", "doctor", "demo", "issue", "status", "rotate", "sign", "enroll", "proxy")
_KUBECTL_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n")
_HELP_FLAGS = ("-h", "--help")


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Move kubectl's flags behind the command's name, since kubectl also takes them before it."""
        end = 0
        while end < len(args) and args[end].partition("=")[0] in _KUBECTL_FLAGS:
            end += 1 if "=" in args[end] else 2
        return super().parse_args(ctx, [*args[end : end + 1], *args[:end], *args[end + 1 :]])

    def invoke(self, ctx: click.Context) -> object:
        """Add unknown variables to a usage error, since a missing setting is often a mistyped one."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from reloader.cli.options import unknown_variables

            if error.ctx and error.ctx is not ctx and (hints := list(unknown_variables(error.ctx))):
                raise click.UsageError("\n".join([error.format_message(), *hints]), error.ctx) from None
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name}").command if name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        is_unknown = name not in COMMANDS and not ctx.resilient_parsing  # Completion must not fail.
        if is_unknown and (meant := nearest(name, COMMANDS)):
            ctx.fail(f"No such command {name!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap each summary, where click would cut it at the end of the line."""
        commands = {name: self.get_command(ctx, name) for name in COMMANDS}
        rows = [
            (name, command.get_short_help_str(sys.maxsize)) for name, command in commands.items() if command
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": _HELP_FLAGS, "max_content_width": 110})
@click.version_option(package_name="webhook-cert-reloader")
def reloader() -> None:
    """Rotate a Kubernetes webhook's certificate with no restart and no failed admission.

    Every option but --context and --kubeconfig is also a variable: --cert-dir is RELOADER_CERT_DIR.
    """
    # Imported here, since signals are not held until `main` runs.
    from reloader.cli.options import tidy_variables

    tidy_variables()


def main() -> None:
    signals.hold()
    gc.disable()  # Imports make many objects and little garbage. `launch` turns it on again.
    if sys.argv[1:] and not {*_HELP_FLAGS, "--version"} & {*sys.argv}:  # Help need not wait for aiohttp.
        _import_aiohttp_without_trust_store()
    is_plugin = Path(sys.argv[0]).stem == "kubectl-reloader"
    reloader(prog_name="kubectl reloader" if is_plugin else "reloader")


def _import_aiohttp_without_trust_store() -> None:
    """Keep aiohttp from loading the system's CAs twice at import, which takes 2 MiB and a tenth of the start.

    We never use its default contexts. Each of our HTTPS requests brings a context of its own, which loads
    the system's CAs if it needs them. The library never does this, since aiohttp is its host's too.
    """
    original = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        import_module("aiohttp")
        gc.collect(0)  # Its classes leave garbage, whose memory the later imports can use.
    finally:
        if original is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = original

"""`reloader doctor`."""

from functools import partial
from typing import Any

import click

from reloader.cli.options import PosixCommand, examples, kubectl_options, launch, option, process_options
from reloader.cli.run import read_settings, sidecar_options


@click.command(
    "doctor",
    cls=PosixCommand,
    epilog=examples(
        "kubectl exec deploy/policy -c cert-reloader -- reloader doctor",
        "reloader doctor -n policy --secret policy-tls",
    ),
)
@sidecar_options
@option("--json", "Print the findings as JSON.", is_flag=True)
@kubectl_options
@process_options
def command(json: bool, log_level: str, log_format: str | None, **values: Any) -> None:
    """Check each link from RBAC to the caBundle, under the sidecar's settings. It writes nothing."""
    settings = read_settings(values)

    from reloader.doctor.main import run

    launch(partial(run, settings, as_json=json), log_level, log_format or "text")

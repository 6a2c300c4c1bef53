"""Write the tables of docs/reference.md from the help texts of the options and the metrics.

Run it with `make reference`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from prometheus_client import CollectorRegistry, ProcessCollector

from reloader import CertWatcher
from reloader.audit import metrics as audit
from reloader.certdir import CertDir
from reloader.cli import COMMANDS, reloader
from reloader.embedded import metrics as embedded
from reloader.enroll import metrics as enroll
from reloader.enroll.controller import Controller
from reloader.issuer import metrics as issuer
from reloader.proxy import metrics as proxy
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.runtime.settings import Address
from reloader.sidecar import metrics as sidecar
from reloader.sidecar.probe import Probe
from reloader.signer import metrics as signer

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- generate_reference.py writes the rest of this page. -->\n"
#: A setting that this many commands have in common is listed once.
SHARED_BY = 4

Row = tuple[str, ...]


def table(title: str, header: Row, rows: Iterable[Row], note: str = "") -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n\n".join(filter(None, [f"### {title}", note, "\n".join(lines)]))


def default_of(option: click.Option) -> str:
    if option.required:
        return "required"
    if option.is_flag or not isinstance(option.default, str | int):
        return ""
    return "`true`" if option.default is True else f"`{option.default}`"


def settings_of(name: str) -> list[Row]:
    command = reloader.get_command(click.Context(reloader), name)
    return [
        (f"`{option.envvar}`", default_of(option), re.sub(r"(?<![\w`])--[a-z-]+", r"`\g<0>`", option.help))
        for option in command.params
        if isinstance(option, click.Option) and option.envvar
    ]


def settings_tables() -> Iterator[str]:
    header = "Variable", "Default", "Meaning"
    settings = {name: settings_of(name) for name in COMMANDS}
    uses = Counter(row for rows in settings.values() for row in rows)
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    yield table("Most commands", header, shared)
    for name, rows in settings.items():
        listed, note = shared, ""
        if name == "doctor":
            listed, note = shared + settings["run"], "It also takes the settings of `reloader run`."
        if own := [row for row in rows if row not in listed]:
            yield table(f"reloader {name}", header, own, note)


def registries(folder: Path) -> dict[str, CollectorRegistry]:
    """Register each role's metrics, with nothing running behind them."""
    titles = "Sidecar", "Library", "Issuer", "Audit", "CSR signer", "Enroll", "Proxy"
    by_title = {"Every role": new_registry()}
    by_title |= {title: CollectorRegistry(auto_describe=True) for title in titles}
    minute = timedelta(minutes=1)
    SyncMetrics(by_title["Every role"])
    sidecar.Metrics(by_title["Sidecar"], ())
    by_title["Sidecar"].register(Probe(Address("", 1), minute, list, list))
    CertWatcher(folder).register_metrics(by_title["Library"])
    embedded.Metrics(by_title["Library"])
    issuer.Metrics(by_title["Issuer"])
    audit.Metrics(by_title["Audit"])
    signer.Metrics(by_title["CSR signer"])
    by_title["Enroll"].register(enroll.Metrics(Controller(CertDir(folder), None, None, exit_after=minute)))
    proxy.Metrics(by_title["Proxy"])
    return by_title


def metrics_of(registry: CollectorRegistry) -> Iterator[Row]:
    """A metric with no sample does not show its labels, so those are taken from its collector."""
    for collector in registry._collector_to_names:
        if isinstance(collector, ProcessCollector):
            continue
        labels = ",".join(getattr(collector, "_labelnames", ()))
        for family in collector.collect():
            name = family.name + ("_total" if family.type == "counter" else "")
            yield (f"`{name}{{{labels}}}`" if labels else f"`{name}`"), family.documentation


def metrics_tables() -> Iterator[str]:
    notes = {
        "Every role": "`/metrics` also has `process_*`. Enroll has only the first of these.",
        "Sidecar": "`name` is the Secret's name or `name` label, or `default` under a label selector. "
        "`reloader_trusted` is absent while there is no CA to check, and `reloader_served_matches` while the "
        "server is not up.",
        "Issuer": "`kind` is `signer` or `target`. `secret` and `signer` are `NAMESPACE/NAME`. "
        "At most 20 stale replicas of a definition are named.",
        "Library": "`SecretWatcher` also has the sidecar's, and `ManagedCertificate` the issuer's too.",
    }
    listed: set[Row] = set()
    with TemporaryDirectory() as folder:
        for title, registry in registries(Path(folder)).items():
            rows = [row for row in metrics_of(registry) if row not in listed]
            listed.update(rows)
            yield table(title, ("Metric", "Meaning"), rows, notes.get(title, ""))


def current_page() -> str:
    introduction, _ = PAGE.read_text().split(MARKER)
    parts = "## Settings", *settings_tables(), "## Metrics", *metrics_tables()
    return f"{introduction}{MARKER}\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())

"""Write a decision as YAML with comments. What came from the cluster stays text in both. Pure."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence

import yaml

from reloader.adopt.decide import Decision
from reloader.adopt.notes import Note
from reloader.adopt.settings import Settings
from reloader.kube.resources import Object
from reloader.text import one_line, printable

_WIDTH = 100
_LONGEST_NOTE = 2000


def render(decision: Decision, settings: Settings) -> str:
    document: Object = {"certificates": list(decision.definitions)}
    if settings.values:
        env = {"env": {"RELOADER_SETTLE": decision.settle}} if decision.settle else {}
        document = {"issuer": {"enabled": True, **env, **document}}
    what = "Values for the chart" if settings.values else "A config for `reloader issue`"
    lines = [
        f"{what}, from `reloader adopt`. docs/adopt.md explains it.",
        "For a chart that is listed in docs/charts.md, read its notes there first.",
    ]
    steps = [*decision.before, *_start(decision, settings), *decision.after]
    for heading, notes in (("Not known", decision.unknowns), ("Beware", decision.risks), ("Steps", steps)):
        lines += ["", f"{heading}:"] if notes else []
        for number, note in enumerate(notes, 1):
            lines += _lines(f"{number}. " if notes is steps else "- ", note, settings)
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=_WIDTH)
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + body


def _start(decision: Decision, settings: Settings) -> Iterator[Note]:
    seamless = "It adds its CA beside the old ones, lets that settle, and only then replaces the leaves."
    namespace = decision.definitions[0]["signer"]["secret"].partition("/")[0]
    if settings.values:
        install = "helm", "install", "certs", "./helm", "-n", namespace, "-f", "issuer.yaml"
        yield Note(
            f"Save this as issuer.yaml, and install the chart with your image (docs/helm.md). {seamless}",
            ((*install, "--set", "image.repository=YOUR_IMAGE"),),
        )
    else:
        issue = "reloader", "issue", "--config", "issuer.yaml"
        issue_flags = ("--settle", decision.settle) if decision.settle else ()
        yield Note("Save this as issuer.yaml, and read the plan.", ((*issue, *issue_flags, "--dry-run"),))
        yield Note(
            f"Start the issuer, and keep it running, best in the cluster (examples/issuer.yaml). {seamless}",
            ((*issue, *issue_flags),),
        )
    objects = [each for definition in decision.definitions for each in definition["inject"]]
    yield Note(
        "A few minutes later, check that every pod serves the leaf in its Secret.",
        (("reloader", "audit", *objects),),
    )


def _lines(marker: str, note: Note, settings: Settings) -> Iterator[str]:
    indent = " " * len(marker)
    yield from textwrap.wrap(
        one_line(note.text, _LONGEST_NOTE),
        _WIDTH,
        initial_indent=marker,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for command in note.commands:
        yield f"{indent}  $ {printable(shlex.join([*command, *_cluster_flags(command[0], settings)]))}"


def _cluster_flags(program: str, settings: Settings) -> Sequence[str]:
    """So that a pasted command reaches the cluster that was read."""
    context = "--kube-context" if program == "helm" else "--context"
    flags = {"--kubeconfig": settings.kubeconfig, context: settings.context}
    return [f"{flag}={value}" for flag, value in flags.items() if value]


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Helm reads `y` as true and `1e3` as a number, and PyYAML would leave both bare."""
        style = None if re.fullmatch(r"[A-Za-z][-\w./]+", data, re.ASCII) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent lists, as the manual does."""
        super().increase_indent(flow, False)


_Dumper.add_representer(str, _Dumper.represent_str)

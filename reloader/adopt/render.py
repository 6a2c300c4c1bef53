"""Write a decision as YAML with comments. What came from the cluster stays text in both. Pure."""

import re
import textwrap
from collections.abc import Iterator

import yaml

from reloader.adopt.decide import Decision
from reloader.adopt.notes import Note
from reloader.adopt.settings import Settings
from reloader.kube.resources import Object
from reloader.survey.shell import Raw, Shell
from reloader.text import one_line

#: Of the issuer's release, unless -n names another.
_NAMESPACE = "certs"
_WIDTH = 100
_LONGEST_NOTE = 2000


def render(decision: Decision, settings: Settings) -> str:
    document: Object = {"certificates": list(decision.definitions)}
    if settings.values:
        definitions = dict(zip(decision.names, decision.definitions, strict=True))
        document = {"issuer": {"enabled": True, "observe": True, "definitions": definitions}}
    what = "Values for the chart" if settings.values else "A config for `reloader issue`"
    lines = [
        f"{what}, from `reloader adopt`. docs/adopt.md explains it.",
        "Save it as issuer.yaml in a checkout of webhook-cert-reloader, and run the steps there.",
    ]
    steps = [*decision.before, *_start(settings), *decision.after, _check(decision)]
    sections = {
        "Seen": decision.seen,
        "Not known": decision.unknowns,
        "Beware": decision.risks,
        "Steps": steps,
    }
    for heading, notes in sections.items():
        lines += ["", f"{heading}:"] if notes else []
        for number, note in enumerate(notes, 1):
            lines += _lines(f"{number}. " if notes is steps else "- ", note, settings)
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=_WIDTH)
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + body


def _start(settings: Settings) -> Iterator[Note]:
    seamless = "It adds its CA beside the old ones, lets that settle, and only then replaces the leaves."
    if settings.values:
        release = "certs", "./helm", "-n", settings.namespace or _NAMESPACE, "--create-namespace"
        values = "--reuse-values", "-f", "issuer.yaml", "--set", Raw('image.repository="${IMAGE:?}"')
        yield Note(
            f"Install the issuer, or add these definitions to the one that runs. {seamless} IMAGE is your "
            "image's repository (docs/helm.md).",
            (("helm", "upgrade", "--install", *release, *values, "--wait"),),
        )
    else:
        issue = "reloader", "issue", "--config", "issuer.yaml"
        yield Note("Read the plan.", ((*issue, "--dry-run"),))
        yield Note(
            f"Start the issuer, and keep it running, best in the cluster (examples/issuer.yaml). {seamless}",
            (issue,),
        )


def _check(decision: Decision) -> Note:
    objects = [reference for definition in decision.definitions for reference in definition["inject"]]
    return Note(
        "Check that every pod serves the leaf in its Secret. The kubelet needs up to two minutes for that.",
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
    shell = Shell(settings.context, settings.kubeconfig)
    for command in note.commands:
        yield f"{indent}  $ {shell.command(*command)}"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Helm reads `y` as true and `1e3` as a number, and PyYAML would leave both bare."""
        style = None if re.fullmatch(r"[A-Za-z][-\w./]+", data, re.ASCII) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent lists, as the manual does."""
        super().increase_indent(flow, False)


_Dumper.add_representer(str, _Dumper.represent_str)

"""Write a decision as YAML with comments. Text from the cluster is quoted or escaped in both."""

import re
import textwrap
from collections.abc import Iterator

import yaml

from reloader.adopt.decide import Decision
from reloader.adopt.inputs import Settings
from reloader.adopt.notes import Note
from reloader.kube.resources import Object
from reloader.survey.shell import Raw, requiring, subshell
from reloader.text import one_line

_PATIENCE = "--wait", "20m"
_WIDTH = 100
_LONGEST_NOTE = 2000


def render(decision: Decision, settings: Settings) -> str:
    document: Object = {"certificates": list(decision.definitions)}
    if settings.values:
        placed = decision.definitions if settings.namespace else map(_beside_the_issuer, decision.definitions)
        definitions = dict(zip(decision.names, placed, strict=True))
        document = {"issuer": {"enabled": True, "observe": True, "definitions": definitions}}
    what = "Values for the chart" if settings.values else "A config for `reloader issue`"
    lines = [
        f"{what}, from `reloader adopt`. docs/takeover.md explains it.",
        "Save it as issuer.yaml in a checkout of webhook-cert-reloader. There, this prints its steps:",
        r"  sed -n 's/^# *\$ //p' issuer.yaml",
    ]
    check, start = _start(decision, settings)
    every = [*decision.checks, check, *decision.before, *start, *decision.after, _audit(decision, settings)]
    steps = [note for note in every if note.commands]
    sections = {
        "Seen": decision.seen,
        "Not known": decision.unknowns,
        "Beware": decision.risks,
        "First, by hand": [note for note in decision.before if not note.commands],
        "Steps": _in_one_subshell(steps),
        "Afterwards, by hand": [note for note in decision.after if not note.commands],
    }
    for heading, notes in sections.items():
        lines += ["", f"{heading}:"] if notes else []
        for number, note in enumerate(notes, 1):
            lines += _lines(f"{number}. " if note.commands else "- ", note)
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=_WIDTH)
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + body


def _beside_the_issuer(definition: Object) -> Object:
    """A signer without a namespace goes wherever the chart is installed."""
    return definition | {
        "signer": definition["signer"] | {"secret": definition["signer"]["secret"].partition("/")[2]}
    }


def _start(decision: Decision, settings: Settings) -> tuple[Note, list[Note]]:
    """Return the check that the issuer can start, and the steps that start it and wait for it."""
    shell, signers = settings.shell, [definition["signer"]["secret"] for definition in decision.definitions]
    seamless = "It adds its CA beside the old ones, lets that settle, and only then replaces the leaves."
    if not settings.values:
        config = "--config", "issuer.yaml"
        start = f"Start the issuer meanwhile, and keep it running (examples/issuer.yaml). {seamless}"
        return Note("Read the plan.", (shell.command("reloader", "issue", *config, "--dry-run"),)), [
            Note(start, (shell.command("reloader", "status", *config, *_PATIENCE),))
        ]
    release = "certs", "./helm", "-n", str(settings.issuer_namespace), "--create-namespace"
    values = "--reuse-values", "-f", "issuer.yaml", "--set", Raw('image.repository="$IMAGE"')
    install = "helm", "upgrade", "--install", *release, *values
    return Note(
        "Check that the issuer can be installed. IMAGE is your image's repository (docs/deploying.md).",
        (requiring("IMAGE"), shell.command(*install, "--dry-run=client") + " > /dev/null"),
    ), [
        Note(
            f"Install the issuer, or add these definitions to the one that runs. {seamless}",
            (shell.command(*install, "--wait"),),
        ),
        Note(
            "Wait until every replica serves the new leaf.",
            (shell.command("reloader", "status", *signers, *_PATIENCE),),
        ),
    ]


def _audit(decision: Decision, settings: Settings) -> Note:
    return Note("Check the result.", (settings.shell.command("reloader", "audit", *decision.objects, "-A"),))


def _in_one_subshell(steps: list[Note]) -> list[Note]:
    """Wrap the steps in a subshell, so that none runs after one has failed."""
    *opening, closing = subshell(())
    first, *middle, last = steps
    return [
        Note(first.text, (*opening, *first.commands)),
        *middle,
        Note(last.text, (*last.commands, closing)),
    ]


def _lines(marker: str, note: Note) -> Iterator[str]:
    indent = " " * len(marker)
    yield from textwrap.wrap(
        one_line(note.text, _LONGEST_NOTE),
        _WIDTH,
        initial_indent=marker,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    yield from (f"{indent}  $ {command.strip()}" for command in note.commands)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Helm reads `y` as true and `1e3` as a number, and PyYAML would leave both bare."""
        style = None if re.fullmatch(r"[A-Za-z][-\w./]+", data, re.ASCII) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent lists, as the manual does."""
        super().increase_indent(flow, False)


_Dumper.add_representer(str, _Dumper.represent_str)

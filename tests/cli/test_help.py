"""How the command explains itself."""

import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from reloader.cli import COMMANDS, reloader
from tests.harness.cluster import ROOT
from tests.harness.manual import snippets


@pytest.mark.parametrize("width", [50, 80])
def test_no_summary_is_cut_short(width):
    shown = " ".join(CliRunner().invoke(reloader, ["--help"], terminal_width=width).output.split())

    for name in COMMANDS:
        summary = reloader.get_command(click.Context(reloader), name).help.partition(".")[0]
        assert f" {name} {' '.join(summary.split())}." in shown
    assert "..." not in shown.partition("Commands:")[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_examples_that_it_accepts(name):
    shown = CliRunner().invoke(reloader, [name, "--help"]).output
    lines = re.findall(rf"\breloader {name}\b(.*)", shown.partition("\n  Example")[2])

    assert lines
    for line in lines:
        arguments = list(takewhile(lambda word: word not in ("|", ">", "#"), shlex.split(line)))
        reloader.get_command(click.Context(reloader), name).make_context(name, arguments)


@pytest.mark.parametrize(
    ("typed", "ending"),
    [
        ("audi", "'audi'. Did you mean 'audit'?"),
        ("Issuer", "'Issuer'. Did you mean 'issue'?"),
        ("sidecar", "'sidecar'. Did you mean 'run'?"),
        ("--context=a docter", "'docter'. Did you mean 'doctor'?"),
        ("xyz", "'xyz'."),
    ],
)
def test_an_unknown_command_gets_the_nearest_if_one_is_close(typed, ending):
    result = CliRunner().invoke(reloader, typed.split())

    assert (result.exit_code, result.output.splitlines()[-1]) == (2, f"Error: No such command {ending}")


@pytest.mark.parametrize(("typed", "offered"), [("a", "adopt audit"), ("run --cert-d", "--cert-dir")])
def test_the_manuals_line_gives_bash_completion(typed, offered):
    (lines,) = snippets(ROOT / "docs/reference.md", "sh", under="Completion")
    script = f"""
        {lines.splitlines()[0]}
        COMP_WORDS=(reloader {typed}) COMP_CWORD={len(typed.split())}
        read -r -a registered <<< "$(complete -p reloader)"
        "${{registered[-2]}}" reloader
        echo "${{COMPREPLY[@]}}"
    """
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}

    said = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)

    assert (sorted(said.stdout.split()), said.stderr) == (offered.split(), "")

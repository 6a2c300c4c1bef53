import re
import subprocess
import sys

from tests.harness.terminal import on_terminal

PROGRAM = """
import logging
from datetime import UTC, datetime
from reloader import progress
from reloader.runtime import logs

logs.configure("info", "text")
with progress.shown("Reading the cluster") as show:
    logging.getLogger("reloader").info("a line of the log, %s", "long " * 80)
    show("Waiting for [bold]x\\x1b[2J", until=datetime(2040, 5, 6, 7, 8, 9, tzinfo=UTC))
    print("a result")
"""
COMMAND = [sys.executable, "-c", PROGRAM]


def test_a_terminal_is_told_what_the_command_waits_for_and_until_when(monkeypatch):
    monkeypatch.setenv("TZ", "UTC-2")
    ran = on_terminal(COMMAND)

    assert "Reading the cluster" in ran.stderr
    assert re.search(r"Waiting for \[bold\]x.*\[2J, until 2040-05-06 09:08:09", ran.stderr)
    assert ran.stdout == "a result\n"


def test_a_log_line_is_whole_and_apart_from_the_progress():
    (line,) = [line for line in re.split("[\r\n]", on_terminal(COMMAND).stderr) if "of the log" in line]

    assert re.fullmatch(r"\S+Z INFO +a line of the log,( long){80} ?", line)


def test_off_a_terminal_there_is_only_the_log():
    ran = subprocess.run(COMMAND, capture_output=True, text=True, check=True)

    assert len(ran.stderr.splitlines()) == 1
    assert "of the log" in ran.stderr


def test_the_line_is_not_drawn_over_a_credential_plugins_prompt():
    program = """
import asyncio, json, os
from reloader import progress
from reloader.kube import exec_plugin
from reloader.kube.credentials import Credentials

os.dup2(2, 0)
reply = json.dumps({"status": {"token": "t"}})
prompt = f"printf Password: >&2; sleep 0.5; echo typed >&2; echo '{reply}'"
plugin = exec_plugin.Plugin("v1", ["sh", "-c", prompt], {}, "IfAvailable", "", None)
with progress.shown("Reading the cluster"):
    asyncio.run(exec_plugin.run(plugin, Credentials("https://127.0.0.1")))
"""
    ran = on_terminal([sys.executable, "-c", program])

    assert re.search(r"Reading the cluster.*Password:typed.*Reading the cluster", ran.stderr, re.DOTALL)

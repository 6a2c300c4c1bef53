"""Text that others chose stays one short line."""

import json
import subprocess
import sys

import pytest

from reloader.runtime.logs import LONGEST_TEXT

LOG = """
import logging, sys
from reloader.runtime.logs import configure
configure("info", sys.argv[1])
name = "\\x1b[2J\\n" * 200_000
logging.getLogger("reloader").warning("the Secret covers %s; issue it again", name, extra={"secret": name})
"""


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_huge_message_keeps_its_start_and_its_remedy(style):
    output = subprocess.run([sys.executable, "-c", LOG, style], capture_output=True, text=True, check=True)

    (line,) = output.stderr.splitlines()
    texts = json.loads(line) if style == "json" else {"message": line.split(maxsplit=2)[2]}
    assert line.isprintable()
    assert max(map(len, texts.values())) <= LONGEST_TEXT
    assert texts["message"].startswith("the Secret covers ")
    assert texts["message"].endswith("; issue it again")

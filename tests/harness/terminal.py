"""Runs a command with a pseudo-terminal for its stderr."""

import os
import pty
import re
import subprocess
import tempfile
from contextlib import suppress


def on_terminal(command, env=None):
    """Returns the finished process. Its `stderr` is all that the terminal was sent, less control codes."""
    ours, theirs = pty.openpty()
    env = {**(os.environ if env is None else env), "TERM": "xterm", "COLUMNS": "300"}
    with tempfile.TemporaryFile("w+") as stdout, os.fdopen(ours, "rb", buffering=0) as screen:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=theirs, env=env)
        os.close(theirs)
        sent = b""
        try:
            with suppress(OSError):  # Linux gives EIO once the other end is closed.
                while data := screen.read(2**16):
                    sent += data
        except BaseException:
            process.kill()
            raise
        finally:
            process.wait()
        stdout.seek(0)
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", sent.decode())
        return subprocess.CompletedProcess(command, process.returncode, stdout.read(), text)

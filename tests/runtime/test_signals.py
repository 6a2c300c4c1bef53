"""Told to stop, a daemon has done its job and exits 0. A one-shot has not, and exits 128 + the signal."""

import socket
import sys
from signal import SIGINT, SIGTERM

import pytest

from tests.harness.waiting import PATIENCE

RUN = "run --secret=webhook --cert-dir=certs"
ISSUE = "issue --config=issuer.yaml"
ENROLL = "enroll --signer-name=example.com/agents --subject=CN=agent --cert-dir=certs"
CONFIG = "certificates: [{signer: {secret: ca}}]"

#: Runs the command, and signals itself as the command's module is imported.
INTERRUPTED_IMPORT = """
import os, sys
from reloader.cli import main

class Interrupter:
    def find_spec(self, name, *_):
        if name == "reloader.cli.options":
            os.kill(os.getpid(), {number})

sys.meta_path.insert(0, Interrupter())
main()
"""


@pytest.fixture
def mute():
    """An API server that never answers, so that no command can finish."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        yield listener


@pytest.fixture
def start(reloader, cluster, mute, tmp_path):
    server = f"https://127.0.0.1:{mute.getsockname()[1]}"
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", server=server)
    (tmp_path / "issuer.yaml").write_text(CONFIG)
    return lambda command, **settings: reloader(*command.split(), KUBECONFIG=kubeconfig, **settings)


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        (f"{RUN} --once", SIGTERM, 143),
        (f"{ISSUE} --once", SIGINT, 130),
        (f"{ISSUE} --dry-run", SIGTERM, 143),
        (f"{ENROLL} --once", SIGTERM, 143),
        ("doctor --secret=webhook", SIGINT, 130),
        ("rotate default/ca --distrust --wait=1m", SIGTERM, 143),
        (RUN, SIGINT, 1),
        (ISSUE, SIGTERM, 0),
        (ENROLL, SIGTERM, 0),
    ],
)
def test_a_signal_during_the_work(start, mute, command, number, status):
    running = start(command)
    with mute.accept()[0]:
        running.process.send_signal(number)

        assert running.exit_status() == status
    assert "Traceback" not in running.output()


@pytest.mark.parametrize(
    ("command", "settings", "number", "status"),
    [
        (RUN, {"once": "true"}, SIGTERM, 143),
        ("demo", {}, SIGINT, 130),
        (RUN, {}, SIGTERM, 0),
        (RUN, {}, SIGINT, 0),
    ],
)
def test_a_signal_during_the_imports(start, command, settings, number, status):
    program = (sys.executable, "-c", INTERRUPTED_IMPORT.format(number=int(number)))

    running = start(command, program=program, **settings)

    assert running.exit_status() == status
    assert all("starts `run`" in line for line in running.output().splitlines())

"""Every Python recipe starts nothing at its import, and stops when told to while it waits for a pair."""

import signal

import pytest

from tests.embedded.rig import KOPF_LOGIN, python, write_example
from tests.harness.cluster import ROOT
from tests.harness.waiting import PATIENCE, free_port

EXAMPLES = ROOT / "examples"
KOPF = "-m kopf run --standalone --namespace default "
COMMANDS = {
    "servers": [
        "aiohttp_server.py",
        "uvicorn_server.py",
        "hypercorn_server.py",
        "stdlib_server.py",
        "-m gunicorn flask_app:app",
        KOPF + "kopf_operator.py",
    ],
    "embedded": [
        "webhook.py",
        "conversion.py",
        "grpc_server.py",
        "-m gunicorn flask_webhook:app",
        "-m gunicorn -k gevent -w 1 -b 127.0.0.1:0 flask_webhook:app",
        KOPF + "kopf_operator.py",
        KOPF + "kopf_secret_watcher.py",
    ],
}
IMPORT_ALL = """
import pathlib, runpy, threading
for path in pathlib.Path().glob("*.py"):
    runpy.run_path(str(path))
assert threading.active_count() == 1, threading.enumerate()
"""
#: What the kernel does for a container's first process: a signal with no handler is lost.
AS_PID_1 = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.mark.parametrize("folder", COMMANDS)
@pytest.mark.slow
def test_an_import_starts_nothing(tmp_path, folder):
    nothing = tmp_path / "absent"
    options = {"cwd": EXAMPLES / folder, "KUBECONFIG": nothing, "CERT_DIR": nothing}

    with python(tmp_path, "-c", IMPORT_ALL, **options) as importing:
        assert (importing.process.wait(PATIENCE), importing.output()) == (0, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("folder", "command"), [(folder, command) for folder in COMMANDS for command in COMMANDS[folder]]
)
def test_a_signal_ends_the_wait_for_a_first_pair(namespace, tmp_path, folder, command, number):
    """That wait would last twice our patience."""
    options = {
        "cwd": EXAMPLES / folder,
        "CERT_DIR": tmp_path / "absent",
        "KUBECONFIG": namespace.kubeconfig([]),
    }
    options |= {"LISTEN_HOST": "127.0.0.1", "LISTEN_PORT": free_port()}
    if folder == "embedded" and command.startswith(KOPF):
        write_example(tmp_path, command.split()[-1], KOPF_LOGIN)
        options["cwd"] = tmp_path

    with python(tmp_path, "-c", AS_PID_1, *command.split(), **options) as server:
        server.until(lambda: "up to 60 s" in server.output(), "it waited for a pair")

        server.process.send_signal(number)

        server.process.wait(PATIENCE)

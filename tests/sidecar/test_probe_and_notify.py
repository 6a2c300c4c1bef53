"""What the sidecar does for the server beside it."""

import json
import os
import shlex
import signal
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.controlplane import Daemon
from tests.harness.waiting import at_least, containing, free_port, until
from tests.harness.webhook import TlsServer, Webhook


def test_the_probe_shows_a_server_that_is_stuck_on_an_old_leaf(namespace, sidecar, ca):
    namespace.rotate((old := ca.issue()).files)
    running = sidecar(probe_address=f"127.0.0.1:{(port := free_port())}", sync_period="300ms")
    running.reports("served", reason="not_listening")
    running.shows("reloader_served_matches", None)

    with TlsServer(server_context(read_pair(old.files)), port):
        running.shows("reloader_served_matches", 1)
        namespace.rotate(ca.issue().files)
        running.shows("reloader_served_matches", 0)

        expiry = old.certificate.not_valid_after_utc.timestamp()
        running.shows("reloader_served_expiration_timestamp_seconds", expiry)
        running.reports("served", reason="serves_other")
        running.answers("/readyz", 200)
    with Webhook(running.directory, port):
        running.shows("reloader_served_matches", 1)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_the_probe_works_when_the_server_wants_a_client_certificate(
    namespace, sidecar, ca, tmp_path, version
):
    namespace.rotate(ca.issue().files)
    running = sidecar(probe_address=f"127.0.0.1:{(port := free_port())}")
    client_ca, _ = ca.write(tmp_path, "clients")

    with Webhook(running.directory, port, client_ca=client_ca) as server:
        server.watcher.context.maximum_version = version
        namespace.rotate((leaf := ca.issue()).files)
        serial = f"{leaf.certificate.serial_number:x}"
        running.reports("served", "certificate", serial=serial)
        running.shows("reloader_served_matches", 1)


def test_a_port_that_speaks_no_tls_does_not_match(namespace, sidecar, ca, stack):
    namespace.rotate(ca.issue().files)
    running = sidecar(probe_address=f"127.0.0.1:{stack.enter_context(TlsServer(None)).port}")

    running.reports("served", reason="handshake_failed")
    running.shows("reloader_served_matches", 0)


class Listener(HTTPServer):
    def __init__(self, port=0):
        self.heard, self.status = [], 200
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                news, status = (
                    json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                    listener.status,
                )
                listener.heard.append((status, news["fingerprint"]))
                self.send_response(status)
                self.end_headers()

        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/reload?token=hunter2"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def accepted(self):
        return [fingerprint for status, fingerprint in self.heard if status == 200]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def fingerprint(cert):
    return read_pair(cert.files).info.fingerprint


def test_a_post_is_retried_until_heard_and_a_restart_neither_loses_nor_repeats_it(
    namespace, sidecar, ca, stack
):
    listener = stack.enter_context(Listener())
    listener.status = 503
    namespace.rotate((first := ca.issue()).files)
    running = sidecar(notify_url=listener.url)
    running.until(lambda: len(listener.heard) >= 2, "it tried again")
    running.reports("notify", url=containing("answered 503"))
    assert "hunter2" not in running.output() + running.answers("/status", 200).data.decode()
    running.kill()

    listener.status = 200
    for _ in range(2):
        assert sidecar("--once", notify_url=listener.url, cert_dir=running.directory).exit_status() == 0
    assert listener.accepted() == [fingerprint(first)]

    sidecar(notify_url=listener.url, cert_dir=running.directory)
    namespace.rotate((second := ca.issue()).files)
    until(lambda: fingerprint(second) in listener.accepted())
    assert listener.accepted() == [fingerprint(first), fingerprint(second)]


def test_a_command_runs_without_a_shell_once_the_files_are_there(namespace, sidecar, ca, tmp_path):
    script = "import os, shutil, sys; shutil.copy(os.environ['CERT_DIR'] + '/tls.crt', sys.argv[1])"
    copy = tmp_path / "$HOME; a copy"
    namespace.rotate((leaf := ca.issue()).files)

    once = sidecar(
        "--once", layout="files", notify_command=shlex.join([sys.executable, "-c", script, str(copy)])
    )

    assert (once.exit_status(), copy.read_bytes()) == (0, leaf.pem)


def test_a_command_that_hangs_delays_no_publish_and_ends_with_the_sidecar(namespace, sidecar, ca, tmp_path):
    pid_file = tmp_path / "pid"
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_command=f"sh -c 'echo $$ > {pid_file}; exec sleep 100'")
    pid = int(until(lambda: pid_file.exists() and pid_file.read_text()))

    namespace.rotate((leaf := ca.issue()).files)
    running.publishes(leaf)
    running.shows("reloader_notifications_total", 0)

    running.process.terminate()
    assert running.exit_status() == 0
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_signal_goes_only_to_one_real_process(namespace, sidecar, ca, tmp_path, stack):
    (pid_file := tmp_path / "pid").write_text("0\n")
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_pid_file=pid_file, notify_signal="usr1", popen={"process_group": 0})
    running.logged("does not hold the server's process id")
    server = stack.enter_context(Daemon(["sleep", "100"], tmp_path / "server.log"))

    pid_file.write_text(f"{server.process.pid}\n")

    assert server.process.wait(30) == -signal.SIGUSR1


def waits_quietly(running, way):
    running.logged("waiting for the server to start")
    running.reports("notify", **{way: lambda state: state.startswith("waiting for the server to start")})


def made_no_noise(running):
    running.logged("notified the server")
    running.shows("reloader_notifications_total", 0, result="error")
    others = (record for record in running.records() if "the trust gate is blind" not in record["message"])
    assert {record["level"] for record in others} == {"info"}


def ended_process():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.mark.parametrize("left", ["missing", "empty", "stale"])
def test_a_server_that_writes_its_pid_file_after_our_start_is_awaited_quietly_and_told(
    namespace, sidecar, ca, tmp_path, stack, left
):
    pid_file = tmp_path / "pid"
    if left != "missing":
        pid_file.write_text(f"{ended_process()}\n" if left == "stale" else "")
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_pid_file=pid_file, sync_period="200ms")
    waits_quietly(running, "pid_file")
    command = ["env", "--default-signal=HUP", "sleep", "100"]  # Under nohup it would ignore the signal.
    server = stack.enter_context(Daemon(command, tmp_path / "server.log"))

    pid_file.write_text(f"{server.process.pid}\n")

    assert server.process.wait(30) == -signal.SIGHUP
    # A server may write the file before it handles the signal, so it is given a moment.
    assert time.time() - pid_file.stat().st_mtime >= 0.9
    made_no_noise(running)


def test_a_stale_pid_that_is_now_one_of_our_threads_is_not_signalled(namespace, sidecar, ca, tmp_path):
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_pid_file=(pid_file := tmp_path / "pid"), sync_period="200ms")
    waits_quietly(running, "pid_file")
    threads = {each.name for each in Path(f"/proc/{running.process.pid}/task").iterdir()}

    pid_file.write_text(min(threads - {str(running.process.pid)}))

    running.reports("notify", pid_file=containing("is stale"))


def test_a_url_that_nobody_listens_on_yet_is_awaited_quietly_but_a_later_absence_is_a_fault(
    namespace, sidecar, ca
):
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_url=f"http://127.0.0.1:{(port := free_port())}", sync_period="200ms")
    waits_quietly(running, "url")
    namespace.rotate((newer := ca.issue()).files)  # The server may have read the older one by now.
    running.publishes(newer)

    with Listener(port) as listener:
        until(lambda: fingerprint(newer) in listener.accepted())
        made_no_noise(running)
    namespace.rotate(ca.issue().files)

    assert running.logged("RELOADER_NOTIFY_URL failed")["level"] == "warning"


def test_a_command_that_fails_until_the_server_is_up_is_awaited_quietly(namespace, sidecar, ca, tmp_path):
    namespace.rotate(ca.issue().files)
    running = sidecar(notify_command=f"test -e {tmp_path}/up", sync_period="200ms")
    waits_quietly(running, "command")

    (tmp_path / "up").touch()

    made_no_noise(running)


def test_an_init_container_is_quiet_about_the_server_but_not_about_a_wrong_setting(
    namespace, sidecar, ca, tmp_path
):
    namespace.rotate(ca.issue().files)

    once = sidecar("--once", notify_pid_file=tmp_path / "pid", notify_command=tmp_path / "no-such-program")

    assert once.exit_status() == 0
    (warning,) = (record["message"] for record in once.records() if record["level"] != "info")
    assert warning.startswith("RELOADER_NOTIFY_COMMAND failed: it cannot be started")


def test_a_pid_file_that_never_appears_becomes_a_fault(namespace, sidecar, ca, tmp_path):
    impatient = "from reloader.sidecar import notify; notify.START_SECONDS = 0.5; import reloader.__main__"
    namespace.rotate(ca.issue().files)

    running = sidecar(notify_pid_file=tmp_path / "pid", program=(sys.executable, "-c", impatient))

    assert running.logged(f"failed: {tmp_path}/pid does not exist")["level"] == "warning"
    running.shows("reloader_notifications_total", at_least(1), result="error")


@pytest.mark.parametrize("restart", [False, True], ids=["running on", "restarted"])
def test_a_server_that_may_have_read_a_withdrawn_pair_is_told_of_the_return_to_the_last(
    namespace, sidecar, ca, stack, restart
):
    listener = stack.enter_context(Listener())
    namespace.rotate((first := ca.issue()).files)
    running = sidecar(notify_url=listener.url)
    running.logged("notified the server")
    listener.status = 503
    withdrawn = namespace.rotate(ca.issue().files)
    running.logged("answered 503")

    namespace.delete_secret(withdrawn)
    namespace.rotate(first.files)
    running.publishes(first)
    if restart:
        running.kill()
        sidecar(notify_url=listener.url, cert_dir=running.directory)
    listener.status = 200

    until(lambda: listener.accepted().count(fingerprint(first)) >= 2)

"""What the sidecar does for the server beside it."""

import json
import os
import shlex
import signal
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.controlplane import Daemon
from tests.harness.waiting import free_port, until
from tests.harness.webhook import TlsServer, Webhook


def served_state(running):
    return running.status()["served"]["reason"]


def test_the_probe_shows_a_server_that_is_stuck_on_an_old_leaf(namespace, sidecar, ca):
    namespace.rotate((old := ca.issue()).files)
    running = sidecar(probe_address=f"127.0.0.1:{(port := free_port())}", sync_period="300ms")
    until(lambda: served_state(running) == "not_listening")
    assert running.metric("reloader_served_matches") is None

    with TlsServer(server_context(read_pair(old.files)), port):
        until(lambda: running.metric("reloader_served_matches") == 1)
        namespace.rotate(ca.issue().files)
        until(lambda: running.metric("reloader_served_matches") == 0)

        expiry = running.metric("reloader_served_expiration_timestamp_seconds")
        assert expiry == old.certificate.not_valid_after_utc.timestamp()
        assert (served_state(running), running.http("/readyz").status) == ("serves_other", 200)
    with Webhook(running.directory, port):
        until(lambda: running.metric("reloader_served_matches") == 1)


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
        until(lambda: (running.status()["served"]["certificate"] or {}).get("serial") == serial)
        until(lambda: running.metric("reloader_served_matches") == 1)


def test_a_port_that_speaks_no_tls_does_not_match(namespace, sidecar, ca, stack):
    namespace.rotate(ca.issue().files)
    running = sidecar(probe_address=f"127.0.0.1:{stack.enter_context(TlsServer(None)).port}")

    until(lambda: served_state(running) == "handshake_failed")
    assert running.metric("reloader_served_matches") == 0


class Listener(HTTPServer):
    def __init__(self):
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

        super().__init__(("127.0.0.1", 0), Handler)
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
    assert "answered 503" in running.status()["notify"]["url"]
    assert "hunter2" not in running.output() + json.dumps(running.status())
    running.kill()

    listener.status = 200
    for _ in range(2):
        assert sidecar("--once", notify_url=listener.url, cert_dir=running.directory).exit_status() == 0
    assert listener.accepted() == [fingerprint(first)]

    sidecar(notify_url=listener.url, cert_dir=running.directory)
    namespace.rotate((second := ca.issue()).files)
    until(lambda: listener.accepted() == [fingerprint(first), fingerprint(second)])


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
    assert running.metric("reloader_notifications_total") == 0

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

"""A real etcd and kube-apiserver on loopback. One pair serves the whole run."""

import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import certs
from tests.harness.cluster import Cluster
from tests.harness.tools import tool
from tests.harness.waiting import free_port, until


class Daemon:
    """A child process whose output goes to a file."""

    def __init__(self, arguments, log, **options):
        self.log = Path(log)
        self._arguments, self._options = [str(each) for each in arguments], options
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def output(self):
        return self.log.read_text(errors="replace")

    def until(self, condition, what, **options):
        """Wait, but fail at once, with the output, if the process ends. `what` may be a function."""

        def described():
            return f"{what() if callable(what) else what}:\n{self.output()[-4000:]}"

        def check():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"it ended before {described()}"
            return value

        return until(check, described, **options)

    def printed(self, text, times=1):
        """Wait until the output has `text` at least so many times, and return how often it has it."""
        self.until(lambda: self.output().count(text) >= times, f"it printed {text!r} {times} times")
        return self.output().count(text)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class ApiServer(Daemon):
    """Tests that kill an API server, or change its flags, start one of their own on the shared etcd."""

    def __init__(self, folder, *flags, etcd=None):
        port = free_port()
        self.cluster = Cluster(folder, port)
        arguments = [
            tool("kube-apiserver"),
            f"--etcd-servers={etcd or (folder / 'etcd.url').read_text()}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            f"--token-auth-file={folder}/tokens.csv",
            f"--client-ca-file={folder}/client-ca.crt",
            f"--tls-cert-file={folder}/server.crt",
            f"--tls-private-key-file={folder}/server.key",
            f"--service-account-key-file={folder}/accounts.crt",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            *flags,
        ]
        super().__init__(arguments, folder / f"apiserver-{port}.log")

    def wait_ready(self):
        self.until(self.cluster.is_ready, "the API server was ready", timeout=120)
        return self.cluster


@contextmanager
def control_plane(*, on_disk=False):
    """etcd syncs each write, so memory makes the tests faster. The benchmarks want it as in a cluster."""
    shm = Path("/dev/shm")
    in_memory = not on_disk and shm.is_dir() and shutil.disk_usage(shm).free > 2**31
    with tempfile.TemporaryDirectory(prefix="control-plane-", dir=shm if in_memory else "/var/tmp") as name:
        folder = Path(name)
        _write_credentials(folder)
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (folder / "etcd.url").write_text(clients)
        etcd = [
            *(tool("etcd"), f"--data-dir={folder}/etcd", f"--initial-cluster=default={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        ]
        with Daemon(etcd, folder / "etcd.log"), ApiServer(folder) as server:
            yield server.wait_ready()


def _write_credentials(folder):
    ca = certs.new_ca("cluster CA")
    ca.write(folder, "ca")
    ca.issue("127.0.0.1", "localhost", "kubernetes.default.svc").write(folder, "server")
    certs.new_ca("client CA").write(folder, "client-ca")
    certs.new_ca("accounts").write(folder, "accounts")
    (folder / "tokens.csv").write_text(f"{secrets.token_hex(16)},admin,admin,system:masters\n")

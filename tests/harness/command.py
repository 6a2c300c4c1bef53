"""Run the `reloader` command as a user would: a process, configured by variables."""

import json
import os
import re
import sys
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.cluster import unique
from tests.harness.controlplane import Daemon
from tests.harness.waiting import PATIENCE


def clean_environment():
    ours = re.compile(r"RELOADER_|KUBE|.*_proxy$|COLUMNS$|.*_COLOR$", re.IGNORECASE)
    return {name: value for name, value in os.environ.items() if not ours.match(name)}


def with_clock_ahead(seconds):
    """The `program` of a command whose wall clock is off, as on a node that has lost its time source."""
    script = f"import time, time_machine; time_machine.travel(time.time() + {seconds}).start()"
    return sys.executable, "-c", f"{script}; from reloader import cli; cli.main()"


def with_clock_leap(signal_file, duration):
    """The `program` of a command whose wall clock leaps once the file exists, as after a suspend."""
    script = f"""
import os, threading, time, time_machine
def leap():
    while not os.path.exists({str(signal_file)!r}):
        time.sleep(0.05)
    time_machine.travel(time.time() + {duration.total_seconds()}).start()
threading.Thread(target=leap, daemon=True).start()
from reloader import cli; cli.main()"""
    return sys.executable, "-c", script


def capped(descriptors=128, mib=256):
    """The `program` of a command with few descriptors and little memory, its threads' stacks included."""
    return "prlimit", f"--nofile={descriptors}", f"--data={mib * 2**20}", sys.executable, "-m", "reloader"


class Reloader(Daemon):
    """Lower-case keywords become RELOADER_ variables, upper-case ones pass as they are, and None unsets."""

    def __init__(
        self, folder, *arguments, program=(sys.executable, "-m", "reloader"), popen=None, **settings
    ):
        environment = clean_environment()
        for name, value in ({"metrics_address": "127.0.0.1:0"} | settings).items():
            if value is not None:
                environment[name if name.isupper() else f"RELOADER_{name.upper()}"] = str(value)
        log = folder / f"{unique('reloader')}.log"
        super().__init__([*program, *arguments], log, env=environment, cwd=folder, **(popen or {}))

    def exit_status(self):
        return self.process.wait(2 * PATIENCE)

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024

    def records(self):
        lines = self.output().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n")]

    def logged(self, text, **options):
        """Wait for a log record whose message has `text`, and return the latest."""

        def matches():
            return [record for record in self.records() if text in record["message"]]

        return self.until(matches, f"it logged {text!r}", **options)[-1]

    def http(self, path):
        address = self.logged("serving metrics and health on ")["message"].split()[-1]
        return urllib3.request("GET", f"http://{address}{path}", retries=False, timeout=PATIENCE)

    def status(self):
        return self.http("/status").json()

    def wait_ready(self):
        self.until(lambda: self.http("/readyz").status == 200, "it was ready")
        return self

    def samples(self):
        families = text_string_to_metric_families(self.http("/metrics").data.decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples that have these labels, or None if there is none."""
        values = [s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None


class Sidecar(Reloader):
    """`reloader run`, following what `Namespace.rotate` writes, unless told otherwise."""

    def __init__(self, folder, *arguments, **settings):
        self.directory = settings.pop("cert_dir", None) or folder / unique("certs")
        by_name = not (settings.get("secret") or settings.get("label_selector"))
        defaults = {"server_secret_name": "webhook", "identity": "test"} if by_name else {}
        super().__init__(folder, "run", *arguments, cert_dir=self.directory, **(defaults | settings))

    def has(self, cert, name=""):
        try:
            return (self.directory / name / "tls.crt").read_bytes().startswith(cert.pem)
        except FileNotFoundError:
            return False

    def publishes(self, cert, name="", **options):
        self.until(lambda: self.has(cert, name), "it published the pair", **options)
        return self

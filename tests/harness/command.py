"""Run the `reloader` command as a user would: a process, configured by variables.

A process publishes its files, log, Events, metrics and routes at different moments, so each assertion on a
running one waits. To show that something did not happen, first wait for proof that the cause was handled, and
then check what cannot come back, such as a counter.
"""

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

#: The probe's default address is the machine's, so only tests in a network of their own leave it on.
_LOOPBACK_OF_OUR_OWN = {"metrics_address": "127.0.0.1:0", "probe_address": "off"}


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


def _fits(value, expected):
    return expected(value) if callable(expected) else value == expected


class Reloader(Daemon):
    """Lower-case keywords become RELOADER_ variables, upper-case ones pass as they are, and None unsets."""

    def __init__(
        self, folder, *arguments, program=(sys.executable, "-m", "reloader"), popen=None, **settings
    ):
        environment = clean_environment()
        for name, value in (_LOOPBACK_OF_OUR_OWN | settings).items():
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

    def shows(self, name, expected, /, *, timeout=PATIENCE, **labels):
        """Wait until the sum of the samples with these labels is `expected`, and return it.

        The sum of no samples is None. `expected` may be a predicate, which gets that None too.
        """

        def total():
            families = text_string_to_metric_families(self._get("/metrics").data.decode())
            samples = (sample for family in families for sample in family.samples)
            values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
            return sum(values) if values else None

        what = f"{name}{labels or ''} was {expected}"
        return self._wait(total, lambda value: _fits(value, expected), what, timeout)

    def answers(self, path, status, *, timeout=PATIENCE):
        """Wait until the route gives this code, and return the response. With `timeout=0` it asks once."""
        return self._wait(
            lambda: self._get(path),
            lambda response: response.status == status,
            f"{path} answered {status}",
            timeout,
            show=lambda response: f"{response.status} {response.data[:500]!r}",
        )

    def reports(self, /, *keys, **fields):
        """Wait until the part of /status under `keys` has all these fields at once, and return that part.

        Each field is a value or a predicate.
        """

        def part():
            found = self._get("/status").json()
            for key in keys:
                try:
                    found = found[key]
                except (LookupError, TypeError):
                    return None
            return found

        def fits(found):
            return found is not None and all(
                name in found and _fits(found[name], expected) for name, expected in fields.items()
            )

        return self._wait(part, fits, f"/status had {fields} under {list(keys)}", PATIENCE)

    def wait_ready(self):
        self.answers("/readyz", 200)
        return self

    def _wait(self, read, fits, what, timeout, show=repr):
        last = None

        def check():
            nonlocal last
            last = read()
            return fits(last)

        self.until(check, lambda: f"{what} (last seen: {show(last)})", timeout=timeout)
        return last

    def _get(self, path):
        """A request that gets no response fails the test at once, and is not sent again."""
        address = self.logged("serving metrics and health on ")["message"].split()[-1]
        try:
            return urllib3.request("GET", f"http://{address}{path}", retries=False, timeout=PATIENCE)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(f"{path} gave no response: {error}:\n{self.output()[-4000:]}") from error


class Sidecar(Reloader):
    """`reloader run`, following what `Namespace.rotate` writes, unless told otherwise."""

    def __init__(self, folder, *arguments, **settings):
        self.directory = settings.pop("cert_dir", None) or folder / unique("certs")
        by_name = not (settings.get("secret") or settings.get("label_selector"))
        defaults = {"server_secret_name": "webhook", "identity": "test"} if by_name else {}
        super().__init__(folder, "run", *arguments, cert_dir=self.directory, **(defaults | settings))

    def publishes(self, cert, name="", timeout=PATIENCE):
        """Wait until the directory has this leaf. Once the process has ended, it looks only once."""

        def chain():
            try:
                return (self.directory / name / "tls.crt").read_bytes()
            except FileNotFoundError:
                return b""

        self._wait(chain, lambda pem: pem.startswith(cert.pem), "it published the pair", timeout)
        return self

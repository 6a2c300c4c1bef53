"""Metrics under prometheus_client's multiprocess mode, in which a scrape reads each worker's files."""

import math
import signal

import pytest
from prometheus_client.multiprocess import MultiProcessCollector

from tests.embedded.rig import python
from tests.harness.waiting import until

WORKER = """
import signal, sys
from reloader.embedded import ManagedCertificate

certificate = ManagedCertificate("policy-tls", hostnames="127.0.0.1")
if "register" in sys.argv:
    certificate.register_metrics()
signal.signal(signal.SIGUSR1, lambda *_: certificate.close())
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
certificate.start()
print("started", flush=True)
while True:
    signal.pause()
"""
EXPIRY = "reloader_certificate_expiration_timestamp_seconds"


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "metrics").mkdir()
    return folder


@pytest.fixture
def worker(kubeconfig, tmp_path, files, stack):
    def start(*arguments):
        variables = {"KUBECONFIG": kubeconfig, "PROMETHEUS_MULTIPROC_DIR": files}
        started = stack.enter_context(python(tmp_path, "-c", WORKER, *arguments, **variables))
        started.until(lambda: "started" in started.output(), "it started")
        return started

    return start


def scrape(files, name):
    families = MultiProcessCollector(None, str(files)).collect()
    return [sample.value for family in families for sample in family.samples if sample.name == name]


def test_nothing_is_exported_unasked(worker, files):
    worker()

    assert list(files.iterdir()) == []


def test_a_workers_gauges_go_with_it_and_its_counts_stay(worker, files, secrets):
    leaving, staying = worker("register"), worker("register")
    until(
        lambda: scrape(files, EXPIRY) == [secrets.leaf().not_after.timestamp()] * 2,
        lambda: f"two expiries: {scrape(files, EXPIRY)}",
    )

    leaving.process.terminate()

    assert leaving.process.wait(30) == 0
    assert (len(scrape(files, EXPIRY)), scrape(files, "reloader_publishes_total")) == (1, [2])

    staying.process.send_signal(signal.SIGUSR1)
    staying.until(lambda: math.isnan(*scrape(files, EXPIRY)), "a closed watcher had no expiry")

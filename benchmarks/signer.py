"""How fast `reloader sign` and kube-controller-manager each sign a backlog of approved requests.

Both get the same CA, credentials, signer name and kind of request, and keep their default number of workers.
The clock runs from the 100th certificate to the 400th, as one watch sees them. So neither's start-up counts,
and each has as much work in hand at the start as at the end.
"""

import base64
import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3
from cryptography import x509

from benchmarks.figures import Figure, cpu_seconds
from tests.harness.certs import trusting
from tests.harness.cluster import Cluster, unique
from tests.harness.command import Reloader
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool
from tests.signer.csrs import Ask
from tests.signer.desk import CSRS

REQUESTS, FIRST, LAST = 500, 100, 400
#: A round lasts under a second, so one collection of the API server's garbage can halve its rate.
ROUNDS = 20
#: kube-controller-manager signs only for its own names. This one's rules are nearest to `node-client`.
SIGNER_NAME = "kubernetes.io/kube-apiserver-client-kubelet"


def measure(cluster: Cluster, folder: Path) -> Iterator[Figure]:
    """The two take turns, and each figure is over all their rounds together."""
    kubeconfig = cluster.write_kubeconfig(folder / "signer.kubeconfig")
    cert_file, key_file = cluster.client_ca.write(folder, "signer-ca")

    def ours():
        files = {"ca_cert_file": cert_file, "ca_key_file": key_file}
        return Reloader(folder, "sign", signer_name=SIGNER_NAME, KUBECONFIG=kubeconfig, **files)

    def theirs():
        arguments = [
            tool("kube-controller-manager"),
            f"--kubeconfig={kubeconfig}",
            "--controllers=csrsigning",
            f"--cluster-signing-kubelet-client-cert-file={cert_file}",
            f"--cluster-signing-kubelet-client-key-file={key_file}",
            "--kube-api-qps=100000",
            "--kube-api-burst=100000",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        return Daemon(arguments, folder / "kube-controller-manager.log")

    rounds = {ours: [], theirs: []}
    for number in range(ROUNDS):
        for start in (ours, theirs) if number % 2 else (theirs, ours):
            rounds[start].append(_round(cluster, start))
    seconds, cpu = map(statistics.mean, zip(*rounds[ours], strict=True))
    floor, cpu_floor = map(statistics.mean, zip(*rounds[theirs], strict=True))
    yield Figure(f"Signer, {REQUESTS} approved requests", 1 / seconds, "/s", 1 / floor, at_least=1.0)
    yield Figure("Signer, its own CPU for each", cpu * 1000, "ms", cpu_floor * 1000)


def _round(cluster, start):
    batch = unique("batch")
    selected = f"{CSRS}?labelSelector=batch={batch}"
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: submit_approved(cluster, batch, number), range(REQUESTS)))
        watch = _watch(cluster, selected)
        with start() as signer:
            figures = _steady(watch, signer.process.pid)
        for csr in cluster.get(selected)["items"]:
            _check(csr, cluster.client_ca.certificate)
        return figures
    finally:
        cluster.delete(selected)


def submit_approved(cluster, batch, number):
    name = f"{batch}-{number}"
    csr = Ask(f"CN=system:node:{name},O=system:nodes").csr(signerName=SIGNER_NAME)
    cluster.post(CSRS, csr | {"metadata": {"name": name, "labels": {"batch": batch}}})
    approval = {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}
    cluster.patch(f"{CSRS}/{name}/approval", approval)


def _watch(cluster, selected):
    """Bare metadata, so that the watch shares its encoding work with neither signer."""
    version = cluster.get(f"{selected}&limit=1")["metadata"]["resourceVersion"]
    return urllib3.PoolManager(ssl_context=trusting(cluster.ca), retries=False, timeout=120).request(
        "GET",
        f"{cluster.url}{selected}&watch=true&resourceVersion={version}",
        headers={
            "Authorization": f"Bearer {cluster.token}",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        },
        preload_content=False,
    )


def _steady(watch, pid):
    """The seconds for each request, and the CPU seconds.

    A request changes once, when it is signed. `_check` proves afterwards that it was.
    """
    seen, marks = set(), {}
    with watch:
        for line in watch:
            seen.add(json.loads(line)["object"]["metadata"]["name"])
            if len(seen) in (FIRST, LAST):
                marks[len(seen)] = time.perf_counter(), cpu_seconds(pid)
            if len(seen) == REQUESTS:
                seconds, cpu = (end - start for start, end in zip(marks[FIRST], marks[LAST], strict=True))
                return seconds / (LAST - FIRST), cpu / (LAST - FIRST)
    raise RuntimeError(f"the watch ended after {len(seen)} of {REQUESTS} requests")


def _check(csr, ca):
    leaf = x509.load_pem_x509_certificate(base64.b64decode(csr["status"]["certificate"]))
    leaf.verify_directly_issued_by(ca)
    assert leaf.public_key() == x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"])).public_key()

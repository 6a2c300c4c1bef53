"""What the command and the library leave unloaded, and that nobody misses it."""

import ssl
import subprocess
import sys

import pytest

COUNT_CAS = "aiohttp.connector._SSL_CONTEXT_VERIFIED.cert_store_stats()['x509_ca']"


def test_a_kubeconfig_with_no_ca_verifies_by_the_trust_store(namespace, cluster, sidecar, ca, tmp_path):
    namespace.rotate(ca.issue().files)
    kubeconfig = namespace.kubeconfig(**{"certificate-authority-data": None})
    (foreign := tmp_path / "foreign.pem").write_bytes(ca.pem)

    trusting = sidecar("--once", KUBECONFIG=kubeconfig, SSL_CERT_FILE=cluster.folder / "ca.crt")
    refusing = sidecar(KUBECONFIG=kubeconfig, SSL_CERT_FILE=foreign)

    assert trusting.exit_status() == 0, trusting.output()
    refusing.logged("its certificate does not verify")


def test_the_sidecar_loads_neither_the_trust_store_nor_a_web_framework(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    script = f"""
import os, sys
from reloader import cli
try:
    cli.main()
finally:
    import aiohttp
    print("loaded:", {COUNT_CAS}, "aiohttp.web" in sys.modules, os.environ.get("SSL_CERT_FILE"), flush=True)
"""
    trust_store = ssl.get_default_verify_paths().cafile

    once = sidecar("--once", program=(sys.executable, "-c", script), SSL_CERT_FILE=trust_store)

    assert once.exit_status() == 0, once.output()
    assert f"loaded: 0 False {trust_store}" in once.output()


@pytest.mark.slow
def test_a_host_keeps_its_trust_store_and_gets_no_web_framework():
    script = f"""
import sys, reloader.embedded, reloader.runtime.endpoints, aiohttp
print({COUNT_CAS} > 0, "aiohttp.web" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]

"""One odd root in a CA file harms no role. tests/trust/test_verdict.py has the sidecar and the issuer."""

import subprocess
import sys
from datetime import UTC, datetime

from reloader import CertWatcher
from reloader.pki.certificate import SERVER_AUTH
from reloader.pki.pair import read_pair
from reloader.pki.pem import read_cas
from reloader.proxy.auth.client_certs import ClientCa, PeerCertificate
from reloader.signer.authority import CaFiles
from reloader.tls.client import ClientContext
from tests.harness import forge as f
from tests.harness.certs import served
from tests.harness.webhook import TlsServer

ODD = f.root(critical=f.FALSE)
ROOTS = b"".join(each.pem for each in (f.root(subject="a", serial=0), f.root(subject="b", serial=-1), ODD))


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def test_both_sides_of_a_handshake_trust_an_odd_root(tmp_path):
    write(tmp_path, (leaf := ODD.leaf()).files | {"clients.crt": ROOTS})
    caller = ClientContext(read_cas(ROOTS, "ca.crt"), read_pair(ODD.leaf().files))

    with (
        CertWatcher(tmp_path, client_ca=tmp_path / "clients.crt") as watcher,
        TlsServer(watcher.context) as s,
    ):
        assert served(s.port, caller) == leaf.der


def test_the_proxy_knows_a_caller_under_an_odd_root(tmp_path):
    write(tmp_path, {"clients.crt": ROOTS})
    peer = PeerCertificate([ODD.leaf(subject="alice").der, ODD.der])

    assert peer.identify(ClientCa(tmp_path / "clients.crt").roots(), datetime.now(UTC)).user == "alice"


def test_the_signer_takes_an_intermediate_that_comes_with_odd_roots(tmp_path):
    middle = ODD.ca()
    write(tmp_path, middle.files | {"tls.crt": middle.pem + ROOTS})

    files = CaFiles(tmp_path / "tls.crt", tmp_path / "tls.key", SERVER_AUTH)

    assert files.in_use.intermediates == middle.pem


def test_a_ca_with_serial_0_is_read_with_no_warning():
    script = """
import sys
from reloader.pki.pair import read_pair
print(read_pair({"tls.crt": sys.stdin.buffer.read()}, as_ca=True).info.serial)
"""
    ca = f.root(serial=0)
    done = subprocess.run([sys.executable, "-c", script], input=ca.pem + ca.key_pem, capture_output=True)

    assert (done.stdout, done.stderr) == (b"0\n", b"")

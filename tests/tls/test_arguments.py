"""CertWatcher's other forms of input and output."""

import threading
from datetime import timedelta

import pytest

from reloader import CertificateError, CertWatcher
from tests.harness.certs import new_ca, served, trusting
from tests.harness.waiting import until
from tests.harness.webhook import Webhook


def test_the_key_and_chain_may_be_one_file_as_in_a_pod_certificate(ca, tmp_path):
    middle, name = new_ca("middle", issuer=ca), "credentialbundle.pem"

    def project():
        leaf = middle.issue()
        (tmp_path / name).write_bytes(leaf.key_pem + leaf.pem + middle.pem)
        return leaf

    first = project()
    with Webhook(tmp_path, cert_name=name, key_name=name) as server:
        assert served(server.port, trusting(ca)) == first.der
        second = project()
        assert served(server.port, trusting(ca)) == second.der


def test_pem_is_the_pair_in_service_and_shows_no_key(ca, tmp_path):
    watcher = CertWatcher(tmp_path)
    with pytest.raises(CertificateError, match="no usable pair"):
        watcher.pem()

    (leaf := ca.issue()).write(tmp_path)
    assert watcher.pem() == (leaf.pem, leaf.key_pem)
    (tmp_path / "tls.key").write_bytes(ca.key_pem)

    assert (watcher.pem().chain, watcher.pem().key) == (leaf.pem, leaf.key_pem)
    assert "PRIVATE" not in f"{watcher.pem()} {watcher.pem()!r}"


def test_a_start_says_once_what_it_waits_for(ca, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("reloader.tls.watcher._QUIET_SECONDS", 0)
    watcher = CertWatcher(tmp_path / "certs", wait=timedelta(minutes=1))
    (starting := threading.Thread(target=watcher.start)).start()

    (said,) = until(lambda: caplog.messages)
    ca.issue().write(tmp_path / "staged")
    (tmp_path / "staged").rename(tmp_path / "certs")
    starting.join()
    watcher.close()

    assert said.startswith(f"waiting up to 60 s for a pair in {tmp_path}/certs: tls.crt is missing")
    assert caplog.messages.count(said) == 1


def test_a_short_wait_is_no_cause_for_a_warning(ca, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("reloader.tls.watcher._QUIET_SECONDS", 3600)
    monkeypatch.setattr("time.sleep", lambda _: ca.issue().write(tmp_path))

    CertWatcher(tmp_path, wait=timedelta(days=1)).start().close()

    assert caplog.messages == []


@pytest.mark.parametrize("bad", [{"wait": "1w"}, {"wait": None}, {"cert_name": None}, {"key_name": "../key"}])
def test_a_bad_keyword_is_refused_by_its_name(tmp_path, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}: "):
        CertWatcher(tmp_path, **bad)

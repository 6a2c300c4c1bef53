"""CertWatcher, by real handshakes."""

import asyncio
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry

from reloader import CertificateError, CertWatcher
from reloader.certdir import CertDir
from reloader.pki.pair import read_pair
from tests.harness.certs import CLIENT, HOUR, new_ca, served, trusting
from tests.harness.waiting import until
from tests.harness.webhook import Load, TlsServer, Webhook


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "certs"


def publish(folder, leaf):
    CertDir(folder).publish(read_pair(leaf.files))
    return leaf


def write_in_place(folder, leaf):
    leaf.write(folder)


def rename_into_place(folder, leaf):
    for path in leaf.write(folder, "new"):
        path.replace(folder / f"tls{path.suffix}")


def mount_as_the_kubelet(folder, leaf):
    """Unlike us, it deletes the old generation at once."""
    old = (folder / "..data").resolve() if (folder / "..data").exists() else None
    leaf.write(generation := folder / f"..2026_01_02_03_04_05.{leaf.certificate.serial_number}")
    (folder / "..data_tmp").symlink_to(generation.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in leaf.files:
        if old:
            (old / name).unlink()
        else:
            (folder / name).symlink_to(f"..data/{name}")


def exchange(port, context, session=None):
    """A whole request, since TLS 1.3 reports a refused client only after the handshake."""
    with socket.create_connection(("127.0.0.1", port), 10) as raw:
        tls = context.wrap_socket(raw, server_hostname="127.0.0.1", session=session)
        with tls:
            tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if not tls.recv(4096):
                raise ConnectionResetError
            return tls.session, tls.selected_alpn_protocol()


def client(tmp_path, server_ca, client_ca):
    context = trusting(server_ca)
    context.load_cert_chain(*client_ca.issue(usages=[CLIENT]).write(tmp_path, "client"))
    return context


REFUSED = (ssl.SSLError, ConnectionError)


@pytest.mark.parametrize("write", [publish, write_in_place, rename_into_place, mount_as_the_kubelet])
def test_the_first_handshake_after_a_change_has_the_new_leaf(folder, ca, write):
    write(folder, ca.issue())
    with Webhook(folder) as server:
        for kind in ("rsa", "ec", "ec", "ed25519", "rsa"):
            write(folder, leaf := ca.issue(key=kind))
            assert served(server.port, trusting(ca)) == leaf.der
            assert server.watcher.current.serial == leaf.certificate.serial_number


async def test_an_asyncio_server_follows(folder, ca):
    asyncio.get_running_loop().call_later(0.1, publish, folder, ca.issue())
    async with (
        CertWatcher(folder) as watcher,
        await asyncio.start_server(
            lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=watcher.context
        ) as server,
    ):
        for kind in ("rsa", "ec"):
            leaf = publish(folder, ca.issue(key=kind))
            assert (
                await asyncio.to_thread(served, server.sockets[0].getsockname()[1], trusting(ca)) == leaf.der
            )


@pytest.mark.slow
def test_no_handshake_fails_while_plain_files_are_rewritten(folder, ca):
    leaves = [ca.issue(key=kind) for kind in ("ec", "rsa", "ec")]
    leaves[0].write(folder)
    with Webhook(folder) as server, Load(lambda: not served(server.port, trusting(ca)), pause=0) as load:
        while load.count < 100:
            for leaf in leaves:
                leaf.write(folder)
    assert load.failures == []


def test_a_retired_rsa_leaf_is_not_served_to_a_client_that_only_takes_rsa(folder, ca):
    rsa_only = trusting(ca)
    rsa_only.maximum_version = ssl.TLSVersion.TLSv1_2
    rsa_only.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
    first = publish(folder, ca.issue(key="rsa"))
    with Webhook(folder) as server:
        assert served(server.port, rsa_only) == first.der
        publish(folder, ca.issue(key="ec"))
        with pytest.raises(REFUSED):
            served(server.port, rsa_only)
        third = publish(folder, ca.issue(key="rsa"))
        assert served(server.port, rsa_only) == third.der


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder, ca: (folder / "tls.key").write_bytes(ca.key_pem), "does not match"),
        (lambda folder, ca: (folder / "tls.key").unlink(), "tls.key is missing"),
        (lambda folder, ca: (folder / "tls.crt").write_bytes(b""), "tls.crt is empty"),
        (lambda folder, ca: (folder / "tls.crt").write_bytes(b" " * 2**21), "larger than 1 MiB"),
        (lambda folder, ca: ca.issue(end=datetime.now(UTC) - HOUR).write(folder), "expired"),
    ],
)
def test_a_bad_pair_leaves_the_last_good_one_in_service(folder, ca, caplog, spoil, cause):
    (good := ca.issue()).write(folder)
    with Webhook(folder) as server:
        spoil(folder, ca)
        assert [served(server.port, trusting(ca)) for _ in range(3)] == [good.der] * 3
        assert caplog.text.count(cause) == 1

        (next_good := ca.issue()).write(folder)
        assert served(server.port, trusting(ca)) == next_good.der


def test_with_no_pair_in_time_it_raises_and_names_the_directory(folder):
    with pytest.raises(CertificateError, match=f"{folder}: tls.crt is missing") as failure:
        CertWatcher(folder, wait=0.1).start()
    copy = pickle.loads(pickle.dumps(failure.value))  # As a process pool would pass it on.
    assert (copy.reason, str(copy)) == ("missing", str(failure.value))


@pytest.mark.parametrize("how", ["configure", "on the context"])
def test_alpn_lasts_through_a_reload(folder, ca, how):
    def offer_h2(context):
        context.set_alpn_protocols(["h2"])

    publish(folder, ca.issue())
    offer_h2(h2 := trusting(ca))
    with Webhook(folder, configure=offer_h2 if how == "configure" else None) as server:
        if how == "on the context":
            offer_h2(server.watcher.context)
        assert exchange(server.port, h2)[1] == "h2"
        publish(folder, ca.issue())
        assert exchange(server.port, h2)[1] == "h2"


def test_client_checks_set_on_the_context_last_through_a_reload(folder, ca, tmp_path):
    publish(folder, ca.issue())
    with Webhook(folder) as server:
        server.watcher.context.load_verify_locations(cadata=ca.pem.decode())
        server.watcher.context.verify_mode = ssl.CERT_REQUIRED
        publish(folder, ca.issue())

        exchange(server.port, client(tmp_path, ca, ca))
        with pytest.raises(REFUSED):
            exchange(server.port, trusting(ca))
        assert server.watcher.context.verify_mode == ssl.CERT_REQUIRED


def test_a_replaced_client_ca_shuts_out_its_clients_even_on_resumption(folder, ca, tmp_path):
    old_ca, next_ca, path = new_ca("old"), new_ca("next"), tmp_path / "clients.pem"
    old_client, next_client = client(tmp_path, ca, old_ca), client(tmp_path, ca, next_ca)
    path.write_bytes(old_ca.pem)
    publish(folder, ca.issue())
    with Webhook(folder, client_ca=path) as server:
        session, _ = exchange(server.port, old_client)
        for stranger in (next_client, trusting(ca)):
            with pytest.raises(REFUSED):
                exchange(server.port, stranger)

        path.write_bytes(next_ca.pem)

        exchange(server.port, next_client)
        with pytest.raises(REFUSED):
            exchange(server.port, old_client, session)


def test_a_bad_client_ca_neither_opens_the_door_nor_holds_back_a_new_pair(folder, ca, tmp_path):
    (path := tmp_path / "clients.pem").write_bytes(ca.pem)
    publish(folder, ca.issue())
    with Webhook(folder, client_ca=path) as server:
        path.write_bytes(b"")
        leaf = publish(folder, ca.issue())

        assert served(server.port, client(tmp_path, ca, ca)) == leaf.der
        with pytest.raises(REFUSED):
            exchange(server.port, trusting(ca))
    with pytest.raises(CertificateError, match="is empty"):
        CertWatcher(folder, client_ca=path, wait=0).start()


@pytest.mark.slow
def test_on_reload_fires_on_an_idle_server_and_its_failure_harms_nothing(folder, ca):
    serials = []

    def on_reload(info):
        serials.append(info.serial)
        raise RuntimeError("a bug in the callback")

    publish(folder, ca.issue())
    with CertWatcher(folder, on_reload=on_reload):
        expected = []
        for _ in range(2):
            expected.append(publish(folder, ca.issue()).certificate.serial_number)
            until(lambda: len(serials) >= len(expected))
            assert serials == expected
    until(lambda: "CertWatcher" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_follows_even_if_the_lock_was_held_at_the_fork(folder, ca):
    publish(folder, ca.issue())
    with CertWatcher(folder) as watcher, socket.create_server(("127.0.0.1", 0)) as listener:
        holder = threading.Thread(target=watcher.context.lock.acquire)
        holder.start()
        holder.join()
        if (worker := os.fork()) == 0:
            try:
                watcher.context.wrap_socket(listener.accept()[0], server_side=True).recv(1)
            finally:
                os._exit(0)
        watcher.close()
        leaf = publish(folder, ca.issue())
        try:
            assert served(listener.getsockname()[1], trusting(ca)) == leaf.der
        finally:
            os.kill(worker, 9)
            os.waitpid(worker, 0)


def test_the_certwatcher_counters_are_registered_on_request(folder, ca):
    registry = CollectorRegistry()
    ca.issue().write(folder)
    with CertWatcher(folder) as watcher, TlsServer(watcher.context) as server:
        watcher.register_metrics(registry)
        CertWatcher(folder).register_metrics(registry)
        assert registry.get_sample_value("certwatcher_read_certificate_total") >= 1
        assert registry.get_sample_value("certwatcher_read_certificate_errors_total") == 0

        (folder / "tls.key").unlink()
        served(server.port, trusting(ca))

        assert registry.get_sample_value("certwatcher_read_certificate_errors_total") >= 1


def test_importing_the_library_loads_nothing_heavy():
    script = "import sys, reloader; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "cryptography" in loaded
    assert not {"kubernetes_asyncio", "aiohttp", "prometheus_client", "click"} & set(loaded)

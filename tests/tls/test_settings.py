"""Settings that a server makes on `CertWatcher.context` last through rotations, and never stop one."""

import inspect
import shutil
import ssl
import subprocess

import pytest

from reloader.tls.swapping import SwappingContext
from tests.harness.certs import new_ca, served, trusting
from tests.harness.webhook import Webhook
from tests.tls.test_watcher import REFUSED, client, exchange, publish


@pytest.fixture
def server(tmp_path, ca):
    publish(tmp_path / "certs", ca.issue(key="rsa"))
    with Webhook(tmp_path / "certs") as server:
        server.rotate = lambda: publish(tmp_path / "certs", ca.issue(key="rsa"))
        yield server


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.mark.parametrize("fate", ["deleted", "emptied", "left behind by chdir"])
def test_a_ca_file_stays_in_force_whatever_becomes_of_it(server, ca, tmp_path, scratch, monkeypatch, fate):
    path, _ = (clients := new_ca("clients")).write(scratch)
    monkeypatch.chdir(scratch)
    server.watcher.context.load_verify_locations(cafile=path.name)
    server.watcher.context.verify_mode = ssl.CERT_REQUIRED
    if fate == "deleted":
        path.unlink()
    elif fate == "emptied":
        path.write_bytes(b"")
    else:
        monkeypatch.chdir(tmp_path)

    leaf = server.rotate()

    known = client(tmp_path, ca, clients)
    assert served(server.port, known) == leaf.der
    exchange(server.port, known)
    with pytest.raises(REFUSED):
        exchange(server.port, client(tmp_path, ca, new_ca("strangers")))


def test_a_ca_file_that_changes_with_the_pair_is_read_again(server, ca, tmp_path, scratch):
    path, _ = (old := new_ca("old")).write(scratch)
    server.watcher.context.load_verify_locations(path)
    server.watcher.context.verify_mode = ssl.CERT_REQUIRED
    (new := new_ca("new")).write(scratch)

    for _ in range(2):
        server.rotate()
        exchange(server.port, client(tmp_path, ca, new))
        with pytest.raises(REFUSED):
            exchange(server.port, client(tmp_path, ca, old))
        path.unlink(missing_ok=True)


def test_a_file_of_dh_parameters_that_is_gone_stops_no_rotation(server, ca, scratch):
    path = scratch / "dh.pem"
    named_group = ["openssl", "genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048"]
    path.write_bytes(subprocess.check_output(named_group))
    server.watcher.context.load_dh_params(path)
    path.unlink()

    leaf = server.rotate()

    assert served(server.port, trusting(ca)) == leaf.der


def test_a_key_log_or_a_ca_folder_that_is_gone_stops_no_rotation(server, ca, scratch):
    server.watcher.context.keylog_filename = scratch / "keys.log"
    server.watcher.context.load_verify_locations(capath=scratch)
    server.rotate()
    exchange(server.port, trusting(ca))
    assert "TRAFFIC_SECRET" in (scratch / "keys.log").read_text()
    shutil.rmtree(scratch)

    leaf = server.rotate()

    assert served(server.port, trusting(ca)) == leaf.der


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        (lambda context, folder: context.load_verify_locations(folder / "missing"), FileNotFoundError),
        (lambda context, folder: context.load_verify_locations(folder / "junk"), ssl.SSLError),
        (lambda context, folder: context.load_verify_locations(), TypeError),
        (lambda context, folder: context.load_dh_params(folder / "junk"), ssl.SSLError),
        (lambda context, folder: setattr(context, "keylog_filename", folder / "no/log"), FileNotFoundError),
    ],
)
def test_a_bad_setting_raises_as_on_any_context_and_is_forgotten(server, ca, scratch, setting, error):
    (scratch / "junk").write_text("junk")
    with pytest.raises(error):
        setting(server.watcher.context, scratch)

    leaf = server.rotate()

    assert served(server.port, trusting(ca)) == leaf.der


def test_the_facade_covers_every_setter_of_this_pythons_sslcontext():
    """One that it lacks would be taken without an error, and reach no connection."""
    plain = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def is_setter(name):
        if not inspect.isdatadescriptor(inspect.getattr_static(ssl.SSLContext, name)):
            return not name.startswith("get_") and not name.endswith("_stats")
        try:
            setattr(plain, name, getattr(plain, name))
        except AttributeError:
            return False
        return True

    setters = {name for name in dir(ssl.SSLContext) if not name.startswith("_") and is_setter(name)}
    written_in_terms_of_others = {"load_default_certs", "set_servername_callback"}

    assert {"options", "set_ciphers"} <= setters
    assert setters - written_in_terms_of_others - set(vars(SwappingContext)) == set()


def test_a_server_name_callback_and_a_socket_class_reach_connections(server, ca):
    names, reads = [], []

    class Noted(ssl.SSLSocket):
        def read(self, *args):
            reads.append(self)
            return super().read(*args)

    server.watcher.context.set_servername_callback(lambda _tls, name, _context: names.append(name))
    server.watcher.context.sslsocket_class = Noted
    server.rotate()

    exchange(server.port, trusting(ca))

    assert (names, bool(reads)) == ([None], True)

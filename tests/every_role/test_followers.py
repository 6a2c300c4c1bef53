"""What every follower of a file has to get right."""

import asyncio
import errno
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from reloader import CertWatcher
from reloader.certdir import CertDir
from reloader.enroll.controller import Controller
from reloader.issuer.config import file as config_file
from reloader.kube.kubeconfig import kubeconfig_loader
from reloader.pki.certificate import CLIENT_AUTH
from reloader.pki.pair import read_pair
from reloader.proxy.auth.client_certs import ClientCa
from reloader.signer.authority import CaFiles
from tests.harness import certs
from tests.kube.test_kubeconfig import document


@contextmanager
def out_of_descriptors():
    """A fault that ends with no change to the file."""

    def refuse(path, *_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", refuse)
        yield


def test_the_proxy_reads_its_client_ca_again_after_a_failed_read(ca, tmp_path, caplog):
    client_ca = ClientCa(ca.write(tmp_path)[0])
    (successor := certs.new_ca("successor")).write(tmp_path)

    with out_of_descriptors():
        assert client_ca.roots() == client_ca.roots() == ()

    assert [each.der for each in client_ca.roots()] == [successor.der]
    assert caplog.text.count("Too many open files") == 1


def test_the_watcher_reads_again_after_a_failed_read(ca, tmp_path):
    ca.issue().write(tmp_path)
    watcher = CertWatcher(tmp_path).start()
    watcher.close()  # Only the check before a handshake is left.
    before = watcher.current
    CertDir(tmp_path).publish(pair := read_pair(ca.issue().files))

    with out_of_descriptors():
        assert watcher.current == before

    assert watcher.current == pair.info


async def test_the_signer_reads_its_ca_again_after_a_failed_read(ca, tmp_path):
    files, now = CaFiles(*ca.write(tmp_path), CLIENT_AUTH), datetime.now(UTC)
    (successor := certs.new_ca("successor")).write(tmp_path)

    with out_of_descriptors():
        await files.refresh(now)
    assert (files.in_use.pair.leaf, files.fault.reason) == (ca.parsed, "disk_error")

    await files.refresh(now)
    assert (files.in_use.pair.leaf, files.fault) == (successor.parsed, None)


async def test_enroll_reads_its_kubeconfig_again_after_a_failed_read_but_not_once_it_is_gone(tmp_path):
    (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(document()))
    loader = kubeconfig_loader(str(path), "KUBECONFIG")
    async with Controller(CertDir(tmp_path), None, loader, exit_after=timedelta(0)).running() as client:
        path.write_text(yaml.safe_dump(document(name="another")))
        with out_of_descriptors():
            await client.transport.reload()
        assert client.transport.credentials.sources_changed()

        path.unlink()
        await client.transport.reload()
        assert not client.transport.credentials.sources_changed()


async def test_a_kubeconfig_from_a_pipe_is_waited_for_and_can_be_loaded_again():
    output, source = os.pipe()

    def write():
        with open(source, "w") as pipe:  # noqa: PTH123
            pipe.write(f"# {'more than a pipe holds ' * 4000}\n{yaml.safe_dump(document())}")

    threading.Thread(target=write, daemon=True).start()
    with open(output):  # noqa: PTH123
        for _ in range(2):
            credentials = await kubeconfig_loader(f"/dev/fd/{output}", "KUBECONFIG")()
            assert credentials.authorization == "Bearer hunter2"
        assert not credentials.sources_changed()


async def test_the_issuers_config_from_a_pipe_loads_and_never_looks_edited(monkeypatch):
    monkeypatch.setattr(config_file, "CONFIG_POLL_SECONDS", 0.001)
    output, source = os.pipe()
    os.write(source, b"certificates: [{signer: {secret: ca}}]")
    os.close(source)
    config = config_file.ConfigFile(Path(f"/dev/fd/{output}"), "home", timedelta(seconds=1), "test")

    with open(output):  # noqa: PTH123
        assert [str(each.signer) for each in await config.load()] == ["home/ca"]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(config.edited(), 0.1)

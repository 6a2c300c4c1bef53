"""A feature that cannot run on this machine says so, and the others work."""

import json
import sys

import pytest

from reloader import system
from reloader.errors import ConfigError
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration, Webhook

#: Takes away what Python lacks on Windows. The standard library is loaded first, since it knows no Linux
#: without these.
AS_ON_WINDOWS = """
import asyncio, concurrent.futures.thread, logging, os, random, shutil, signal, subprocess, sys, tempfile
sys.modules.update(fcntl=None, resource=None)
for name in "O_DIRECTORY O_NONBLOCK fchmod fork geteuid killpg register_at_fork".split():
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, signal.pthread_sigmask
def lacking(*_, **__):
    raise NotImplementedError
asyncio.SelectorEventLoop.add_signal_handler = asyncio.SelectorEventLoop.connect_read_pipe = lacking
"""
COMMAND = "from reloader import cli; cli.main()"
ON_WINDOWS = sys.executable, "-c", AS_ON_WINDOWS + COMMAND


def with_aiohttp(release):
    pretend = f"from importlib import metadata; metadata.version = lambda _: {release!r}"
    return sys.executable, "-c", f"{pretend}; {COMMAND}"


@pytest.mark.slow
def test_on_windows_the_library_imports_and_serves_a_directory(reloader, tmp_path, ca):
    for name, content in (leaf := ca.issue()).files.items():
        (tmp_path / name).write_bytes(content)
    script = "import reloader.embedded; print(reloader.CertWatcher('.').start().current.serial)"

    python = reloader(program=(sys.executable, "-c", AS_ON_WINDOWS + script))

    assert python.exit_status() == 0, python.output()
    assert int(python.output()) == leaf.certificate.serial_number


@pytest.mark.parametrize("flag", ["--version", "--help"])
@pytest.mark.slow
def test_on_windows_the_command_describes_itself(reloader, flag):
    command = reloader(flag, program=ON_WINDOWS)

    assert command.exit_status() == 0, command.output()


@pytest.mark.parametrize("role", ["run", "demo", "sign", "enroll", "proxy", "audit --serve"])
@pytest.mark.slow
def test_on_windows_a_role_that_cannot_run_says_so(reloader, role):
    command = reloader(*role.split(), program=ON_WINDOWS)

    assert command.exit_status() == 2
    assert "does not run on Windows" in command.output()


def test_on_windows_the_laptops_commands_work_with_a_credential_plugin(reloader, namespace, stack, ca):
    version = "client.authentication.k8s.io/v1"
    credential = {
        "apiVersion": version,
        "kind": "ExecCredential",
        "status": {"token": namespace.cluster.token},
    }
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(credential)]}
    kubeconfig = namespace.kubeconfig(user={"exec": plugin | {"interactiveMode": "Never"}})
    (config := namespace.folder / "issuer.yaml").write_text("certificates: [{signer: {secret: ca}}]")
    ca.issue().write(namespace.folder / "certs")
    server = stack.enter_context(Webhook(namespace.folder / "certs"))
    reference = Registration(namespace, server.port, ca_bundle=ca.pem).reference

    def run(*arguments):
        command = reloader(*arguments, program=ON_WINDOWS, KUBECONFIG=kubeconfig)
        status = command.exit_status()
        assert "Traceback" not in command.output()
        return status, command.output()

    assert run("issue", "--once", f"--config={config}")[0] == 0
    assert run("rotate", "ca")[0] == 0
    assert [each["state"] for each in json.loads(run("audit", "--json", reference)[1])["webhooks"]] == ["ok"]
    assert namespace.name in run("adopt", reference)[1]


@pytest.mark.parametrize(
    ("installed", "is_known"),
    [("3.14.4", False), ("3.14.5", True), ("3.14.12.post1", True), ("3.15.0a1", False), ("4.0.0", False)],
)
def test_the_versions_of_aiohttp_that_a_feature_knows(monkeypatch, installed, is_known):
    monkeypatch.setattr("importlib.metadata.version", lambda _: installed)

    try:
        system.require_aiohttp("it", least="3.14.5", below="3.15")
    except ConfigError as error:
        assert not is_known and installed in error.cause
    else:
        assert is_known


def test_the_proxy_refuses_an_aiohttp_that_it_does_not_know(reloader):
    proxy = reloader("proxy", program=with_aiohttp("3.13.0"))

    assert proxy.exit_status() == 2
    assert "install 'aiohttp>=3.14.5,<3.15'" in proxy.output()


def test_an_unknown_aiohttp_stops_socks_and_nothing_else(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files)
    through_socks = namespace.kubeconfig(proxy_url=f"socks5://127.0.0.1:{free_port()}")

    refused = sidecar("--once", program=with_aiohttp("4.0.0"), KUBECONFIG=through_socks)
    direct = sidecar("--once", program=with_aiohttp("4.0.0"))

    assert (refused.exit_status(), direct.exit_status()) == (2, 0)
    direct.publishes(leaf)
    assert "install 'aiohttp>=3.11,<3.15'" in refused.output()

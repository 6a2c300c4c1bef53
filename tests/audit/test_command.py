"""The command on the shared API server, where each audit is limited to its own webhooks."""

import json
import os
import pty
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.audit.shell import paste
from tests.harness import certs
from tests.harness.cluster import rule
from tests.harness.command import clean_environment
from tests.harness.relay import answer

LIST = rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list")


def test_on_a_terminal_it_has_colour_and_shows_no_key(site, hook):
    site.trust(hook, certs.new_ca("other"))
    ours, its = pty.openpty()
    environment = {k: v for k, v in clean_environment().items() if "COLOR" not in k and "TTY_" not in k}
    environment |= {"KUBECONFIG": str(site.kubeconfig), "TERM": "xterm", "COLUMNS": "200"}
    arguments = [sys.executable, "-m", "reloader", "audit", "-n", site.namespace.name, "--log-level=debug"]

    with (
        subprocess.Popen(arguments, stdout=its, stderr=its, env=environment) as process,
        os.fdopen(ours, "rb", 0) as tty,
    ):
        os.close(its)
        output = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := tty.read(65536):
                output += chunk

    assert process.returncode == 1
    assert b"\x1b[1;31mBROKEN" in output
    assert f"copy `ca.crt` of Secret {site.namespace.name}/tls".encode() in output
    assert b"PRIVATE" not in output and certs.b64(b"-----BEGIN PRIV").encode() not in output


def test_with_fewer_rights_it_does_what_it_can_and_says_what_to_grant(site, hook, reloader):
    namespace = site.namespace
    account = namespace.account([], [LIST])
    kubeconfig = namespace.kubeconfig(user={"token": namespace.token(account)})
    short = hook.reference.replace("validatingwebhookconfiguration", "validating")

    blind = reloader("audit", "-n", namespace.name, KUBECONFIG=kubeconfig)
    assert blind.exit_status() == 3
    assert f"unknown  {short}  forbidden" in blind.output()
    assert f'"get" on "services" (API group "") with a Role in namespace {namespace.name}' in blind.output()
    assert '"list" on "apiservices"' in blind.output()

    namespace.grant(account, [rule("", "services", "get"), rule("", "pods", "list")], namespace.name)
    seeing = reloader("audit", "--json", short, KUBECONFIG=kubeconfig)
    assert seeing.exit_status() == 0, seeing.output()
    report = json.loads(seeing.output())
    assert report["ok"] and [each["state"] for each in report["webhooks"]] == ["ok"]
    assert [each["read"] for each in report["missed"]] == ["get /metrics", "get secrets"]
    table = reloader("audit", short, KUBECONFIG=kubeconfig)
    assert table.exit_status() == 0 and "tls ok" in table.output() and "grant: get /metrics" in table.output()


def test_it_only_reads_and_a_misspelt_name_is_not_ok(site, hook, relay, reloader):
    kubeconfig = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)
    arguments = "--json", "--warn-within=2d", hook.reference, f"{hook.reference}x"

    command = reloader("audit", *arguments, KUBECONFIG=kubeconfig)

    assert command.exit_status() == 3, command.output()
    missing, found = json.loads(command.output())["webhooks"]
    assert (missing["state"], missing["reason"]) == ("unknown", "not_found")
    assert (found["reason"], found["secret"]) == ("ending", f"{site.namespace.name}/tls")
    assert {each.method for each in relay.seen} == {"GET"} and not site.requests


def test_endpoints_that_hang_are_dialled_once_each_and_together(site, ca, stack, reloader):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    silent.settimeout(30)
    for name in ("a", "b", "c"):
        site.service(name)
        for suffix in ("one", "two"):
            site.webhook(f"{name}-{suffix}", site.calls(name, silent.getsockname()[1], ca.pem))

    command = reloader("audit", "--json", "-n", site.namespace.name, KUBECONFIG=site.kubeconfig)

    first, *_ = (stack.enter_context(silent.accept()[0]) for _ in range(3))
    first.recv(65536)
    with pytest.raises(BlockingIOError):  # It has not given up on the first.
        first.recv(1, socket.MSG_DONTWAIT)
    assert command.exit_status() == 3
    assert [each["reason"] for each in json.loads(command.output())["webhooks"]] == ["unreachable"] * 6
    silent.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent.accept()


def test_serve_follows_the_cluster_and_keeps_its_report_through_an_outage(site, hook, relay, reloader):
    kubeconfig = site.namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url)
    command = reloader(
        "audit", "--serve", hook.reference, sync_period="1s", KUBECONFIG=kubeconfig
    ).wait_ready()
    command.shows("reloader_audit_state", 1, object=hook.reference, state="ok")
    assert command.logged("the first audit is done")["message"].endswith(": 1 ok")
    expires = command.shows("reloader_audit_expiration_timestamp_seconds", bool, object=hook.reference)
    assert 0 < expires - time.time() <= 86400

    site.trust(hook, certs.new_ca("other"))
    assert command.logged("broken")["reason"] == "untrusted"
    command.shows("reloader_audit_state", None, state="ok")
    for failing in ("services", "validatingwebhookconfigurations"):
        relay.intercept = lambda seen, failing=failing: answer(500) if failing in seen.path else None
        command.until(
            lambda failing=failing: failing in command.logged("trying again")["message"], "it failed"
        )

    command.shows("reloader_audit_state", 1, state="broken", reason="untrusted", impact="blocks")
    command.shows("reloader_audit_webhooks", 1, state="broken")
    command.reports("webhooks", 0, state="broken")


@pytest.mark.parametrize("program", ["reloader", "kubectl reloader"])
def test_it_takes_kubectls_habits(site, hook, program):
    name, kubeconfig = hook.reference.partition("/")[2], f"--kubeconfig={site.kubeconfig}"

    def audited(arguments):
        output = paste([f"{program} {arguments}"], site.namespace.folder, RELOADER_NAMESPACE="default")
        return [each["object"] for each in json.loads(output)["webhooks"]]

    own = f"-n {site.namespace.name}"
    assert audited(f"--context test {kubeconfig} audit validating {name} -A -o json") == [hook.reference]
    assert audited(f"{own} audit validating,mutating -ojson {kubeconfig}") == [hook.reference]
    assert audited(f"audit {hook.reference} --output=json {kubeconfig}") == []


def test_a_namespace_that_does_not_exist_is_an_error(site, reloader):
    command = reloader("audit", "-n", "nowhere", KUBECONFIG=site.kubeconfig)

    assert command.exit_status() == 2 and "namespace nowhere does not exist" in command.output()


def test_it_reads_as_kubectl_does_without_verifying_or_as_another_user(site, hook, reloader):
    namespace, admin = site.namespace, {"token": site.cluster.token}
    insecure = namespace.kubeconfig(
        user=admin, certificate_authority_data=None, insecure_skip_tls_verify=True
    )
    nobody = namespace.kubeconfig(user=admin | {"as": "nobody"})
    grouped = {"as": "nobody", "as-groups": ["a", "system:masters"], "as-user-extra": {"a.io/b c": ["d"]}}
    master = namespace.kubeconfig(user=admin | grouped)

    for kubeconfig, state in ((insecure, "ok"), (nobody, "unknown"), (master, "ok")):
        may_read = site.cluster.kubectl("get", hook.reference, kubeconfig=kubeconfig, check=False)
        assert site.audit(hook.reference, kubeconfig=kubeconfig)[1][0]["state"] == state
        assert (may_read.returncode == 0) == (state == "ok")
    for kubeconfig in (insecure, master):
        assert reloader("adopt", hook.reference, KUBECONFIG=kubeconfig).exit_status() == 0
        assert reloader("rotate", "signer", KUBECONFIG=kubeconfig).exit_status() == 2


def test_what_is_excluded_is_shown_last_and_not_dialled(site, hook, ca, stack, reloader):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    for name in ("a", "b"):
        site.webhook(name, site.calls("web", silent.getsockname()[1], ca.pem))
    patterns = "--exclude=validating/*-a,none", f"--exclude={site.namespace.name}-b"

    status, found = site.audit("-n", site.namespace.name, *patterns)

    assert status == 0
    assert [(each["state"], each["reason"]) for each in found] == [
        ("ok", None),
        *[("skipped", "excluded")] * 2,
    ]
    silent.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent.accept()


@pytest.mark.slow
def test_only_the_table_loads_rich():
    modules = "reloader.cli.run, reloader.sidecar.main, reloader.audit.main"
    code = f"import sys, {modules}; print('rich' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

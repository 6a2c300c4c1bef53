"""What a start says, refuses and leaves alone, against the real API server."""

import asyncio
import json
import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from reloader import CertificateError
from reloader.embedded import ManagedCertificate, SecretWatcher
from reloader.embedded.kopf import ManagedWebhookServer
from tests.embedded.rig import LOCAL, documented_rbac, ours
from tests.harness.cluster import rule
from tests.harness.waiting import eventually, free_port, until
from tests.harness.webhook import Registration

READ = "get list watch"


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("make", "rules", "reason", "words"),
    [
        (lambda **wait: SecretWatcher("tls", **wait), None, "no_match", "check the labels, the name"),
        (lambda **wait: SecretWatcher("tls", **wait), [], "forbidden", r'"verbs": \["list", "watch"\]'),
        (lambda **_: SecretWatcher("tls", wait=0), [], "forbidden", 'grant the verb "list" on "secrets"'),
        (lambda **_: SecretWatcher(label_selector="a in"), None, "bad_config", "`label_selector` is not a"),
        (
            lambda **wait: ManagedCertificate("tls", **LOCAL, **wait),
            [rule("", "secrets", READ)],
            "forbidden",
            'grant the verb "create" on "secrets".* for all that is needed',
        ),
        (
            lambda **wait: ManagedCertificate("tls", **LOCAL, inject="crd/a.example.com", **wait),
            [rule("", "secrets", f"{READ} create update")],
            "forbidden",
            'grant the verb "list" on "customresourcedefinitions".*"patch"',
        ),
    ],
    ids=["no Secret", "no list", "no wait", "bad selector", "no create", "no ClusterRole"],
)
def test_a_start_without_a_pair_names_the_cause(namespace, use, make, rules, reason, words):
    use(namespace.kubeconfig(rules))

    with pytest.raises(CertificateError, match=words) as raised:
        make(wait=3).start()

    assert (raised.value.reason, ours()) == (reason, [])


def test_with_no_rights_one_line_gives_the_rules_and_they_are_enough(namespace, use, caplog):
    account, registration = namespace.account([]), Registration(namespace, free_port())
    use(namespace.kubeconfig(user={"token": namespace.token(account)}))
    certificate = ManagedCertificate("policy-tls", **LOCAL, inject=registration.reference)

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(certificate.start)
        (said,) = until(lambda: warnings(caplog))
        role, cluster_role = map(json.loads, re.findall(r"with rules: (\[.*?\}\])", said))
        unnamed = [each for each in cluster_role if "resourceNames" not in each]
        assert [each["verbs"] for each in unnamed] == [["list", "watch"]] * 4  # To find other callers.
        namespace.grant(account, cluster_role)
        namespace.grant(account, role, namespace.name)

        with starting.result():
            assert (certificate.ready, warnings(caplog)) == (True, [said])


def test_a_correct_first_start_is_ready_at_once_and_warns_of_nothing(kubeconfig, namespace, caplog):
    registration = Registration(namespace, free_port())

    with ManagedCertificate("policy-tls", **LOCAL, inject=registration.reference) as certificate:
        assert certificate.ready

    assert warnings(caplog) == []


async def test_nor_does_kopfs_which_comes_before_its_configurations(namespace, use, caplog):
    use(namespace.kubeconfig(*documented_rbac("kopf_rbac.yaml", "absent.example.com")))
    options = {"configuration": "absent.example.com", "addr": "127.0.0.1", "port": free_port()}

    async with ManagedWebhookServer("policy-tls", **LOCAL, **options) as server:
        assert server.certificate.ready

    assert warnings(caplog) == []


def test_messages_name_keywords_and_no_variable(namespace, use, ca, caplog):
    use(namespace.kubeconfig(user={"token": namespace.cluster.token}))
    namespace.put_secret("tls", {"cert": b"", "key": b""})
    Registration(namespace, free_port(), ca_bundle=ca.pem)
    trust = [f"validating/{namespace.name}", f"mutating/{namespace.name}"]

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(SecretWatcher("tls", trust=trust).start)
        until(lambda: "the right keys in `cert_name` and `key_name`" in caplog.text)
        namespace.put_secret("tls", ca.issue("other.example.com").files)
        with starting.result():
            for remedy in ("create it", "with its host", "with that name"):
                until(lambda remedy=remedy: f"{remedy}, or correct `trust`" in caplog.text, remedy)

    assert "RELOADER_" not in caplog.text


@pytest.mark.parametrize(
    "make", [SecretWatcher, lambda *name, **more: ManagedCertificate(*name, **LOCAL, **more)]
)
def test_the_keywords_choose_the_cluster_whatever_the_variable_says(namespace, use, ca, tmp_path, make):
    use(tmp_path / "absent")
    namespace.put_secret("tls", ca.issue().files)
    path = namespace.kubeconfig(user={"token": namespace.cluster.token})
    config = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(config | {"current-context": "production"}))

    with make("tls", kubeconfig=path, kube_context=config["current-context"]) as watcher:
        until(lambda: watcher.ready)
    with pytest.raises(CertificateError, match=r"^kubeconfig: .* no context named 'production'"):
        make("tls", kubeconfig=path).start()


def test_a_start_without_credentials_fails_at_once(use, tmp_path):
    use(tmp_path / "absent")

    with pytest.raises(CertificateError, match=r"KUBECONFIG: cannot read .*absent"):
        SecretWatcher("tls", wait=float("inf")).start()


def test_the_hosts_own_mistake_in_configure_is_raised_by_the_start(reader, namespace, ca):
    namespace.put_secret("tls", ca.issue().files)

    with pytest.raises(ZeroDivisionError):
        SecretWatcher("tls", configure=lambda _: 1 / 0).start()


async def test_a_start_does_not_block_the_loop_and_can_be_cancelled(reader):
    starting = asyncio.create_task(SecretWatcher("tls").__aenter__())
    await eventually(ours)

    starting.cancel()

    with pytest.raises(asyncio.CancelledError):
        await starting
    assert ours() == []


def test_close_ends_a_start_on_another_thread(reader):
    watcher = SecretWatcher("tls", wait=float("inf"))
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(watcher.start)
        until(ours)

        watcher.close()

        assert "was closed before it had a pair" in str(starting.exception())


def test_close_is_not_lost_when_it_comes_as_the_thread_starts(reader, monkeypatch):
    watcher, start = SecretWatcher("tls", wait=5), threading.Thread.start

    def start_and_close(thread):
        monkeypatch.setattr(threading.Thread, "start", start)
        start(thread)
        watcher.close()

    monkeypatch.setattr(threading.Thread, "start", start_and_close)

    with pytest.raises(CertificateError, match="was closed before it had a pair"):
        watcher.start()
    assert ours() == []

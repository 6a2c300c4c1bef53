"""The main job, end to end: Secret, sidecar, directory, server, and the API server as its client."""

import pytest

from tests.harness.certs import served, trusting
from tests.harness.controlplane import ApiServer
from tests.harness.webhook import Load, Registration, Webhook


@pytest.mark.parametrize(
    ("replicas", "settings"),
    [(1, {}), (1, {"watch": "false", "sync_period": "100ms"}), (3, {})],
    ids=["watching", "listing alone", "three replicas"],
)
def test_no_admission_fails_over_20_rotations(namespace, sidecar, ca, stack, replicas, settings):
    previous = namespace.rotate(ca.issue().files)
    sidecars = [sidecar(**settings) for _ in range(replicas)]
    servers = [stack.enter_context(Webhook(each.directory)) for each in sidecars]
    registration = Registration(namespace, *(server.port for server in servers), ca_bundle=ca.pem)

    with Load(registration.wait_in_force().admit) as admissions:
        for turn in range(20):
            leaf = ca.issue(key=("rsa-3072", "ec")[turn % 2])
            newest = namespace.rotate(leaf.files)
            for each, server in zip(sidecars, servers, strict=True):
                each.publishes(leaf)
                assert served(server.port, trusting(ca)) == leaf.der
            namespace.delete_secret(previous)
            previous = newest
            admissions.more()

    assert admissions.failures == []
    for each in sidecars:
        each.shows("reloader_publishes_total", 21, name="webhook")


def test_the_admissions_would_notice_a_bad_certificate(namespace, sidecar, ca, stack):
    namespace.rotate(ca.issue().files)
    running = sidecar()
    server = stack.enter_context(Webhook(running.directory))
    registration = Registration(namespace, server.port, ca_bundle=ca.pem).wait_in_force()

    namespace.rotate((stranger := ca.issue("elsewhere.example.com")).files)
    running.publishes(stranger)

    assert "failed calling webhook" in registration.admit()


def test_a_go_server_follows_the_directory(cluster, namespace, sidecar, stack):
    namespace.rotate(cluster.ca.issue().files)
    running = sidecar().wait_ready()
    flags = (
        f"--tls-cert-file={running.directory}/tls.crt",
        f"--tls-private-key-file={running.directory}/tls.key",
    )
    server = stack.enter_context(ApiServer(cluster.folder, *flags))
    port = server.wait_ready().port

    for kind in ("rsa", "ec", "ed25519"):
        namespace.rotate((leaf := cluster.ca.issue(key=kind)).files)
        # It also polls once a minute, which is longer than this waits: only inotify can pass.
        server.until(
            lambda leaf=leaf: served(port, trusting(cluster.ca)) == leaf.der, "it served the new leaf"
        )

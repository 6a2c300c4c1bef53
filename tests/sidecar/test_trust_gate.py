"""The trust gate in a healthy cluster, with the real API server as the judge."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.callers import caller
from tests.harness.certs import new_ca
from tests.harness.gated import holds, may_read
from tests.harness.waiting import containing, free_port, until
from tests.harness.webhook import Load, Registration, Webhook

GARDENER = {"checksum-of-config": "12345"}


@pytest.mark.parametrize("gate", [True, False], ids=["gate on", "gate off"])
def test_gardeners_order_over_10_ca_changes(namespace, sidecar, stack, gate):
    old_ca, port = new_ca(), free_port()
    old_secret = namespace.rotate(old_ca.issue().files, **GARDENER)
    registration = Registration(namespace, port, ca_bundle=old_ca.pem)
    trust = registration.reference if gate else "none"
    running = sidecar(trust=trust, settle="500ms", KUBECONFIG=may_read(namespace, registration.path))
    stack.enter_context(Webhook(running.directory, port))

    with Load(registration.wait_in_force().admit) as admissions:
        for _ in range(10):
            ca = new_ca()
            secret = namespace.rotate((leaf := ca.issue()).files, **GARDENER)
            running.reports("names", "webhook", message=containing(secret))
            admissions.more()
            registration.trust(ca, old_ca)
            namespace.delete_secret(old_secret)
            running.publishes(leaf)
            admissions.more()
            old_ca, old_secret = ca, secret

    if gate:
        assert admissions.failures == []
    else:
        assert len(admissions.failures) >= 10
        assert "unknown authority" in admissions.failures[0]


@pytest.mark.parametrize(
    ("spelling", "kind"),
    [
        ("ValidatingWebhookConfiguration", "validating"),
        ("mutatingwebhookconfigurations.admissionregistration.k8s.io", "mutating"),
        ("crd", "crd"),
        ("apiservice", "apiservice"),
    ],
)
def test_each_kind_of_object_holds_and_releases(namespace, sidecar, ca, spelling, kind):
    host, next_ca, listed = f"webhook.{namespace.name}.svc", new_ca(), caller(namespace, kind, ca)
    namespace.rotate((first := ca.issue(host)).files)
    trust = f"{spelling}/{listed.path.split('/')[-1]}"
    running = sidecar(trust=trust, settle=0, KUBECONFIG=may_read(namespace, listed.path))
    running.publishes(first)

    namespace.rotate(ca.issue("other.example.com").files)
    holds(running, "wrong_names")
    secret = namespace.rotate((second := next_ca.issue(host)).files)
    holds(running, "untrusted")
    running.publishes(first).shows("reloader_publishes_total", 1)
    assert running.logged(f"holding Secret {namespace.name}/{secret}")["reason"] == "untrusted"

    listed.trust(ca, next_ca)

    running.publishes(second)
    running.shows("reloader_held", 0, name="webhook")


def test_a_ca_counts_at_once_if_its_object_has_long_been_unchanged(namespace, cluster, sidecar, ca):
    registration = Registration(namespace, 1, ca_bundle=ca.pem)
    registration.trust(ca, (early := new_ca()))
    unchanged = datetime.now(UTC)
    namespace.rotate(ca.issue().files)
    namespace.rotate((second := early.issue()).files)
    until(lambda: datetime.now(UTC) - unchanged > timedelta(seconds=5))

    running = sidecar(
        trust=registration.reference, settle="3s", KUBECONFIG=may_read(namespace, registration.path)
    )

    running.wait_ready().publishes(second).shows("reloader_publishes_total", 1)


def test_a_new_ca_must_settle_unless_the_old_one_is_dropped(namespace, sidecar, ca):
    later, registration = new_ca(), Registration(namespace, 1, ca_bundle=ca.pem)
    namespace.rotate(ca.issue().files)
    running = sidecar(
        trust=registration.reference, settle="1h", KUBECONFIG=may_read(namespace, registration.path)
    )
    running.wait_ready()
    namespace.rotate((renewed := ca.issue()).files)
    running.publishes(renewed)

    registration.trust(ca, later)
    namespace.rotate((third := later.issue()).files)
    holds(running, "settling")

    registration.trust(later)
    running.publishes(third)


def test_a_new_pod_starts_with_the_older_leaf_while_only_that_is_trusted(namespace, sidecar, ca):
    registration = Registration(namespace, 1, ca_bundle=ca.pem)
    namespace.rotate((trusted := ca.issue()).files)
    namespace.rotate(new_ca().issue().files)

    running = sidecar(
        trust=registration.reference, KUBECONFIG=may_read(namespace, registration.path)
    ).wait_ready()

    running.publishes(trusted).shows("reloader_publishes_total", 1)

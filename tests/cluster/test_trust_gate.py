"""The trust gate, with the real API server as the judge."""

from datetime import UTC, datetime

import pytest
from cryptography import x509

from reloader.pki.pair import read_pair
from reloader.pki.pem import read_ca_bundle
from reloader.sidecar.trust import LONG_AGO, Bundle, Trust
from reloader.tls.swapping import SwappingContext
from tests.harness.certs import CLIENT, HOUR, b64, make, new_ca
from tests.harness.cluster import API_SERVICES, CRDS, MUTATING, VALIDATING, rule
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load, Registration, TlsServer, Webhook

GARDENER = {"checksum-of-config": "12345"}


def may_read(namespace, path):
    """The documented rule: list and watch that one object."""
    _, _, group, _, resource, name = path.split("/")
    return namespace.kubeconfig(cluster_rules=[rule(group, resource, "list watch", names=name)])


def state(running):
    return running.status()["names"]["webhook"]


def holds(running, reason):
    running.until(
        lambda: (state(running)["held"], state(running)["reason"]) == (True, reason), f"it held: {reason}"
    )
    assert running.metric("reloader_held", name="webhook") == 1


@pytest.mark.parametrize("gate", [True, False], ids=["gate on", "gate off"])
def test_gardeners_order_over_10_ca_changes(namespace, sidecar, stack, gate):
    old_ca, port = new_ca(), free_port()
    old_secret = namespace.rotate(old_ca.issue().files, **GARDENER)
    registration = Registration(namespace, port, ca_bundle=old_ca.pem)
    trust = registration.reference if gate else None
    running = sidecar(trust=trust, settle="500ms", KUBECONFIG=may_read(namespace, registration.path))
    stack.enter_context(Webhook(running.directory, port))

    with Load(registration.wait_in_force().admit) as admissions:
        for _ in range(10):
            ca = new_ca()
            secret = namespace.rotate((leaf := ca.issue()).files, **GARDENER)
            until(lambda secret=secret: secret in state(running)["message"])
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
    assert running.output().count("Gardener writes a new leaf") == (0 if gate else 1)


def webhook_configuration(collection):
    def create(namespace, config):
        webhook = {"name": "a.example.com", "clientConfig": config, "sideEffects": "None"}
        item = {
            "metadata": {"name": namespace.name},
            "webhooks": [webhook | {"admissionReviewVersions": ["v1"]}],
        }
        return namespace.own(collection, item), "/webhooks/0/clientConfig/caBundle"

    return create


def crd(namespace, config):
    group, schema = f"{namespace.name}.example.com", {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "things", "kind": "Thing"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        "conversion": {
            "strategy": "Webhook",
            "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]},
        },
    }
    path = namespace.own(CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})
    return path, "/spec/conversion/webhook/clientConfig/caBundle"


def api_service(namespace, config):
    group = f"{namespace.name}.example.com"
    spec = config | {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    return namespace.own(API_SERVICES, {"metadata": {"name": f"v1.{group}"}, "spec": spec}), "/spec/caBundle"


@pytest.mark.parametrize(
    ("kind", "create"),
    [
        ("ValidatingWebhookConfiguration", webhook_configuration(VALIDATING)),
        ("mutatingwebhookconfigurations.admissionregistration.k8s.io", webhook_configuration(MUTATING)),
        ("crd", crd),
        ("apiservice", api_service),
    ],
)
def test_each_kind_of_object_holds_and_releases(namespace, cluster, sidecar, ca, kind, create):
    host, next_ca = f"webhook.{namespace.name}.svc", new_ca()
    service = {"name": "webhook", "namespace": namespace.name}
    path, pointer = create(namespace, {"service": service, "caBundle": b64(ca.pem)})
    namespace.rotate((first := ca.issue(host)).files)
    running = sidecar(trust=f"{kind}/{path.split('/')[-1]}", settle=0, KUBECONFIG=may_read(namespace, path))
    running.publishes(first)

    namespace.rotate(ca.issue("other.example.com").files)
    holds(running, "wrong_names")
    secret = namespace.rotate((second := next_ca.issue(host)).files)
    holds(running, "untrusted")
    assert running.has(first)
    assert running.logged(f"holding Secret {namespace.name}/{secret}")["reason"] == "untrusted"

    cluster.patch(path, [{"op": "replace", "path": pointer, "value": b64(ca.pem + next_ca.pem)}])

    running.publishes(second)
    until(lambda: running.metric("reloader_held", name="webhook") == 0)


def test_a_ca_that_was_there_at_the_start_counts_at_once_and_a_new_one_must_settle(namespace, sidecar, ca):
    later, registration = new_ca(), Registration(namespace, 1, ca_bundle=ca.pem + (early := new_ca()).pem)
    namespace.rotate(ca.issue().files)
    running = sidecar(
        trust=registration.reference, settle="1h", KUBECONFIG=may_read(namespace, registration.path)
    )
    running.wait_ready()
    namespace.rotate((second := early.issue()).files)
    running.publishes(second)

    registration.trust(early, later)
    namespace.rotate((third := later.issue()).files)
    holds(running, "settling")

    registration.trust(later)  # The current leaf is now untrusted, so there is nothing left to protect.
    running.publishes(third)


def test_a_new_pod_starts_with_the_older_leaf_while_only_that_is_trusted(namespace, sidecar, ca):
    registration = Registration(namespace, 1, ca_bundle=ca.pem)
    namespace.rotate((trusted := ca.issue()).files)
    namespace.rotate(new_ca().issue().files)

    running = sidecar(
        trust=registration.reference, KUBECONFIG=may_read(namespace, registration.path)
    ).wait_ready()

    assert running.has(trusted)
    assert running.metric("reloader_publishes_total") == 1


def test_an_unreadable_object_holds_and_says_so_and_an_absent_one_does_not(namespace, sidecar, ca):
    account = namespace.account()
    kubeconfig = namespace.kubeconfig(user={"token": namespace.token(account)})
    namespace.rotate((first := ca.issue()).files)
    running = sidecar(
        trust="validatingwebhookconfiguration/absent", sync_period="500ms", KUBECONFIG=kubeconfig
    )
    running.publishes(first)

    namespace.rotate((second := ca.issue()).files)
    holds(running, "bundle_unreadable")
    assert "10 minutes at most" in running.logged("holding Secret")["message"]

    namespace.grant(
        account, [rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list watch")]
    )
    running.publishes(second)


def chains():
    """Name: the chain that is served, and the caBundle."""
    root, past = new_ca("root"), datetime.now(UTC) - HOUR
    middle = new_ca("middle", issuer=root)
    unknown = (x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\x05\x00"), True)
    only_signs = (x509.KeyUsage(True, *[False] * 8), True)

    def under(ca, **options):
        return [ca.issue(**options)], ca.pem

    def constrained(domain):
        ca = new_ca(extensions=[(x509.NameConstraints([x509.DNSName(domain)], None), True)])
        return [ca.issue("127.0.0.1", "webhook.example.com")], ca.pem

    def through(ca):
        return [(between := new_ca("between", issuer=ca)).issue(), between], ca.pem

    return {
        "no key identifiers": under(root),
        "Ed25519": under(new_ca(key="ed25519"), key="ed25519"),
        "RSA-1024 root": under(new_ca(key="rsa-1024")),
        "no extended key usage": under(root, usages=()),
        "an intermediate": through(root),
        "the intermediate as the anchor": under(middle),
        "the leaf as its own anchor": ([pinned := root.issue()], pinned.pem),
        "text around the bundle": ([root.issue()], b"subject=root\n" + root.pem + b"trailer"),
        "within name constraints": constrained("example.com"),
        "outside name constraints": constrained("example.org"),
        "the intermediate left out": ([middle.issue()], root.pem),
        "another CA of the same name": ([root.issue()], new_ca("root").pem),
        "an expired root": under(new_ca(end=past)),
        "a root that is no CA": under(make("plain")),
        "a root that may not sign certificates": under(new_ca(extensions=[only_signs])),
        "a root for clients only": under(new_ca(extensions=[(x509.ExtendedKeyUsage([CLIENT]), False)])),
        "a path that is too long": through(new_ca(path_length=0)),
        "an unknown critical extension": under(root, extensions=[unknown]),
        "another host": ([root.issue("localhost")], root.pem),
        "an indented bundle": ([root.issue()], b"  " + root.pem.replace(b"\n", b"\n  ")),
    }


def test_our_verdict_is_the_api_servers(namespace, cluster, stack):
    context = SwappingContext()
    server = stack.enter_context(TlsServer(context))
    registration = Registration(namespace, server.port)
    ours, theirs = {}, {}
    for index, (name, (chain, bundle)) in enumerate(chains().items()):
        pair = read_pair({"tls.crt": b"".join(each.pem for each in chain), "tls.key": chain[0].key_pem})
        context.swap(pair)
        # Either outcome quotes the webhook's name, which shows that the change is in force.
        hook = f"case-{index}.example.com"
        changes = {"name": hook, "clientConfig/caBundle": b64(bundle)}
        cluster.patch(
            registration.path,
            [{"op": "add", "path": f"/webhooks/0/{k}", "value": v} for k, v in changes.items()],
        )
        outcome = until(lambda hook=hook: hook in (said := registration.admit("denied") or "") and said)

        theirs[name] = "denied the request" in outcome
        trust = Trust([Bundle("test", "127.0.0.1", dict.fromkeys(read_ca_bundle(bundle), LONG_AGO))])
        ours[name] = trust.doubt(pair, datetime.now(UTC)) is None

    assert ours == theirs
    assert list(theirs.values()) == [True] * 9 + [False] * 11

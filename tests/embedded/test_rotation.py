"""Changes of CA under the real API server's admissions, with only the documented RBAC."""

import random
import signal

import yaml

from reloader.embedded import ManagedCertificate, SecretWatcher
from tests.embedded.rig import (
    EXAMPLES,
    KOPF_LOGIN,
    ca_bundle,
    documented_rbac,
    none_failed,
    python,
    serves,
    write_example,
)
from tests.harness.cluster import MUTATING, VALIDATING, Refused
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Load, TlsServer
from tests.issuer.site import all_are, certificates, is_signed

CHANGES = 10


def change_cas(secrets, service, replicas, admissions, stops):
    """`stops` has the signal that ends a replica, by the number of the change during which it comes."""
    chance, current = random.Random(17), secrets.issued()
    seen = [current]
    for change in range(CHANGES):
        secrets.request_rotation()
        if change in stops:
            admissions.more(chance.randrange(1, 8))
            port, victim = chance.choice(list(replicas.items()))
            service.remove(port)
            victim.process.send_signal(stops[change])
            victim.process.wait(30)
            victim.start()
            join(service, port, victim)
        seen.append(current := secrets.issued(after=current))
        for port, replica in replicas.items():
            replica.until(
                lambda port=port, ca=current: is_signed(serves(port), [ca]), "it served the new leaf"
            )
        admissions.more(len(replicas))
    none_failed(admissions)
    assert len(set(seen)) == 1 + CHANGES
    return set(seen)


def join(service, port, replica):
    replica.until(lambda: serves(port), "it listened", timeout=90)
    service.add(port)


def admit(namespace, **labels):
    """None if the examples' policy lets a ConfigMap with these labels in."""
    metadata = {"name": "trial", "labels": {namespace.name: "true"} | labels}
    try:
        namespace.cluster.post(f"{namespace.path}/configmaps?dryRun=All", {"metadata": metadata})
    except Refused as error:
        return str(error)
    return None


def wait_in_force(namespace):
    until(lambda: "add an owner label" in (admit(namespace) or ""), lambda: f"a denial: {admit(namespace)}")


def test_three_replicas_go_from_nothing_through_10_ca_changes_with_kills(
    cluster, kubeconfig, secrets, service, stack, tmp_path
):
    program, registration = ("-m", "tests.embedded.replica"), service.registration
    replicas = {
        port: stack.enter_context(
            python(tmp_path, *program, port, registration.reference, KUBECONFIG=kubeconfig)
        )
        for port in (free_port(), free_port(), free_port())
    }
    for port, replica in replicas.items():
        join(service, port, replica)
    registration.wait_in_force()

    with Load(service.admit_afresh, pause=0.03) as admissions:
        cas = change_cas(secrets, service, replicas, admissions, dict.fromkeys((1, 4, 7), signal.SIGKILL))

    assert set(ca_bundle(cluster, registration.path)) == cas
    assert not any(
        "Traceback" in each.output() or "answered 403" in each.output() for each in replicas.values()
    )


def test_two_kopf_replicas_in_managed_mode_do_the_same(cluster, namespace, secrets, service, stack, tmp_path):
    name = f"{namespace.name}.example.com"
    for collection in (VALIDATING, MUTATING):
        stack.callback(lambda path=f"{collection}/{name}": cluster.get(path) and cluster.delete(path))
    options = f'addr="127.0.0.1", port=int(os.environ["PORT"]), service_port={service.server_address[1]}'
    changes = {
        "import kopf": "import kopf, os",
        "policy.example.com": name,
        "webhook-cert-reloader/example": namespace.name,
        'service="policy"': f'service="webhook", settle=0.3, {options}',
    }
    write_example(tmp_path, "kopf_operator.py", changes | KOPF_LOGIN)
    kubeconfig = namespace.kubeconfig(*documented_rbac("kopf_rbac.yaml", name))
    program = "-m", "kopf", "run", "--standalone", f"--namespace={namespace.name}", "kopf_operator.py"
    replicas = {
        port: stack.enter_context(python(tmp_path, *program, PORT=port, KUBECONFIG=kubeconfig))
        for port in (free_port(), free_port())
    }
    for port, replica in replicas.items():
        join(service, port, replica)
    wait_in_force(namespace)

    # On SIGTERM kopf writes its configurations once more, from its own copy of the bundle.
    with Load(lambda: service.afresh(lambda: admit(namespace, owner="test")), pause=0.03) as admissions:
        cas = change_cas(secrets, service, replicas, admissions, {2: signal.SIGKILL, 7: signal.SIGTERM})

    assert set(ca_bundle(cluster, f"{VALIDATING}/{name}")) == cas

    def reconfigurations(replica):
        since_its_start = replica.output().rpartition("Initial authentication has finished")[2]
        return since_its_start.count("Reconfiguring the validating webhook")

    # The issuer mends a stale bundle within moments, so load alone would seldom show that kopf wrote one.
    for replica in replicas.values():
        replica.until(lambda replica=replica: reconfigurations(replica) >= 3, "it reconfigured three times")
    assert not any("answered 403" in each.output() for each in replicas.values())


def test_reloader_issue_takes_over_and_hands_back(kubeconfig, namespace, reloader, secrets, service, stack):
    reference = service.registration.reference
    target = {"secret": "policy-tls", "service": "webhook"}
    definition = {"signer": {"secret": "policy-tls-ca"}, "inject": [reference], "targets": [target]}
    (config := namespace.folder / "issuer.yaml").write_text(yaml.safe_dump({"certificates": [definition]}))
    admin = namespace.cluster.write_kubeconfig(namespace.folder / "admin", namespace=namespace.name)

    def roll(watcher, old=None):
        server = stack.enter_context(TlsServer(stack.enter_context(watcher).context))
        service.add(server.port)
        if old:
            service.remove(old[1].port)
            old[0].close()
        return watcher, server

    def change_ca(replica, request):
        before = secrets.issued()
        request()
        after = secrets.issued(after=before)
        until(lambda: is_signed(serves(replica[1].port), [after]), "the new leaf")
        admissions.more()

    def managed():
        return ManagedCertificate("policy-tls", service="webhook", inject=[reference], settle=0.3)

    replica = roll(managed())
    service.registration.wait_in_force()
    with Load(service.admit_afresh, pause=0.03) as admissions:
        first = secrets.leaf()
        issuer = reloader("issue", config=config, settle="300ms", KUBECONFIG=kubeconfig).wait_ready()
        replica = roll(SecretWatcher("policy-tls", trust=[reference], settle=0.3), replica)
        issuer.reports("certificates", f"{namespace.name}/policy-tls-ca", objects=all_are("up_to_date"))
        assert secrets.leaf() == first
        change_ca(replica, secrets.request_rotation)

        second = secrets.leaf()
        replica = roll(managed(), replica)
        issuer.kill()
        assert replica[0].current == secrets.leaf() == second
        change_ca(replica, lambda: reloader("rotate", "policy-tls-ca", KUBECONFIG=admin).exit_status())

    none_failed(admissions)
    until(
        lambda: certificates(replica[0].ca_bundle) == ca_bundle(namespace.cluster, service.registration.path),
        "the watcher's bundle to be the caBundle",
    )


def test_the_laptop_example_answers_a_development_cluster(cluster, namespace, stack, tmp_path):
    port, text = free_port(), (EXAMPLES / "laptop.yaml").read_text()
    text = text.replace("9443", str(port)).replace("webhook-cert-reloader/example", namespace.name)
    namespace.own(VALIDATING, yaml.safe_load(text))
    kubeconfig = cluster.write_kubeconfig(tmp_path / "admin", namespace=namespace.name)

    server = stack.enter_context(python(tmp_path, "-m", "laptop", "127.0.0.1", port, KUBECONFIG=kubeconfig))

    server.until(lambda: serves(port), "it listened")
    wait_in_force(namespace)
    assert admit(namespace, owner="me") is None


def test_the_example_leaves_a_kept_connection_before_it_stops(
    namespace, service, kubeconfig, stack, tmp_path
):
    certificate = (
        f"ManagedCertificate('policy-tls', service='webhook', inject={service.registration.reference!r})"
    )

    def start():
        program = f"from webhook import *; serve({certificate}, '127.0.0.1', {(port := free_port())})"
        join(
            service,
            port,
            server := stack.enter_context(python(tmp_path, "-c", program, KUBECONFIG=kubeconfig)),
        )
        return server

    def unanswered():
        return None if "add an owner label" in (words := service.admit() or "admitted") else words

    old = start()
    until(lambda: not unanswered(), unanswered)
    with Load(unanswered) as admissions:
        start()
        opened = service.opened
        old.process.terminate()
        until(lambda: service.opened > opened, "a connection to the new replica")
        assert "Shutting down" not in old.output()
        old.process.wait(30)
        admissions.more()
    none_failed(admissions)

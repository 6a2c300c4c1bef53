"""`reloader doctor` names the link that a test breaks."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from reloader.certdir import CertDir
from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.certs import HOUR, b64, new_ca
from tests.harness.cluster import documented_rules, rule, unique
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration, TlsServer, Webhook

READ_BUNDLES = [rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list watch")]


class Patient:
    """A healthy system, from Secret to caBundle."""

    def __init__(self, namespace, ca, stack, reloader):
        self.namespace, self.ca, self.stack, self._reloader = namespace, ca, stack, reloader
        self.leaf, self.directory = ca.issue(), CertDir(namespace.folder / "certs")
        namespace.rotate(self.leaf.files)
        self.directory.publish(read_pair(self.leaf.files))
        port = stack.enter_context(Webhook(self.directory.path)).port
        self.registration = Registration(namespace, port, ca_bundle=ca.pem)
        self.settings = {
            "server_secret_name": "webhook",
            "identity": "test",
            "cert_dir": self.directory.path,
            "probe_address": f"127.0.0.1:{port}",
            "trust": self.registration.reference,
            "KUBECONFIG": namespace.kubeconfig(cluster_rules=READ_BUNDLES),
        }

    def doctor(self, *arguments, **changes):
        running = self._reloader("doctor", *arguments, **self.settings | changes)
        return running.exit_status(), running.output()


@pytest.fixture
def patient(namespace, ca, stack, reloader):
    return Patient(namespace, ca, stack, reloader)


def states(output):
    return [" ".join(line.split()[:2]) for line in output.splitlines()]


def test_a_healthy_system_has_a_line_per_link_and_nothing_is_written(patient, relay):
    kubeconfig = patient.namespace.kubeconfig(cluster_rules=READ_BUNDLES, server=relay.url)
    before = {path: path.lstat().st_ctime_ns for path in patient.directory.path.rglob("*")}

    status, output = patient.doctor(KUBECONFIG=kubeconfig)

    assert (status, states(output)) == (0, ["ok rbac", "ok secret", "ok files", "ok served", "ok cabundle"])
    assert {seen.method for seen in relay.seen} == {"GET"}
    assert {path: path.lstat().st_ctime_ns for path in patient.directory.path.rglob("*")} == before


def test_from_a_laptop_it_skips_what_it_cannot_see(patient, tmp_path):
    status, output = patient.doctor(cert_dir=tmp_path / "elsewhere", probe_address=f"127.0.0.1:{free_port()}")

    assert (status, states(output)) == (
        0,
        ["ok rbac", "ok secret", "skipped files", "skipped served", "ok cabundle"],
    )
    assert not (tmp_path / "elsewhere").exists()


def on_auto(patient, cluster_rules=None):
    rules = documented_rules("ClusterRole") if cluster_rules is None else cluster_rules
    return {"trust": None, "KUBECONFIG": patient.namespace.kubeconfig(cluster_rules=rules)}


def test_it_finds_the_callers_and_leaves_out_other_servers(patient):
    Registration(patient.namespace, 1, ca_bundle=new_ca().pem, name=unique("another"))

    status, output = patient.doctor(**on_auto(patient))
    assert (status, states(output)[-1]) == (0, "ok cabundle")
    assert f"cabundle  {patient.registration.reference} trusts" in output

    patient.namespace.rotate(new_ca().issue().files)
    status, output = patient.doctor(**on_auto(patient))
    assert (status, states(output)[-1]) == (1, "BROKEN cabundle")


def test_it_warns_of_a_blind_gate(patient):
    status, output = patient.doctor(**on_auto(patient, []))

    assert (status, states(output)[-1]) == (0, "warning cabundle")
    assert "Fix: grant {apiGroups: " in output


@pytest.mark.parametrize("is_listed", [False, True], ids=["auto", "a list"])
def test_a_secret_that_nothing_calls_is_no_fault_beside_one_that_is_called(patient, tmp_path, is_listed):
    patient.namespace.rotate(new_ca().issue("metrics.example.com").files, name="metrics")
    settings = {"server_secret_name": "webhook,metrics", "cert_dir": tmp_path / "elsewhere"}

    status, output = patient.doctor(**settings | ({} if is_listed else on_auto(patient)))

    assert (status, states(output)[-2:]) == (0, ["skipped cabundle", "ok cabundle"])
    assert "no webhook calls a host of metrics" in output


def no_watch_verb(patient):
    return {"KUBECONFIG": patient.namespace.kubeconfig([rule("", "secrets", "list")], READ_BUNDLES)}


def mistyped_label(patient):
    patient.namespace.put_secret("unrelated", {}, app="database")
    return {"identity": "tset"}


def mismatched_secret(patient):
    patient.namespace.rotate({"tls.crt": patient.leaf.pem, "tls.key": patient.ca.key_pem})
    patient.namespace.delete_secret("webhook-00001")


def damaged_files(patient):
    (patient.directory.path / "tls.key").write_bytes(b"")


def stopped_sidecar(patient):
    patient.namespace.rotate(patient.ca.issue().files)


def stuck_server(patient):
    server = patient.stack.enter_context(TlsServer(server_context(read_pair(patient.ca.issue().files))))
    return {"probe_address": f"127.0.0.1:{server.port}"}


def foreign_ca_bundle(patient):
    patient.registration.trust(new_ca())


def mistyped_reference(patient):
    return {"trust": "validatingwebhookconfiguration/absent"}


@pytest.mark.parametrize(
    ("breakage", "link", "reason", "words"),
    [
        (no_watch_verb, "rbac", "forbidden", 'grant the verb "watch" on "secrets"'),
        (mistyped_label, "secret", "no_match", "nearly match: webhook-00001 (manager-identity=test); "),
        (mismatched_secret, "secret", "key_mismatch", "tls.key does not match tls.crt"),
        (damaged_files, "files", "empty", "tls.key is empty"),
        (stopped_sidecar, "files", "out_of_date", "check that the sidecar runs"),
        (stuck_server, "served", "serves_other", "CertWatcher"),
        (foreign_ca_bundle, "cabundle", "untrusted", "CA to the caBundle"),
        (mistyped_reference, "cabundle", "not_found", "correct RELOADER_TRUST"),
    ],
)
def test_it_names_the_broken_link_with_its_cause_and_fix(patient, breakage, link, reason, words):
    status, output = patient.doctor("--json", **breakage(patient) or {})

    report = json.loads(output)
    (broken,) = [each for each in report["links"] if each["state"] == "broken"]
    assert (status, report["ok"], broken["link"], broken["reason"]) == (1, False, link, reason)
    assert words in f"{broken['message']}; {broken['fix']}"


def test_it_judges_the_leaf_that_is_served_and_not_the_one_on_disk(patient):
    server = patient.stack.enter_context(TlsServer(server_context(read_pair(new_ca().issue().files))))

    status, output = patient.doctor(probe_address=f"127.0.0.1:{server.port}")

    assert (status, states(output)[-2:]) == (1, ["BROKEN served", "BROKEN cabundle"])
    assert "the served leaf" in output.splitlines()[-1]


@pytest.mark.parametrize(("is_public", "status"), [(False, 1), (True, 0)])
def test_it_agrees_with_the_audit_on_a_blank_ca_bundle(patient, reloader, is_public, status):
    patient.registration.trust()
    roots = {"SSL_CERT_FILE": patient.ca.write(patient.namespace.folder, "roots")[0]} if is_public else {}

    audit = reloader(
        "audit", patient.registration.reference, KUBECONFIG=patient.settings["KUBECONFIG"], **roots
    )

    assert (patient.doctor(**roots)[0], audit.exit_status()) == (status, status)


@pytest.mark.parametrize("which", ["the leaf", "a CA above the leaf"])
def test_it_warns_of_an_end_that_is_near(patient, which):
    dates = {"start": datetime.now(UTC) - timedelta(days=30), "end": datetime.now(UTC) + HOUR}
    if which == "the leaf":
        patient.namespace.rotate((leaf := patient.ca.issue(**dates)).files)
        patient.namespace.delete_secret("webhook-00001")
        patient.directory.publish(read_pair(leaf.files))
    else:
        patient.registration.trust(new_ca(key=patient.ca.key, **dates))

    status, output = patient.doctor()

    assert (status, states(output)[-1]) == (0, "warning expiry")
    assert f"{which} in service expires at" in output


HTTPS = {"name": "https", "port": 443, "targetPort": "webhook"}
SEES_SERVICES = [rule("", "services", "get"), rule("discovery.k8s.io", "endpointslices", "list")]


@pytest.mark.parametrize(
    ("port", "target", "ready", "rules", "state", "reason"),
    [
        (HTTPS, "https", True, SEES_SERVICES, "ok", None),
        (None, None, None, SEES_SERVICES, "broken", "no_service"),
        (HTTPS | {"port": 8443}, "https", True, SEES_SERVICES, "broken", "wrong_port"),
        (HTTPS, "metrics", True, SEES_SERVICES, "broken", "wrong_port"),
        (HTTPS, None, None, SEES_SERVICES, "broken", "no_endpoints"),
        (HTTPS, "https", False, SEES_SERVICES, "broken", "no_endpoints"),
        (None, None, None, [], "skipped", None),
    ],
)
def test_it_follows_the_service_where_rbac_lets_it(
    namespace, cluster, reloader, ca, port, target, ready, rules, state, reason
):
    namespace.rotate(ca.issue(f"policy.{namespace.name}.svc").files)
    registration = Registration(namespace, 1)
    config = {"service": {"name": "policy", "namespace": namespace.name}, "caBundle": b64(ca.pem)}
    cluster.patch(registration.path, [{"op": "replace", "path": "/webhooks/0/clientConfig", "value": config}])
    if port:
        cluster.post(
            f"{namespace.path}/services", {"metadata": {"name": "policy"}, "spec": {"ports": [port]}}
        )
    if target:
        endpoints = {
            "metadata": {"name": "policy", "labels": {"kubernetes.io/service-name": "policy"}},
            "addressType": "IPv4",
            "ports": [{"name": target, "port": 9443}],
            "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}],  # Never dialled.
        }
        cluster.post(f"/apis/discovery.k8s.io/v1/namespaces/{namespace.name}/endpointslices", endpoints)
    settings = {"server_secret_name": "webhook", "identity": "test", "cert_dir": namespace.folder / "absent"}
    kubeconfig = namespace.kubeconfig(cluster_rules=[*READ_BUNDLES, *rules])

    doctor = reloader("doctor", "--json", trust=registration.reference, KUBECONFIG=kubeconfig, **settings)

    assert doctor.exit_status() == (state == "broken")
    last = json.loads(doctor.output())["links"][-1]
    assert (last["link"], last["state"], last["reason"]) == ("service", state, reason)


def test_a_held_leaf_is_the_ca_bundles_fault_and_not_the_files(patient, sidecar):
    address = f"127.0.0.1:{free_port()}"
    running = sidecar(**patient.settings, metrics_address=address)
    patient.namespace.rotate(new_ca().issue().files)
    running.logged("holding Secret")

    status, output = patient.doctor(metrics_address=address)

    assert (status, states(output)) == (
        1,
        ["ok rbac", "ok secret", "ok files", "ok served", "BROKEN cabundle"],
    )
    assert "Fix: add the PEM of the leaf's CA" in output

"""`example.enabled=true`, in real pods."""

import base64
import json
import shlex
import ssl

import pytest
from cryptography import x509

from tests.harness.cluster import VALIDATING
from tests.harness.pods import PATIENCE, address
from tests.harness.webhook import Load

pytestmark = pytest.mark.timeout(900)

EXAMPLE = {"example": {"enabled": True}}
SETTLE = {"RELOADER_SETTLE": "3s"}
# Leaves are replaced every few seconds, but last long enough that a slow machine sees none expire.
BRISK = EXAMPLE | {
    "issuer": {"leaf": {"lifetime": "1h", "refresh": "6s"}, "env": SETTLE},
    "sidecar": {"env": SETTLE},
}


class Example:
    def __init__(self, release, pods):
        self.name, self.issuer, self._pods = release.named("example"), release.named("issuer"), pods
        pods.rolled_out(self.issuer)
        pods.rolled_out(self.name)
        pods.until(lambda: "add an owner label" in (pods.admit() or ""), lambda: f"a denial: {pods.admit()}")

    def admissions(self):
        return Load(lambda: self._pods.admit(owner="test"), pause=0.02)

    def ca(self):
        secret = self._pods.cluster.get(f"{self._pods.namespace.path}/secrets/{self.name}-ca")
        return x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))

    def ca_bundle(self):
        found = self._pods.cluster.get(f"{VALIDATING}/{self.name}.{self._pods.namespace.name}")
        return found["webhooks"][0]["clientConfig"]["caBundle"]

    def leaves(self):
        """What each replica serves, whoever signed it."""
        served = (ssl.get_server_certificate((address(pod), 9443)) for pod in self._pods.of(self.name))
        return [x509.load_pem_x509_certificate(pem.encode()) for pem in served]

    def await_new_leaves(self):
        before = self.leaves()
        self._pods.until(lambda: not set(before) & set(self.leaves()), "a new leaf in each replica")

    def ask_for_a_ca(self):
        self._pods.kubectl("exec", f"deploy/{self.issuer}", "--", "reloader", "rotate", f"{self.name}-ca")

    def await_successor(self, old):
        def done():
            new = self.ca()
            return new != old and {leaf.issuer for leaf in self.leaves()} == {new.subject} != {old.subject}

        self._pods.until(done, "each replica to serve a leaf of the new CA")


def test_it_installs_with_one_switch_and_passes_helm_test_and_the_doctor(release, pods):
    installed = release(EXAMPLE).upgrade("--wait", f"--timeout={PATIENCE}s")

    tested = installed.helm("test", "--logs", f"--timeout={PATIENCE}s")

    assert "with an owner: allowed" in tested
    assert "denied the request: add an owner label" in tested
    (command,) = (line for line in installed.notes.splitlines() if line.endswith("reloader doctor"))
    links = json.loads(pods.cluster.kubectl(*shlex.split(command)[1:], "--json").stdout)["links"]
    states = {(each["link"], each["state"]) for each in links}
    whole = {(link, "ok") for link in ("rbac", "secret", "files", "served", "cabundle")}
    assert states == whole | {("service", "skipped")}  # The chart grants no reading of Services.
    assert len(pods.of(installed.named("example"))) == 2
    assert pods.restarts() == 0


def test_leaves_and_cas_rotate_and_the_issuer_dies_with_no_failed_admission(release, pods):
    example = Example(release(BRISK).upgrade(), pods)
    replicas = {pod["metadata"]["uid"] for pod in pods.of(example.name)}

    with example.admissions() as admissions:
        for delete_the_issuer in (False, True, False):
            example.await_new_leaves()
            old, bundle = example.ca(), example.ca_bundle()
            example.ask_for_a_ca()
            if delete_the_issuer:  # In mid-rotation: the new CA is trusted, and has yet to sign.
                pods.until(lambda was=bundle: example.ca_bundle() != was, "the new CA in the caBundle")
                (issuer,) = pods.of(example.issuer)
                pods.kubectl("delete", "pod", issuer["metadata"]["name"], "--now")
                pods.rolled_out(example.issuer)
            example.await_successor(old)
            admissions.more(20)

    print(f"{admissions.count} admissions")
    assert admissions.failures == []
    assert {pod["metadata"]["uid"] for pod in pods.of(example.name)} == replicas
    assert pods.restarts() == 0


def test_an_upgrade_and_a_rollback_replace_every_pod_with_no_failed_admission_or_new_ca(release, pods):
    installed = release(EXAMPLE).upgrade()
    example = Example(installed, pods)
    trust = example.ca(), example.ca_bundle()
    changed = installed.values | {"pods": {"annotations": {"example.com/revision": "2"}}}

    def running():
        return {
            pod["metadata"]["uid"] for name in (example.name, example.issuer) for pod in pods.rolled_out(name)
        }

    with example.admissions() as admissions:
        for step in (lambda: installed.upgrade(values=changed), lambda: installed.helm("rollback", "1")):
            before = running()
            step()
            assert not running() & before
            pods.until(lambda: len(pods.all()) == 3, "the old pods to end")
            admissions.more(20)

    print(f"{admissions.count} admissions")
    assert admissions.failures == []
    assert (example.ca(), example.ca_bundle()) == trust


def test_the_variant_for_older_clusters_rotates_when_applied_with_kubectl(release, pods):
    prepared = release(BRISK)
    manifests = prepared.render("--kube-version=1.28.0", "--skip-tests")
    manifests.apply(pods.cluster)
    example = Example(prepared, pods)
    old = example.ca()

    with example.admissions() as admissions:
        example.ask_for_a_ca()
        manifests.apply(pods.cluster)
        example.await_successor(old)
        admissions.more(20)

    assert admissions.failures == []
    assert pods.restarts() == 0
    (first,) = pods.of(example.name)[0]["status"]["initContainerStatuses"]
    assert first["state"]["terminated"]["exitCode"] == 0

"""`reloader adopt` on the real API server."""

import base64
import shlex
import subprocess
import sys

import pytest
import yaml
from cryptography import x509

from reloader.issuer.stored.copies import without_copies
from tests.audit.site import Site
from tests.harness.cluster import MUTATING, rule
from tests.harness.command import clean_environment

IN_NAMESPACE = {
    "services": rule("", "services", "get"),
    "endpointslices": rule("discovery.k8s.io", "endpointslices", "list"),
    "pods": rule("", "pods", "list"),
    "secrets": rule("", "secrets", "get"),
}
IN_CLUSTER = {
    "webhooks": rule("admissionregistration.k8s.io", "*", "list"),
    "customresourcedefinitions": rule("apiextensions.k8s.io", "customresourcedefinitions", "list"),
    "apiservices": rule("apiregistration.k8s.io", "apiservices", "list"),
}


def reloader(*arguments):
    command = sys.executable, "-m", "reloader", *map(str, arguments)
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


def reader(namespace, without=None):
    """The flag for an account that cannot write."""
    granted = (
        [each for name, each in rules.items() if name != without] for rules in (IN_NAMESPACE, IN_CLUSTER)
    )
    return f"--kubeconfig={namespace.kubeconfig(*granted)}"


@pytest.fixture
def site(namespace):
    site = Site(namespace)
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    site.pod("web", "pair")
    return site


def test_the_issuer_takes_over_by_the_printed_config(site, namespace, ca, tmp_path):
    leaf = ca.issue(site.host("web"), site.host("second"), "web.example.com", key="rsa")
    namespace.put_secret("pair", {"ca": ca.pem, "cert": leaf.pem, "key": leaf.key_pem})
    taken = namespace.put_secret("pair-signer", ca.files)
    site.service("second", selector={"app": "web"}, ports=[{"port": 443}])
    named = site.webhook("web", site.calls("web", ca_bundle=ca.pem))
    other = site.webhook("second", site.calls("second", ca_bundle=ca.pem), MUTATING)
    site.webhook("unrelated", site.calls("absent", ca_bundle=ca.pem))

    done = reloader("adopt", named.reference, reader(namespace))

    assert (done.returncode, done.stderr) == (0, "")
    assert "PRIVATE KEY" not in done.stdout
    (definition,) = yaml.safe_load(done.stdout)["certificates"]
    assert definition["inject"] == [named.reference, other.reference]
    assert definition["signer"] == {"secret": f"{namespace.name}/pair-signer-2"}

    (tmp_path / "issuer.yaml").write_text(done.stdout)
    issue = "issue", f"--config={tmp_path}/issuer.yaml", f"--kubeconfig={site.kubeconfig}"
    plan = reloader(*issue, "--dry-run")
    assert plan.returncode == 0 and "staging a CA beside those that the bundles trust" in plan.stdout
    assert reloader(*issue, "--once", "--settle=0", "--metrics-address=off").returncode == 0

    data = namespace.cluster.get(f"{namespace.path}/secrets/pair")["data"]
    new = x509.load_pem_x509_certificate(base64.b64decode(data["cert"]))
    old_names, new_names = (
        set(each.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        for each in (leaf.certificate, new)
    )
    assert new.issuer != ca.certificate.subject and new_names > old_names
    assert (new.public_key().key_size, set(without_copies(data))) == (2048, {"ca", "cert", "key"})
    for hook in (named, other):
        bundle = namespace.cluster.get(hook.path)["webhooks"][0]["clientConfig"]["caBundle"]
        assert ca.pem in base64.b64decode(bundle)
    assert namespace.cluster.get(f"{namespace.path}/secrets/pair-signer")["data"] == taken["data"]

    again = reloader("adopt", named.reference, reader(namespace))
    assert (again.returncode, again.stdout) == (1, "") and "manages it already" in again.stderr


def test_the_advised_kubectl_commands_run_as_written(site, namespace, ca):
    cluster, path = namespace.cluster, f"{namespace.path}/secrets/pair"
    namespace.put_secret("pair", ca.issue(site.host("web")).files)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "maker", "uid": "1"}
    cluster.patch(
        path, {"metadata": {"annotations": {"meta.helm.sh/release-name": "a"}, "ownerReferences": [owner]}}
    )
    marks = {"cert-manager.io/inject-ca-from": "a/b"}
    hook = site.webhook("web", site.calls("web", ca_bundle=ca.pem), annotations=marks)

    done = reloader("adopt", hook.reference, "--values", "-n", "default", f"--kubeconfig={site.kubeconfig}")
    for line in done.stdout.splitlines():
        if "$ kubectl " in line:
            cluster.kubectl(*shlex.split(line.partition("$ kubectl ")[2]))

    assert (
        yaml.safe_load(done.stdout)["issuer"]["certificates"][0]["signer"]["secret"] == "default/pair-signer"
    )
    secret = cluster.get(path)["metadata"]
    assert secret["annotations"]["helm.sh/resource-policy"] == "keep" and "ownerReferences" not in secret
    assert "annotations" not in cluster.get(hook.path)["metadata"]


def test_a_pod_that_waits_for_its_secret_gets_a_config_that_says_what_is_not_known(site, namespace):
    hook = site.webhook("web", site.calls("web"))

    done = reloader("adopt", hook.reference, reader(namespace))

    assert done.returncode == 3 and "Nothing tells the keys that the server reads" in done.stderr
    (target,) = yaml.safe_load(done.stdout)["certificates"][0]["targets"]
    assert target == {"secret": f"{namespace.name}/pair", "service": f"{namespace.name}/web"}


@pytest.mark.parametrize("without", ["services", "pods", "secrets", "customresourcedefinitions"])
def test_what_it_may_not_read_is_named(site, namespace, ca, without):
    namespace.put_secret("pair", ca.issue(site.host("web")).files)
    hook = site.webhook("web", site.calls("web", ca_bundle=ca.pem))

    done = reloader("adopt", hook.reference, reader(namespace, without))

    assert (done.returncode, done.stdout) == (1, "")
    assert without in done.stderr and "Traceback" not in done.stderr


def test_a_wrong_name_is_refused(site):
    hook, admin = site.webhook("web", site.calls("web")), f"--kubeconfig={site.kubeconfig}"
    for arguments, status, words in [
        (["deployment/web"], 2, "is not KIND/NAME"),
        ([f"{hook.reference}x"], 1, "webx does not exist"),
        ([hook.reference, "-n", "absent"], 1, "namespace absent does not exist"),
    ]:
        done = reloader("adopt", *arguments, admin)
        assert (done.returncode, done.stdout) == (status, "") and words in done.stderr

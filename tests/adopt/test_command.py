"""`reloader adopt` on the real API server."""

import base64
import shlex
import subprocess
import sys
from contextlib import closing

import pytest
import yaml
from cryptography import x509

from reloader.issuer.config.parse import parse_config
from reloader.issuer.stored.backups import without_backups
from tests.adopt.cases import ca_named
from tests.audit.site import Site
from tests.harness.certs import b64
from tests.harness.cluster import MUTATING, Namespace, rule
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
def site(namespace, stack):
    site = stack.enter_context(closing(Site(namespace)))
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    site.pod("web", "pair")
    return site


def test_a_secret_with_a_name_of_75_characters_is_adopted(site, namespace, ca):
    name = "a" * 75
    namespace.put_secret(name, ca.issue(site.host("long")).files)
    site.service("long", selector={"app": "long"}, ports=[{"port": 443}])
    site.pod("long", name)
    named = site.webhook("long", site.calls("long", ca_bundle=ca.pem))

    done = reloader("adopt", named.reference, reader(namespace))

    (definition,) = parse_config(done.stdout.encode(), "default")
    assert [target.secret.name for target in definition.targets] == [name]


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
    assert definition["signer"]["secret"] == f"{namespace.name}/pair-signer-2"

    (tmp_path / "issuer.yaml").write_text(done.stdout)
    issue = "issue", f"--config={tmp_path}/issuer.yaml", f"--kubeconfig={site.kubeconfig}"
    plan = reloader(*issue, "--dry-run")
    assert plan.returncode == 0 and f"secret/{namespace.name}/pair: " in plan.stdout
    assert reloader(*issue, "--once", "--settle=0", "--metrics-address=off").returncode == 0

    data = namespace.cluster.get(f"{namespace.path}/secrets/pair")["data"]
    new = x509.load_pem_x509_certificate(base64.b64decode(data["cert"]))
    old_names, new_names = (
        set(each.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        for each in (leaf.certificate, new)
    )
    assert new.issuer != ca.certificate.subject and new_names > old_names
    assert (new.public_key().key_size, set(without_backups(data))) == (2048, {"ca", "cert", "key"})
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
    asks = {"service.beta.openshift.io/serving-cert-secret-name": "pair"}
    cluster.patch(f"{namespace.path}/services/web", {"metadata": {"annotations": asks}})
    cluster.patch(
        path, {"metadata": {"annotations": {"service.beta.openshift.io/originating-service-name": "web"}}}
    )
    marks = {"service.beta.openshift.io/inject-cabundle": "true"}
    hook = site.webhook("web", site.calls("web", ca_bundle=ca.pem), annotations=marks)

    done = reloader("adopt", hook.reference, "--values", "-n", "default", f"--kubeconfig={site.kubeconfig}")
    for line in done.stdout.splitlines():
        if "$ kubectl " in line and " wait " not in line:
            cluster.kubectl(*shlex.split(line.partition("$ kubectl ")[2]))

    (definition,) = yaml.safe_load(done.stdout)["issuer"]["definitions"].values()
    assert definition["signer"]["secret"] == f"default/{namespace.name}-pair-signer"
    secret = cluster.get(path)["metadata"]
    assert secret["annotations"]["helm.sh/resource-policy"] == "keep" and "ownerReferences" not in secret
    for marked in (hook.path, f"{namespace.path}/services/web"):
        assert "annotations" not in cluster.get(marked)["metadata"]


def loopback_webhook(site, ca, served, *secrets):
    """Its pod mounts the Secrets, and its one replica serves that leaf."""
    site.service("near", selector={"app": "near"})
    site.pod("near", *secrets)
    return site.webhook("near", site.calls("near", site.serve(*served), ca.pem)).until(None)


def test_it_shakes_hands_and_picks_the_secret_whose_leaf_is_served(site, namespace, ca):
    leaves = {name: ca.issue(site.host("near")) for name in ("first", "second", "third")}
    for name, leaf in leaves.items():
        namespace.put_secret(name, leaf.files)
    hook = loopback_webhook(site, ca, [leaves["second"]], *leaves)
    site.requests.clear()

    done = reloader("adopt", hook.reference, reader(namespace))

    (target,) = yaml.safe_load(done.stdout)["certificates"][0]["targets"]
    assert (done.returncode, target["secret"]) == (0, f"{namespace.name}/second")
    assert "/second is served by 127.0.0.1" in done.stdout and site.requests == []


def test_istiod_with_a_plugged_in_ca_is_refused_and_is_healthy(site, namespace, ca):
    mesh = ca_named(site.host("near"), ca)
    files = {"ca-cert.pem": mesh.pem, "ca-key.pem": mesh.key_pem, "root-cert.pem": ca.pem}
    namespace.put_secret("cacerts", files | {"cert-chain.pem": mesh.pem + ca.pem})
    hook = loopback_webhook(site, ca, [mesh.issue(site.host("near")), mesh], "cacerts")

    done = reloader("adopt", hook.reference, reader(namespace))
    _, (audited,) = site.audit(hook.reference)

    assert (done.returncode, done.stdout) == (1, "") and "as istiod does" in done.stderr
    assert (audited["state"], audited["secret"]) == ("ok", None)


def test_a_sidecars_secret_in_another_namespace_is_the_target(site, namespace, ca, tmp_path):
    vault = Namespace(namespace.cluster, tmp_path)
    vault.put_secret("pair", ca.issue(site.host("far")).files)
    namespace.put_secret("pair", ca.issue("db.test").files)
    settings = {"RELOADER_SECRET": "pair", "RELOADER_NAMESPACE": vault.name}
    site.service("far", selector={"app": "far"}, ports=[{"port": 443}])
    site.pod("far", env=[{"name": name, "value": value} for name, value in settings.items()])
    hook = site.webhook("far", site.calls("far", ca_bundle=ca.pem))

    done = reloader("adopt", hook.reference, f"--kubeconfig={site.kubeconfig}")

    (target,) = yaml.safe_load(done.stdout)["certificates"][0]["targets"]
    assert (target["secret"], target["service"]) == (f"{vault.name}/pair", f"{namespace.name}/far")
    assert "also mounted" not in done.stdout


def test_a_secret_that_a_rotator_took_back_from_an_issuer_that_is_gone_is_taken_again(
    site, namespace, ca, tmp_path
):
    rotated = ca.issue(site.host("web")).files | {"ca.crt": ca.pem, "ca.key": ca.key_pem}
    namespace.put_secret("pair", rotated)
    hook, admin = site.webhook("web", site.calls("web", ca_bundle=ca.pem)), f"--kubeconfig={site.kubeconfig}"

    def take_over():
        adopted = reloader("adopt", hook.reference, admin)
        (tmp_path / "issuer.yaml").write_text(adopted.stdout)
        issued = reloader("issue", f"--config={tmp_path}/issuer.yaml", "--once", "--settle=0", admin)
        assert (adopted.returncode, issued.returncode) == (0, 0), adopted.stderr + issued.stderr
        data = namespace.cluster.get(f"{namespace.path}/secrets/pair")["data"]
        assert base64.b64decode(data["ca.crt"]).startswith(ca.pem) and data["ca.key"] == b64(ca.key_pem)
        assert data["tls.crt"] != b64(rotated["tls.crt"])

    take_over()
    namespace.cluster.patch(
        f"{namespace.path}/secrets/pair", {"data": {key: b64(value) for key, value in rotated.items()}}
    )
    take_over()


def test_a_pod_that_waits_for_its_secret_gets_a_config_that_says_what_is_not_known(site, namespace):
    hook = site.webhook("web", site.calls("web"))

    done = reloader("adopt", hook.reference, reader(namespace))

    assert done.returncode == 3 and "Nothing tells the keys that the server reads" in done.stderr
    (target,) = yaml.safe_load(done.stdout)["certificates"][0]["targets"]
    assert target == {
        "secret": f"{namespace.name}/pair",
        "service": f"{namespace.name}/web",
    }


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


def test_a_knative_webhook_gets_a_config_with_no_inject_and_its_lost_secret_a_command(site, namespace, ca):
    leaf = ca.issue(site.host("tekton"))
    namespace.put_secret(
        "certs", {"server-cert.pem": leaf.pem, "server-key.pem": leaf.key_pem, "ca-cert.pem": ca.pem}
    )
    site.service("tekton", selector={"app": "tekton"})
    site.pod("tekton", env=[{"name": "WEBHOOK_SECRET_NAME", "value": "certs"}])
    hook = site.webhook("tekton", site.calls("tekton", site.serve(leaf), ca.pem))

    done = reloader("adopt", hook.reference, reader(namespace))
    namespace.delete_secret("certs")
    _, (audited,) = site.audit(hook.reference)

    (definition,) = yaml.safe_load(done.stdout)["certificates"]
    assert done.returncode == 0 and "inject" not in definition and "by hand" not in done.stdout
    assert definition["targets"][0]["keys"]["cert"] == "server-cert.pem"
    assert audited["reason"] == "missing" and "create secret generic certs" in str(audited["commands"])


def test_there_is_no_way_out_of_a_takeover_that_is_not_found(site):
    hook = site.webhook("web", site.calls("web"))

    done = reloader("adopt", "--undo", hook.reference, f"--kubeconfig={site.kubeconfig}")

    assert (done.returncode, done.stdout) == (1, "") and "no Deployment of our issuer" in done.stderr

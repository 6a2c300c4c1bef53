"""The ways in and out that `adopt` prints, pasted as they stand, for each way in which a program behaves."""

import base64
import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509

from tests.audit.shell import paste, run, run_failing
from tests.harness import certs
from tests.harness.cluster import ROOT, unique
from tests.harness.pods import IMAGE, names
from tests.harness.webhook import Load
from tests.root.pods import their_charts

pytestmark = pytest.mark.timeout(900)


class User:
    """Works in a checkout, with one shell and one Helm."""

    def __init__(self, install, pods, stack, shell, helm):
        self.web = web = install(pods, helm)
        self.options = {"shell": shell, "helm": helm, "CHART": web.chart, "IMAGE": IMAGE["repository"]}
        for name in ("helm", "examples"):
            (web.folder / name).symlink_to(ROOT / name)
        stack.callback(web.helm, "uninstall certs theirs --ignore-not-found --no-hooks")
        stack.enter_context(Load(self._hurry_the_kubelet, pause=1))

    def _hurry_the_kubelet(self):
        for name in names(self.web.pods.of("web")):
            patch = [{"op": "add", "path": "/metadata/annotations", "value": {"nudge": unique("n")}}]
            self.web.site.attempt(
                "PATCH", f"{self.web.namespace.path}/pods/{name}", patch, "application/json-patch+json"
            )

    def adopt(self, *flags):
        web = self.web
        return paste(
            [f"reloader adopt {web.reference} {' '.join(flags)} --kubeconfig={web.site.kubeconfig}"],
            web.folder,
        )

    def way_in(self):
        """Only the image's tag and the settle time are added to the values."""
        printed, folder = self.adopt("--values", "-n", self.web.namespace.name), self.web.folder
        values = yaml.safe_load(printed) | {"image": IMAGE}
        (definition,) = values["issuer"]["definitions"].values()
        definition["settle"] = "4s"
        comments = re.findall("^#.*\n", printed, re.MULTILINE)
        (folder / "issuer.yaml").write_text("".join(comments) + yaml.safe_dump(values))
        return paste([next(line[1:] for line in comments if " sed -n 's/^#" in line)], folder).splitlines()

    def way_out(self):
        return self.adopt("--undo").splitlines()

    def paste(self, script):
        return paste(script, self.web.folder, **self.options)

    def paste_with_each_call_failing(self, script):
        """Each paste gets one call further than the last, in the cluster as that one left it."""
        for call in range(1, 20):
            programs = "helm", "kubectl", "reloader"
            done, calls = run_failing(script, self.web.folder, call, programs=programs, **self.options)
            if done.returncode == 0:
                return call
            assert len(calls) == call, done.stdout
        raise AssertionError(done.stdout)

    def changes_nothing(self, script, **variables):
        before = self.web.helm("list --no-headers")
        done = run(script, self.web.folder, **self.options | variables)
        return done.returncode != 0 and self.web.helm("list --no-headers") == before

    def values(self, release):
        return json.loads(self.web.helm(f"get values {release} -o json"))

    def verdict(self):
        status, (found,) = self.web.site.audit(self.web.reference, kubeconfig=self.web.site.without_metrics)
        return status, found["state"], found["manager"], found["renews"]

    def leaf(self, key="tls.crt"):
        return x509.load_pem_x509_certificate(
            base64.b64decode(self.web.cluster.get(self.web.secret)["data"][key])
        )

    def assert_renews(self, cert="tls.crt", key="tls.key"):
        """Put a leaf in the Secret that no renewer would leave there."""
        web, spent = self.web, certs.new_ca().issue(self.web.host)
        web.cluster.patch(web.secret, {"data": {cert: certs.b64(spent.pem), key: certs.b64(spent.key_pem)}})
        web.pods.until(lambda: self.leaf(cert) != spent.certificate, "the program to renew")
        web.until()


@contextmanager
def no_failure(web):
    with Load(web.admit, pause=0.1) as load:
        yield
        load.more(20)
    print(f"{len(load.failures)} of {load.count} admissions failed")
    assert load.failures == []


def test_a_rotator_is_turned_off_and_on_again_whichever_command_fails(pods, stack):
    user = User(their_charts.with_a_rotator, pods, stack, "zsh", "helm")
    web, theirs = user.web, user.leaf()

    with no_failure(web):
        way_in = user.way_in()
        assert user.changes_nothing(way_in, CHART="") and user.changes_nothing(way_in, IMAGE="")
        assert user.changes_nothing(way_in, CHART=ROOT / "helm")
        assert user.paste_with_each_call_failing(way_in) > 5
        assert user.leaf() != theirs and user.verdict() == (0, "ok", "reloader", True)

        way_out = user.way_out()
        assert user.changes_nothing(way_out, CHART="") and user.changes_nothing(way_out, CHART=ROOT / "helm")
        for call in (6, 7, 8, 9):  # From the request to hand back, to the upgrade that turns the rotator on.
            done, _ = run_failing(
                way_out, web.folder, call, programs=("helm", "kubectl", "reloader"), **user.options
            )
            assert done.returncode != 0 and user.values("theirs")["controllerManager"]["disableCertRotation"]
        assert user.verdict() == (0, "warning", "itself", False)
        user.paste(way_out)
        assert user.changes_nothing(way_out)

    assert user.leaf() == theirs and user.verdict() == (0, "ok", "itself", True)
    assert user.values("theirs")["mine"] == "kept" and not user.values("certs")["issuer"]["definitions"]
    user.assert_renews()


def test_certgen_gets_no_backup_and_makes_a_pair_of_its_own(pods, stack):
    user = User(their_charts.with_certgen, pods, stack, "bash", "helm3")
    web = user.web
    other = {"enabled": True, "definitions": {"other": {"signer": {"secret": "other"}}}}
    (web.folder / "other.yaml").write_text(json.dumps({"image": IMAGE, "issuer": other}))
    web.helm("install certs ./helm -f other.yaml")

    with no_failure(web):
        user.paste(user.way_in())
    web.cluster.patch(web.secret, {"data": {f"replaced.{key}": None for key in ("cert", "key", "ca")}})
    way_out = user.way_out()
    done, calls = run_failing(way_out, web.folder, 9, programs=("helm", "kubectl"), **user.options)
    assert calls[9] == "helm" and '"tls" deleted' in done.stdout and web.cluster.get(web.secret), done.stdout
    user.paste(way_out)

    assert user.verdict() == (0, "ok", "certgen", False) and web.admit() is None
    assert user.leaf("cert").not_valid_after_utc > datetime.now(UTC) + timedelta(days=3000)
    assert list(user.values("certs")["issuer"]["definitions"]) == ["other"]


def test_a_chart_that_renders_its_pair_renders_it_again(pods, stack):
    user = User(their_charts.with_templates, pods, stack, "bash", "helm")
    web, first = user.web, user.leaf()

    with no_failure(web):
        user.paste(user.way_in())
    assert user.verdict() == (0, "ok", "reloader", True)
    user.paste(user.way_out())

    assert user.verdict() == (0, "ok", "helm", False) and web.admit() is None
    assert user.leaf() != first and user.values("theirs")["mine"] == "kept"


def test_knative_goes_on_injecting_and_needs_no_step(pods, stack):
    user = User(their_charts.with_knative, pods, stack, "zsh", "helm3")
    theirs = user.leaf("server-cert.pem")

    with no_failure(user.web):
        user.paste(user.way_in())
        assert user.leaf("server-cert.pem") != theirs
        user.paste(user.way_out())

    assert user.verdict() == (0, "ok", "itself", True)
    user.assert_renews("server-cert.pem", "server-key.pem")

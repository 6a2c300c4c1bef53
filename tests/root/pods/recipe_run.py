"""One recipe from examples/charts, run by our chart against `their_program.py` in two pods."""

import base64
import itertools
import json
import re
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import urllib3
import yaml
from cryptography import x509

from tests.harness import certs
from tests.harness.cluster import ROOT, VALIDATING, rule, unique
from tests.harness.pods import address, names
from tests.harness.webhook import Load
from tests.root.pods.stand_in import PORT, StandIn, deployment

PROGRAM = Path(__file__).with_name("their_program.py").read_text()
PHASE = "webhook-cert-reloader/hand-back"
#: A release makes its namespace admit only such pods.
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class RecipeRun(StandIn):
    """The recipe's namespace and its waits are changed, and it injects only the one object that exists."""

    def __init__(self, pods, recipe, settle):
        super().__init__(pods)
        text = (ROOT / "examples/charts" / recipe / "issuer.yaml").read_text()
        self.values = yaml.safe_load(re.sub(r"secret: [a-z-]+/", f"secret: {self.namespace.name}/", text))
        self.name = recipe
        self.definition = self.values["issuer"]["definitions"][recipe]
        self.definition |= {"settle": settle, "followWithin": settle}
        del self.definition.get("inject", [])[1:]
        (target,) = self.definition["targets"]
        self.keys = list(target.get("keys", {"cert": "tls.crt", "key": "tls.key", "ca": "ca.crt"}).values())
        self.secret, self.signer = target["secret"].partition("/")[2], self.definition["signer"]["secret"]
        self.service = target["service"] if isinstance(target["service"], str) else target["service"][-1]
        self.host = self.site.host(self.service)
        self.registered = self.definition.get("inject", [f"/{recipe}"])[0].partition("/")[2]
        self.path = f"{VALIDATING}/{self.registered}"
        self.lease = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace.name}/leases/injector"

    def install_theirs(self, reads, *, has_ca_key=False):
        end = datetime.now(UTC) + timedelta(days=3650)
        named = [(x509.SubjectAlternativeName([x509.DNSName("their-ca")]), False)]
        self.ca = certs.new_ca("their-ca", end=end, extensions=named)
        leaf = self.ca.issue(self.host, end=end, usages=[certs.SERVER, certs.CLIENT])
        self.found = dict(zip(self.keys, (leaf.pem, leaf.key_pem, self.ca.pem), strict=True))
        self.found |= {"ca.key": self.ca.key_pem} if has_ca_key else {}
        data = {name: certs.b64(value) for name, value in self.found.items()}
        self.cluster.post(f"{self.namespace.path}/secrets", {"metadata": {"name": self.secret}, "data": data})
        spec = {"holderIdentity": "nobody", "renewTime": "2020-01-01T00:00:00.000000Z"}
        self.cluster.post(self.lease.rpartition("/")[0], {"metadata": {"name": "injector"}, "spec": spec})
        self.site.service(self.service, selector={"app": "web"}, ports=[{"port": 443, "targetPort": PORT}])
        self.namespace.own(VALIDATING, self._kept_and_fresh())
        self._deploy(reads)
        self.until()

    def _kept_and_fresh(self):
        configuration = self.configuration(self.ca.pem, name=self.registered)
        (webhook,) = configuration["webhooks"]
        called = webhook["clientConfig"]["service"] | {"name": self.service}
        configuration["webhooks"] = [
            webhook
            | {"name": f"{kind}.example.com", "timeoutSeconds": 30}
            | {"objectSelector": {"matchLabels": {"admit": "true"}}}
            | {"clientConfig": webhook["clientConfig"] | {"service": called | {"path": f"/{kind}"}}}
            for kind in ("kept", "fresh")
        ]
        return configuration

    def _deploy(self, reads):
        account = self.namespace.account(
            [rule("", "secrets", "get update"), rule("coordination.k8s.io", "leases", "get update")],
            [
                rule(
                    "admissionregistration.k8s.io",
                    "validatingwebhookconfigurations",
                    "get update",
                    self.registered,
                )
            ],
        )
        settings = {"reads": reads, "keys": self.keys, "host": self.host, "lease": self.lease}
        settings |= {"secret": f"{self.namespace.path}/secrets/{self.secret}", "configuration": self.path}
        manifest = deployment(replicas=2, source=PROGRAM)
        pod = manifest["spec"]["template"]["spec"]
        pod["containers"][0]["args"] = [json.dumps(settings)]
        pod["containers"][0]["readinessProbe"] |= {"timeoutSeconds": 30}
        pod["containers"][0]["securityContext"] = RESTRICTED
        pod["volumes"][0]["secret"]["secretName"], pod["serviceAccountName"] = self.secret, account
        self.cluster.post(f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments", manifest)
        self.replicas = self.pods.rolled_out("web")

    def admit(self, name="allowed"):
        """Through both webhooks. None if it passed, else the API server's words."""
        metadata = {"name": name, "labels": {"admit": "true"}}
        return self.site.attempt(
            "POST", f"{self.namespace.path}/configmaps?dryRun=All", {"metadata": metadata}
        )

    def call_peers(self):
        for caller, called in itertools.permutations(self.replicas, 2):
            if error := urllib3.request("GET", f"http://{address(caller)}:8080/{address(called)}").json():
                return error
        return None

    def hurrying_the_kubelet(self):
        """Any change to a pod makes the kubelet refresh its volumes now. One pod at a time is changed."""
        turns = itertools.count()

        def nudge():
            pods = self.pods.of("web")
            name = pods[next(turns) % len(pods)]["metadata"]["name"]
            self.cluster.patch(
                f"{self.namespace.path}/pods/{name}", {"metadata": {"annotations": {"n": unique("n")}}}
            )

        return Load(nudge, pause=1)

    def files(self, name=None):
        secret = self.cluster.get(f"{self.namespace.path}/secrets/{name or self.secret}") or {"data": {}}
        return {key: base64.b64decode(value) for key, value in secret["data"].items()}

    def leaf(self):
        return self.files()[self.keys[0]]

    def ca_bundles(self):
        return {
            base64.b64decode(each["clientConfig"]["caBundle"])
            for each in self.cluster.get(self.path)["webhooks"]
        }

    def annotate(self, secret, key, value):
        self.cluster.patch(
            f"{self.namespace.path}/secrets/{secret}", {"metadata": {"annotations": {key: value}}}
        )

    def wait_followed(self):
        def served():
            return {ssl.get_server_certificate((address(pod), PORT)).encode() for pod in self.replicas}

        self.pods.until(lambda: served() == {self.leaf()}, "the replicas to follow")

    def replace(self, pod):
        """Returns the name of its successor."""
        before = names(self.replicas)
        self.replicas = [each for each in self.replicas if each["metadata"]["name"] != pod]
        self.cluster.delete(f"{self.namespace.path}/pods/{pod}")
        self.pods.until(lambda: names(self.pods.of("web")) - before, "a new pod")
        self.pods.until(lambda: all(map(is_ready, self.pods.of("web"))), "it to be ready")
        self.replicas = self.pods.of("web")
        return (names(self.replicas) - before).pop()

    def phase(self):
        return self.cluster.get(f"{self.namespace.path}/secrets/{self.signer}")["metadata"][
            "annotations"
        ].get(PHASE)


def is_ready(pod):
    return any(
        each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", [])
    )

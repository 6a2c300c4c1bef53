"""examples/sidecar.yaml in real pods. No issuer runs, so the test writes the Secrets and the caBundle."""

import ssl

from tests.harness.certs import b64
from tests.harness.cluster import ROOT, VALIDATING
from tests.harness.helm import Manifests, containers, restrict
from tests.harness.pods import OWN_SERVER, address
from tests.harness.webhook import Load

ANOTHER_USER = {"runAsUser": 1000, "runAsGroup": 1000}


class PlainWebhook:
    REFERENCE = "validatingwebhookconfiguration/policy"

    def __init__(self, pods, configuration="policy"):
        self._configuration = configuration
        self._pods, self._namespace, self._cluster = pods, pods.namespace, pods.cluster
        restrict(self._namespace)
        spec = {"selector": {"app": "webhook"}, "ports": [{"port": 443, "targetPort": 9443}]}
        self._cluster.post(
            f"{self._namespace.path}/services", {"metadata": {"name": "webhook"}, "spec": spec}
        )

    def deploy(self, name="webhook", replicas=2, **server_fields):
        """Each Deployment's pods join the one Service."""
        text = (ROOT / "examples/sidecar.yaml").read_text()
        manifests = Manifests.parse(text.replace("namespace: policy", f"namespace: {self._namespace.name}"))
        sidecar, server = containers(manifests.pod()).values()
        sidecar["image"] = OWN_SERVER["image"]
        sidecar["env"].append({"name": "RELOADER_SETTLE", "value": "3s"})
        server |= OWN_SERVER | {"securityContext": server["securityContext"] | ANOTHER_USER} | server_fields
        deployment = manifests.one("Deployment")
        deployment["metadata"]["name"], spec = name, deployment["spec"]
        spec["replicas"] = replicas
        for labels in (spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"]):
            labels["deployment"] = name
        manifests.apply(self._cluster)

    def install(self, ca, **options):
        """All of it, in working order."""
        self.rotate(self.leaf(ca).files)
        self.register(ca.pem)
        self.deploy(**options)
        self._pods.rolled_out("webhook")
        self.wait_in_force()

    def leaf(self, ca):
        return ca.issue(f"webhook.{self._namespace.name}.svc")

    def rotate(self, files):
        self._namespace.put_secret("webhook-server", files)

    def register(self, ca_bundle=b""):
        """It judges what `Pods.admit` sends."""
        service = {"namespace": self._namespace.name, "name": "webhook", "path": "/validate"}
        rule = {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["configmaps"],
        }
        webhook = {
            "name": f"policy.{self._namespace.name}.example.com",
            "clientConfig": {"service": service, "caBundle": b64(ca_bundle)},
            "rules": [rule],
            "objectSelector": {"matchLabels": {"webhook-cert-reloader/example": "true"}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._namespace.name}},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        self._namespace.own(VALIDATING, {"metadata": {"name": self._configuration}, "webhooks": [webhook]})

    def unregister(self):
        self._cluster.delete(f"{VALIDATING}/{self._configuration}")

    def trust(self, *cas):
        value = b64(b"".join(ca.pem for ca in cas))
        patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}]
        self._cluster.patch(f"{VALIDATING}/{self._configuration}", patch)

    def wait_in_force(self):
        admit = self._pods.admit
        self._pods.until(lambda: "add an owner label" in (admit() or ""), lambda: f"a denial: {admit()}")

    def admissions(self):
        return Load(lambda: self._pods.admit(owner="test"), pause=0.02)

    def served(self, deployment="webhook"):
        return {
            ssl.get_server_certificate((address(pod), 9443)).encode() for pod in self._pods.of(deployment)
        }

    def in_service(self):
        """The names of the pods that the API server would call."""
        slices = self._cluster.get(
            f"/apis/discovery.k8s.io/v1/namespaces/{self._namespace.name}/endpointslices"
        )
        endpoints = (endpoint for each in slices["items"] for endpoint in each["endpoints"] or [])
        return {each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]}

"""Look at, and into, the pods of a namespace on a real node."""

import re

from tests.harness import images
from tests.harness.cluster import Refused
from tests.harness.helm import CHART
from tests.harness.waiting import until

#: Pods start slowly on a busy machine.
PATIENCE = 240
IMAGE = {"repository": images.REPOSITORY, "tag": images.TAG, "pullPolicy": "Never"}
#: The fields that turn a manifest's `your-webhook` into a real server.
OWN_SERVER = {
    "image": f"{images.REPOSITORY}:{images.TAG}",
    "command": ["python", "-c", (CHART / "files/webhook.py").read_text()],
    "args": ["/tmp/k8s-webhook-server/serving-certs"],
    "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
}


class Pods:
    def __init__(self, namespace):
        self.namespace, self.cluster = namespace, namespace.cluster

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace.name}", *arguments, **options)

    def all(self):
        return self.cluster.get(f"{self.namespace.path}/pods")["items"]

    def of(self, deployment):
        """Its pods, but for those that are being deleted."""
        return [
            pod
            for pod in self.all()
            if owner(pod).rpartition("-")[0] == deployment and "deletionTimestamp" not in pod["metadata"]
        ]

    def until(self, condition, what):
        return until(condition, what, PATIENCE)

    def rolled_out(self, deployment):
        def done():
            found = self.cluster.get(
                f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments/{deployment}"
            )
            counts = (found["status"].get(key) for key in ("replicas", "updatedReplicas", "readyReplicas"))
            seen = found["status"].get("observedGeneration") == found["metadata"]["generation"]
            return seen and set(counts) == {found["spec"]["replicas"]}

        self.until(done, f"{deployment} to roll out")
        return self.of(deployment)

    def restarts(self):
        return sum(
            status["restartCount"]
            for pod in self.all()
            for key in ("initContainerStatuses", "containerStatuses")
            for status in pod["status"].get(key, [])
        )

    def all_logged(self, deployment, text):
        """Whether it has pods, and each one's sidecar has logged this."""
        found = names(self.of(deployment))
        logs = (self.kubectl("logs", name, "-c", "cert-reloader", check=False).stdout for name in found)
        return found and all(text in log for log in logs)

    def event(self, pod, kind, reason):
        """Wait for an Event in `kubectl describe pod`, and return its line."""
        line = re.compile(rf"^ +{kind} +{reason} .*", re.MULTILINE)
        return self.until(
            lambda: line.search(self.kubectl("describe", "pod", pod).stdout), f"{reason} on {pod}"
        )[0]

    def admit(self, **labels):
        """A dry run through the example webhook. None if it passed, else the API server's words."""
        metadata = {"name": "trial", "labels": {"webhook-cert-reloader/example": "true"} | labels}
        try:
            self.cluster.post(f"{self.namespace.path}/configmaps?dryRun=All", {"metadata": metadata})
        except Refused as error:
            return str(error)
        return None

    def describe(self):
        """For the report of a failed test."""
        parts = [self.kubectl("get", "pods", check=False).stdout]
        parts.append(self.kubectl("get", "events", "--field-selector=reason!=MissingClusterDNS").stdout)
        for pod in self.all():
            logs = "logs", pod["metadata"]["name"], "--all-containers", "--prefix", "--tail=20"
            parts.append(self.kubectl(*logs, "--ignore-errors", check=False).stdout)
        return "\n".join(parts)

    def close(self):
        """Stop the pods now, so that they do not slow the next test."""
        self.cluster.delete(self.namespace.path)
        self.cluster.delete(f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments")
        self.cluster.delete(f"{self.namespace.path}/pods?gracePeriodSeconds=1")


def owner(pod):
    return next((each["name"] for each in pod["metadata"].get("ownerReferences", [])), "")


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def address(pod):
    return pod["status"]["podIP"]

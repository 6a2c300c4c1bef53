"""A webhook's Deployment on an API server with no node. A thread stands in for its controller and kubelet."""

import base64
import ssl
import threading
from contextlib import suppress

from reloader.kube.resources import DEPLOYMENTS
from tests.audit.site import pod_spec
from tests.harness import certs
from tests.harness.cluster import Refused, unique

KEYS = "tls.crt", "tls.key", "ca.crt"
EVERYTHING = ["configmaps", "secrets", "pods", "deployments"]


class Workload:
    """Its server reads the Secret `tls` only when it is restarted, and a restart needs a pod's admission."""

    def __init__(self, site, leaf, ca_bundle, files=None, *, name="web", keys=KEYS, rotates=False, **fields):
        self.site, self.cluster, self.namespace = site, site.cluster, site.namespace
        self.keys, self._rotates = keys, rotates
        self.secret = f"{self.namespace.path}/secrets/tls"
        self.deployment = f"{DEPLOYMENTS.path(self.namespace.name)}/web"
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._first = self._context = site.context(leaf)
        # A context keeps one pair for each type of key, so each restart brings a new one.
        listening = site.context(leaf)
        listening.sni_callback = lambda tls, *_: setattr(tls, "context", self._context)
        if files:
            self.namespace.put_secret("tls", files)
        site.service(name, selector={"app": "web"})
        self._deploy()
        self.config = site.calls(name, site.listen(listening), ca_bundle, path="/lenient")
        rule = {
            "apiGroups": ["", "apps"],
            "apiVersions": ["v1"],
            "operations": ["*"],
            "resources": EVERYTHING,
        }
        self.hook = site.webhook("web", self.config, **{"rules": [rule], "objectSelector": {}} | fields)
        self.paths = [self.hook.path, self.secret, self.deployment]
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _deploy(self):
        template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec("tls")}
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        self.cluster.post(self.deployment.rpartition("/")[0], {"metadata": {"name": "web"}, "spec": spec})
        self._mark_rolled_out()
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "1"}
        labels = {"app": "web", "pod-template-hash": "1"}
        self._pod = {
            "metadata": {"generateName": "web-1-", "labels": labels, "ownerReferences": [owner]},
            "spec": pod_spec("tls") | {"serviceAccountName": self.site.account},
        }
        self.cluster.post(f"{self.namespace.path}/pods", self._pod)

    def _mark_rolled_out(self, seen=None):
        generation = (seen or self.cluster.get(self.deployment))["metadata"]["generation"]
        counts = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 1)
        self.cluster.patch(
            f"{self.deployment}/status", {"status": counts | {"observedGeneration": generation}}
        )

    def _run(self):
        while not self._stopped.wait(0.1):
            self.catch_up()

    def catch_up(self):
        with self._lock, suppress(Refused):
            seen = self.cluster.get(self.deployment)
            if self._rotates and self.files() == {}:
                self._rotate()
            if seen["status"]["observedGeneration"] != seen["metadata"]["generation"]:
                self.cluster.post(f"{self.namespace.path}/pods?dryRun=All", self._pod)
                if seen["spec"]["template"]["metadata"].get("annotations") and self.files():
                    self.load()
                self._mark_rolled_out(seen)

    def _rotate(self):
        ca = certs.new_ca()
        self.namespace.put_secret("tls", ca.issue(self.site.host("web")).files | {"ca.crt": ca.pem})
        self.site.trust(self.hook, ca)
        self.load()

    def files(self):
        secret = self.cluster.get(self.secret)
        return secret and {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}

    def load(self):
        files, path = self.files(), self.namespace.folder / unique("loaded")
        path.write_bytes(files[self.keys[0]] + files[self.keys[1]])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        self._context = context

    def begin_here(self):
        self._first = self._context

    def reset(self):
        with self._lock:
            self._context = self._first

    def works(self):
        self.catch_up()
        return self.hook.call() is None

    def close(self):
        self._stopped.set()
        self._thread.join()

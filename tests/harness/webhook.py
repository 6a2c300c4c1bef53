"""A fail-closed webhook behind the real API server, and a stream of admissions through it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reloader import CertWatcher
from tests.harness.certs import b64
from tests.harness.cluster import VALIDATING, Refused
from tests.harness.waiting import until


class _Handler(BaseHTTPRequestHandler):
    """HTTP/1.0, so it closes each connection. Keep-alive would hide a bad certificate."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        response = {"uid": request["uid"], "allowed": request["name"] != "denied"}
        body = json.dumps(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class TlsServer(ThreadingHTTPServer):
    """Allows every admission but that of an object named `denied`. With no context it speaks plain HTTP."""

    request_queue_size = 64

    def __init__(self, context, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """A client that refuses our certificate is for the test to judge."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Webhook(TlsServer):
    """A server that follows a cert directory through CertWatcher."""

    def __init__(self, cert_dir, port=0, **options):
        self.watcher = CertWatcher(cert_dir, **options).start()
        super().__init__(self.watcher.context, port)

    def __exit__(self, *_):
        super().__exit__()
        self.watcher.close()


class Registration:
    """A ValidatingWebhookConfiguration that calls each port for the ConfigMaps of one namespace.

    Only ConfigMaps labelled `admit` go through it, so that a broken webhook blocks nothing else.
    """

    def __init__(self, namespace, *ports, ca_bundle=b"", name=None):
        self._namespace, self._ports, name = namespace, ports, name or namespace.name
        webhooks = [
            {
                # The API server counts calls by this name, for as long as it runs.
                "name": f"replica-{index}.{namespace.name}.example.com",
                "clientConfig": {"url": f"https://127.0.0.1:{port}/validate", "caBundle": b64(ca_bundle)},
                "rules": [
                    {
                        "apiGroups": [""],
                        "apiVersions": ["v1"],
                        "operations": ["CREATE"],
                        "resources": ["configmaps"],
                    }
                ],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
                "objectSelector": {"matchLabels": {"admit": "true"}},
                "failurePolicy": "Fail",
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }
            for index, port in enumerate(ports)
        ]
        self.path = namespace.own(VALIDATING, {"metadata": {"name": name}, "webhooks": webhooks})
        self.reference = f"validatingwebhookconfiguration/{name}"

    def trust(self, *cas):
        value = b64(b"".join(ca.pem for ca in cas))
        paths = [f"/webhooks/{index}/clientConfig/caBundle" for index in range(len(self._ports))]
        self._namespace.cluster.patch(
            self.path, [{"op": "add", "path": path, "value": value} for path in paths]
        )

    def admit(self, name="allowed", through=None):
        """None if the admission passed, else the API server's words. `through` is another API server."""
        config_map = {"metadata": {"name": name, "labels": {"admit": "true"}}}
        try:
            (through or self._namespace.cluster).post(
                f"{self._namespace.path}/configmaps?dryRun=All", config_map
            )
        except Refused as error:
            return str(error)
        return None

    def wait_in_force(self):
        until(
            lambda: "denied the request" in (self.admit("denied") or ""),
            lambda: f"a denial: {self.admit('denied')}",
        )
        return self


class Load:
    """Calls `attempt` over and over in a thread. It has failed if it raises or returns a true value."""

    def __init__(self, attempt, pause=0.01):
        self.count, self.failures = 0, []
        self._attempt, self._pause, self._stop = attempt, pause, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def more(self, count=3):
        """Wait until some more attempts have been made."""
        goal = self.count + count
        until(lambda: self.count >= goal, "more requests")

    def _run(self):
        while not self._stop.wait(self._pause):
            try:
                failure = self._attempt()
            except Exception as error:
                failure = repr(error)
            if failure:
                self.failures.append(failure)
            self.count += 1

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

"""A webhook that someone else made, in real pods: it mounts its Secret, and reads the pair once."""

from tests.audit.shell import paste, printed
from tests.audit.site import Site
from tests.harness.certs import b64
from tests.harness.cluster import VALIDATING
from tests.harness.pods import OWN_SERVER

PORT = 9443
#: It denies an object named `denied`, and logs the headers of each GET. Probes use a port of their own.
SERVER = """
import http.server, json, os, signal, ssl, threading, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("GET", self.path, dict(self.headers), flush=True)
        self.send_error(404)

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.startswith("/validate"):
            return self.send_error(404)
        request = review.pop("request")
        verdict = {"uid": request["uid"], "allowed": request.get("name") != "denied"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": verdict}).encode())

    def log_message(self, *_):
        pass

class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        pass

def stop(*_):
    time.sleep(float(os.environ.get("LINGER", 1)))
    os._exit(0)

signal.signal(signal.SIGTERM, stop)
server = Server((os.environ.get("BIND", ""), 9443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=Server(("", 8080), Handler).serve_forever, daemon=True).start()
server.serve_forever()
"""


def deployment(name="web", replicas=1, source=SERVER, env=()):
    labels = {"app": "web", "role": name}
    container = {
        "name": "server",
        "image": OWN_SERVER["image"],
        "command": ["python", "-c", source],
        "env": list(env),
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


class StandIn:
    def __init__(self, pods):
        self.pods, self.namespace, self.cluster = pods, pods.namespace, pods.cluster
        self.site = Site(self.namespace)
        self.site.service("web", selector={"app": "web"}, ports=[{"port": 443, "targetPort": PORT}])
        self.host, self.folder = self.site.host("web"), self.namespace.folder
        self.path = f"{VALIDATING}/{self.namespace.name}"
        self.reference = f"validating/{self.namespace.name}"

    def deploy(self, name="web", **options):
        self.cluster.post(
            f"/apis/apps/v1/namespaces/{self.namespace.name}/deployments", deployment(name, **options)
        )
        return self.pods.rolled_out(name)

    def configuration(self, ca_bundle, resources=("configmaps",), name=None):
        """It fails closed on those resources of its own namespace."""
        rule = {
            "apiGroups": ["", "apps"],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
        }
        called = {"namespace": self.namespace.name, "name": "web", "path": "/validate"}
        webhook = {
            "name": f"{name or self.namespace.name}.example.com",
            "clientConfig": {"service": called, "caBundle": b64(ca_bundle)},
            "rules": [rule | {"resources": list(resources)}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace.name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 2,
        }
        return {"metadata": {"name": name or self.namespace.name}, "webhooks": [webhook]}

    def register(self, ca_bundle, resources=("configmaps",)):
        self.namespace.own(VALIDATING, self.configuration(ca_bundle, resources))

    def install(self, ca, leaf=None, resources=("configmaps",), **options):
        self.namespace.put_secret("tls", (leaf or ca.issue(self.host)).files | {"ca.crt": ca.pem})
        started = self.deploy(**options)
        self.wait_in_service(len(started))
        self.register(ca.pem, resources)
        return started

    def wait_in_service(self, count):
        def is_there():
            slices = self.cluster.get(
                f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace.name}/endpointslices"
            )
            endpoints = [endpoint for one in slices["items"] for endpoint in one["endpoints"] or []]
            return [endpoint["conditions"]["ready"] for endpoint in endpoints] == [True] * count

        self.pods.until(is_there, f"{count} endpoints")

    def admit(self, name="allowed"):
        """None if it passed, else the API server's words."""
        return self.site.attempt(
            "POST", f"{self.namespace.path}/configmaps?dryRun=All", {"metadata": {"name": name}}
        )

    def until(self, words="denied the request"):
        """By default, until it is in force and works."""
        self.pods.until(
            lambda: words in (self.admit("denied") or ""), lambda: f"{words}: {self.admit('denied')}"
        )

    def audit(self, *arguments):
        status, (found,) = self.site.audit(self.reference, *arguments)
        return status, found

    def follow_the_fix(self, check=True, **variables):
        report, commands = printed(self.site.kubeconfig, self.folder, self.reference)
        print(report)
        return commands, paste(commands, self.folder, check, **variables)

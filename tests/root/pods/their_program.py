"""Stands in for another project's webhook. It runs in a pod, with a JSON object of settings as its argument.

`reads` is how it gets its pair: `once`, from its `mount` at each handshake, or from the `api`. With `job` it
is one of certgen's two Jobs instead.
"""

import base64
import http.server
import json
import os
import signal
import socket
import ssl
import sys
import threading
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SETTINGS = json.loads(sys.argv[1])
CERT, KEY, CA = SETTINGS["keys"]
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
API = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
API_CONTEXT = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
PEM = serialization.Encoding.PEM
LEASE_SECONDS = 4
is_stopping = False


def call(method, path, body=None):
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/json",
        "User-Agent": "kube-webhook-certgen" if "job" in SETTINGS else "their-program",
    }
    request = urllib.request.Request(API + path, body and json.dumps(body).encode(), headers, method=method)
    with urllib.request.urlopen(request, context=API_CONTEXT) as reply:
        return json.load(reply)


def values(secret):
    return {name: base64.b64decode(value) for name, value in secret["data"].items()}


def mounted():
    while True:
        folder = Path("/tls/..data").resolve()
        try:
            return {name: (folder / name).read_bytes() for name in (CERT, KEY, CA)}
        except FileNotFoundError:  # The kubelet has just swapped the folder.
            continue


def context(files, protocol, *, verifies):
    result, pair = ssl.SSLContext(protocol), os.memfd_create("pair")
    os.write(pair, files[CERT] + files[KEY])
    result.load_cert_chain(f"/proc/self/fd/{pair}")
    os.close(pair)
    if verifies:
        result.load_verify_locations(cadata=files[CA].decode())
        result.verify_mode = ssl.CERT_REQUIRED
    return result


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        verdict = {"uid": request["uid"], "allowed": request.get("name") != "denied"}
        self.answer(review | {"response": verdict}, closes=is_stopping or not self.path.startswith("/kept"))

    def do_GET(self):
        """`/ADDRESS` calls that peer, each verifying the other, and answers with the error or null."""
        error = None
        try:
            if peer := self.path[1:]:
                client = context(mounted(), ssl.PROTOCOL_TLS_CLIENT, verifies=True)
                with client.wrap_socket(
                    socket.create_connection((peer, 9444)), server_hostname=SETTINGS["host"]
                ) as tls:
                    tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
                    error = None if tls.recv(100) else "it closed the connection"
        except OSError as failure:
            error = repr(failure)
        self.answer(error, closes=True)

    def answer(self, content, *, closes):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close" if closes else "keep-alive")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port, files=None, *, verifies=False):
        super().__init__(("", port), Handler)
        self._files, self._verifies = files, verifies
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, connection, address):
        if self._files:
            server = context(self._files(), ssl.PROTOCOL_TLS_SERVER, verifies=self._verifies)
            connection = server.wrap_socket(connection, server_side=True)
        with connection:
            super().finish_request(connection, address)

    def handle_error(self, *_):
        pass


def inject(ca_bundle):
    configuration, wanted = call("GET", SETTINGS["configuration"]), base64.b64encode(ca_bundle).decode()
    if any(each["clientConfig"].get("caBundle") != wanted for each in configuration["webhooks"]):
        for each in configuration["webhooks"]:
            each["clientConfig"]["caBundle"] = wanted
        call("PUT", SETTINGS["configuration"], configuration)


def holds_the_lease():
    lease, now, me = call("GET", SETTINGS["lease"]), datetime.now(UTC), socket.gethostname()
    spec = lease["spec"]
    has_lapsed = now - datetime.fromisoformat(spec["renewTime"]) > timedelta(seconds=LEASE_SECONDS)
    if spec["holderIdentity"] != me and not has_lapsed:
        return False
    spec |= {"holderIdentity": me, "renewTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"}
    call("PUT", SETTINGS["lease"], lease)
    return True


def rotate(secret):
    """As cert-controller: it keeps a CA that is first in ca.crt and matches ca.key, and that CA's leaf."""
    files = values(secret)
    ca, key = (
        x509.load_pem_x509_certificate(files[CA]),
        serialization.load_pem_private_key(files["ca.key"], None),
    )
    if ca.public_key() != key.public_key():
        ca, key = certificate("a new CA", None, None)
        files |= {CA: ca.public_bytes(PEM), "ca.key": key_pem(key)}
    try:
        x509.load_pem_x509_certificate(files[CERT]).verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        leaf, leaf_key = certificate("a new leaf", ca, key)
        files |= {CERT: leaf.public_bytes(PEM), KEY: key_pem(leaf_key)}
        call("PUT", SETTINGS["secret"], secret | {"data": encoded(files)})
    inject(files[CA])


def renew_if_ending(secret):
    """As knative/pkg: it makes a new CA and leaf once the leaf has less than a day left."""
    end = x509.load_pem_x509_certificate(values(secret)[CERT]).not_valid_after_utc
    if end - datetime.now(UTC) < timedelta(days=1):
        call("PUT", SETTINGS["secret"], secret | {"data": new_pair()})


def certgen(job):
    """The first Job keeps any Secret that it finds, and the second copies its CA."""
    if job == "patch":
        inject(values(call("GET", SETTINGS["secret"]))[CA])
        return
    secrets, _, name = SETTINGS["secret"].rpartition("/")
    try:
        call("POST", secrets, {"metadata": {"name": name}, "data": new_pair()})
    except urllib.error.HTTPError as error:
        if error.code != 409:
            raise


def new_pair():
    ca, ca_key = certificate("a new CA", None, None)
    leaf, key = certificate("a new leaf", ca, ca_key)
    return encoded({CERT: leaf.public_bytes(PEM), KEY: key_pem(key), CA: ca.public_bytes(PEM)})


def encoded(files):
    return {name: base64.b64encode(value).decode() for name, value in files.items()}


def certificate(name, ca, ca_key):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    validity = now - timedelta(hours=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(ca.subject if ca else subject, subject, key.public_key(), 1, *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca=ca is None, path_length=None), critical=True)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.DNSName(SETTINGS["host"])]), critical=False
    )
    return builder.sign(ca_key or key, hashes.SHA256()), key


def key_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def stop(*_):
    global is_stopping
    is_stopping = True
    threading.Timer(8, os._exit, [0]).start()


def main():
    signal.signal(signal.SIGTERM, stop)
    reads = SETTINGS["reads"]
    held = values(call("GET", SETTINGS["secret"])) if reads == "api" else mounted()
    Server(9443, mounted if reads == "mount" else lambda: held)
    Server(9444, mounted, verifies=True)
    Server(8080)
    while reads != "once":
        time.sleep(0.3)
        try:
            secret = call("GET", SETTINGS["secret"])
            held = values(secret)
            if reads == "api" and not is_stopping and holds_the_lease():
                inject(held[CA])
                renew_if_ending(secret)
            is_turned_on = secret["metadata"].get("annotations", {}).get("rotator") == "on"
            if is_turned_on or "--disable-cert-rotation=false" in sys.argv:
                rotate(secret)
        except urllib.error.HTTPError as error:  # Mostly a conflict with the other replica.
            print(error, flush=True)
    threading.Event().wait()


certgen(SETTINGS["job"]) if "job" in SETTINGS else main()

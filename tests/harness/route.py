"""The way from the real API server to a webhook, on which a test chooses kept or fresh connections."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.harness.certs import b64
from tests.harness.waiting import until
from tests.harness.webhook import Registration


class Route(ThreadingTCPServer):
    """A Service that passes bytes to a port, unread, and counts the connections.

    The API server speaks HTTP/1.1 to a Service, as in a cluster. To a URL on loopback it would offer
    HTTP/2, which survives a server's closing of an idle connection and so hides that fault.
    """

    daemon_threads = True

    def __init__(self, namespace, port, ca):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.hostname = port, f"webhook.{namespace.name}.svc"
        self.opened, self.open = 0, set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

        spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
        namespace.cluster.post(f"{namespace.path}/services", {"metadata": {"name": "webhook"}, "spec": spec})
        service = {"namespace": namespace.name, "name": "webhook", "port": self.server_address[1]}
        client = {"service": service | {"path": "/validate"}, "caBundle": b64(ca.pem)}
        self.registration = Registration(namespace, port)
        namespace.cluster.patch(
            self.registration.path, [{"op": "replace", "path": "/webhooks/0/clientConfig", "value": client}]
        )

    def admit(self):
        """On the connection that the API server has kept, if it has one."""
        return self.registration.admit()

    def admit_afresh(self):
        for connection in list(self.open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        self.wait_closed()
        return self.admit()

    def wait_closed(self):
        until(lambda: not self.open, "the API server to close its connections")

    def process_request(self, request, client_address):
        self.opened += 1
        self.open.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self.open.discard(request)
        super().close_request(request)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as webhook:
            threading.Thread(target=_copy, args=[webhook, self.request], daemon=True).start()
            _copy(self.request, webhook)


def _copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)

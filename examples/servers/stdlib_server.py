"""python stdlib_server.py"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from policy import CERT_DIR, HOST, PORT, exit_on_sigterm, review

from reloader import CertWatcher


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections.
    disable_nagle_algorithm = True  # Or each body waits for the acknowledgement of its headers.

    def do_POST(self) -> None:
        admission = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(review(admission)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    exit_on_sigterm()
    with CertWatcher(CERT_DIR) as watcher, ThreadingHTTPServer((HOST, PORT), Handler) as server:
        # Each handshake then runs in its connection's thread, where a slow client blocks no other.
        server.socket = watcher.context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        server.serve_forever()

"""A gRPC server on a Secret's pair, on grpcio 1.49 or later. It needs `list` and `watch` on that Secret."""

import logging
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from reloader.embedded import SecretWatcher

watcher = SecretWatcher("echo-tls")


def in_service() -> grpc.ServerCertificateConfiguration:
    """gRPC takes no SSLContext, and asks this before each handshake."""
    pem = watcher.pem()
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)])


def new_server(address: str) -> tuple[grpc.Server, int]:
    """Returns the port too. The watcher must have started."""
    echo = {"Say": grpc.unary_unary_rpc_method_handler(lambda message, _context: message)}
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Echo", echo)])
    port = server.add_secure_port(address, grpc.dynamic_ssl_server_credentials(in_service(), in_service))
    return server, port


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # This also ends the wait for a first pair.
    with watcher:
        server, _ = new_server("[::]:9443")
        server.start()
        try:
            server.wait_for_termination()
        finally:
            server.stop(grace=5).wait()

"""Ask a TLS server which chain it serves."""

import socket
import ssl

from reloader.errors import Reason, ReloaderError
from reloader.pki import pem
from reloader.pki.go.certificate import Parsed
from reloader.tls.contexts import sent_chain

TIMEOUT_SECONDS = 5.0


def served_chain(host: str, port: int, server_name: str | None = None) -> tuple[Parsed, ...]:
    """Blocks. Nothing is sent after the handshake and nothing is trusted, so nothing is verified."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        connection = socket.create_connection((host, port), TIMEOUT_SECONDS)
    except OSError as error:
        raise ReloaderError(
            Reason.NOT_LISTENING,
            f"nothing answers on {host}:{port} ({error.strerror or error})",
            "start the server, or correct RELOADER_PROBE_ADDRESS",
        ) from error
    cause, chain = "no certificate", []
    try:
        with (
            connection,
            context.wrap_socket(
                connection, server_hostname=server_name, do_handshake_on_connect=False
            ) as tls,
        ):
            try:
                tls.do_handshake()
            finally:
                # A TLS 1.2 server that wants a client certificate refuses us, but after showing its own.
                chain = sent_chain(tls)
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror or str(error)
    if not chain:
        raise ReloaderError(
            Reason.HANDSHAKE_FAILED,
            f"the handshake with {host}:{port} failed ({cause})",
            "check that this port serves TLS",
        )
    return pem.read_cas(pem.write_certificates(chain), "the served chain")

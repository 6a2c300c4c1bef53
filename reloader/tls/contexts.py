"""Build SSLContexts from pairs held in memory."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reloader.errors import CertificateError, Reason
from reloader.pki.anchors import for_openssl
from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair
from reloader.pki.pem import write_certificates

_MFD_CLOEXEC = 1


def server_context(pair: Pair, client_ca: Sequence[Certificate] = ()) -> ssl.SSLContext:
    """Build a context for TLS 1.2 or later. With `client_ca`, a client must show a certificate from it."""
    context = loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pair, for_openssl(client_ca))
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def loaded(context: ssl.SSLContext, pair: Pair | None, ca: Sequence[Certificate]) -> ssl.SSLContext:
    # From Python 3.13 create_default_context is strict, and refuses old cluster CAs that have no key
    # identifiers. Go takes those, and takes an intermediate as an anchor.
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if ca:
            context.load_verify_locations(cadata=write_certificates(ca).decode())
        if pair:
            with as_file(pair.cert_pem + pair.key_pem) as path:
                context.load_cert_chain(path)
    except ssl.SSLError as error:
        raise CertificateError(
            Reason.MALFORMED, f"OpenSSL refuses the certificate ({error.reason})", "issue it again"
        ) from error
    return context


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """Yield a path to `content`, for OpenSSL, which loads keys from files only.

    On Linux the file is anonymous memory: no key reaches a disk, and a read-only root is no obstacle.
    """
    if sys.platform == "linux":
        with os.fdopen(_memory_file(), "wb") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        # The file is closed before use, since Windows lets nobody else open a temporary file that is open.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pem")
            path.write_bytes(content)
            yield str(path)


def _memory_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("pem")
    import ctypes  # A Python that was built against an old C library, as conda-forge's is, lacks the call.

    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"pem", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def sent_chain(tls: ssl.SSLSocket | ssl.SSLObject) -> list[bytes]:
    """Return the DER of what the peer sent, verified or not, even if the handshake then failed."""
    if sys.version_info >= (3, 13):
        return list(tls.get_unverified_chain())
    chain = tls._sslobj.get_unverified_chain() or []  # type: ignore[union-attr]
    return [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain]

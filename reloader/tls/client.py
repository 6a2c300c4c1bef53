"""A client's SSLContext that accepts the servers that Go accepts.

OpenSSL tries only one of the CAs that share a subject, and takes a leaf that has its CA's subject for
self-signed. Python's `ssl` cannot overrule it within a handshake. So when OpenSSL refuses a chain that Go
accepts, that handshake fails, and `pki/go/` verifies the later ones. `kube/connector.py` connects again.
"""

import ssl
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from reloader.errors import CertificateError
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import Certificate, parse_chain
from reloader.pki.pair import Pair
from reloader.pki.paths import find_paths
from reloader.tls.contexts import loaded, sent_chain


class ClientContext(ssl.SSLContext):
    """Verifies the server's chain and name against `ca`, or the system's roots if that is empty."""

    def __new__(cls, *_args: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, ca: Sequence[Certificate], pair: Pair | None = None) -> None:
        self._ca, self._pair = ca, pair
        #: The context in which OpenSSL leaves the chain to us, once a server has needed that.
        self._unverified: ssl.SSLContext | None = None
        self.sslobject_class = _VerifiedByOpenssl
        loaded(self, pair, ca)
        if not ca:
            self.load_default_certs()

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *args: Any, **kwargs: Any
    ) -> ssl.SSLObject:
        if self._unverified is None:
            return super().wrap_bio(incoming, outgoing, *args, **kwargs)
        tls = self._unverified.wrap_bio(incoming, outgoing, *args, **kwargs)
        vars(tls).update(refusal=self._refusal, discard_output=outgoing.read)
        return tls

    def _fall_back(self, refused: ssl.SSLObject) -> None:
        if self._unverified is None and not self._refusal(refused):
            context = loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._pair, ())
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            context.options |= ssl.OP_NO_RENEGOTIATION  # It could bring a chain that nobody verifies.
            context.sslobject_class = _VerifiedAsGo
            self._unverified = context

    @cached_property
    def _roots(self) -> Sequence[Certificate]:
        if not self._ca and (path := ssl.get_default_verify_paths().cafile):
            return certificates_in(Path(path).read_bytes())
        return self._ca

    def _refusal(self, tls: ssl.SSLObject) -> str | None:
        """Return why Go would refuse the server, or None."""
        try:
            chain = parse_chain(sent_chain(tls))
        except CertificateError as error:
            return error.cause
        if not chain:
            return "it sent no certificate"
        paths = find_paths(chain, self._roots)
        if not any(path.is_certain for path in paths.found):
            return paths.obstacle or "no trusted CA signed it"
        if not paths.valid_at(datetime.now(UTC)):
            return "it or its CA has expired, or is not valid yet"
        if not chain[0].covers(tls.server_hostname or ""):
            return f"it is not valid for {tls.server_hostname!r}"
        return None


class _VerifiedByOpenssl(ssl.SSLObject):
    context: ClientContext

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLCertVerificationError:
            self.context._fall_back(self)
            raise


class _VerifiedAsGo(ssl.SSLObject):
    """Verifies the chain with `pki/go/`. OpenSSL still checks that the server holds the leaf's key."""

    refusal: Callable[[ssl.SSLObject], str | None]
    discard_output: Callable[[], object]

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError:  # This mostly means that it waits for the server.
            if sent_chain(self):  # In TLS 1.2 our certificate goes out before the handshake ends.
                self._verify()
            raise
        self._verify()

    def _verify(self) -> None:
        if why := self.refusal(self):
            self.discard_output()  # It holds our certificate.
            error = ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"certificate verify failed: {why}")
            error.verify_message = why
            raise error from None

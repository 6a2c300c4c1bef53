"""Authenticate client certificates against a CA file that may change."""

import logging
import ssl
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from reloader.errors import CertificateError, ConfigError, ReloaderError
from reloader.files import Followed, read_files
from reloader.pki.certificate import CLIENT_AUTH, Certificate, parse_chain
from reloader.pki.loading import check_loadable
from reloader.pki.paths import find_paths
from reloader.pki.pem import read_cas
from reloader.proxy.auth.identity import Identity
from reloader.proxy.refusals import Refusal, RefusalReason
from reloader.tls.contexts import sent_chain

log = logging.getLogger(__name__)

# The caller chooses its chain, and each certificate in it costs signature checks.
MAX_CHAIN = 5

Roots = tuple[Certificate, ...]


class ClientCa:
    """The CAs in a file. Raises ConfigError if there are none at the start."""

    def __init__(self, path: Path | None) -> None:
        self._path = name = str(path or "")
        paths = [name] if path else []
        self._file = Followed(
            paths, partial(read_files, paths), lambda contents: read_cas(contents[name], name) if path else ()
        )
        self._found = self._file.read()
        if isinstance(self._found, ReloaderError):
            raise ConfigError.of(self._found.fault.about("RELOADER_CLIENT_CA_FILE"))

    def roots(self) -> Roots:
        """Return the CAs, as the same tuple until the file changes. While the file is bad there are none."""
        if self._file.stamps.changed() and (found := self._file.read()) is not self._found:
            self._found = found
            if isinstance(found, ReloaderError):
                log.error("RELOADER_CLIENT_CA_FILE: %s; no client certificate counts until then", found)
            else:
                log.info("read %d client CAs from %s", len(found), self._path)
        return () if isinstance(self._found, ReloaderError) else self._found


@dataclass(frozen=True)
class _Verified:
    identity: Identity
    roots: Roots
    since: datetime
    until: datetime


class PeerCertificate:
    """The chain that a connection's client presented. The connection can outlive both it and its CA."""

    def __init__(self, chain: list[bytes]) -> None:
        self._chain = chain
        self._verified: _Verified | None = None

    def identify(self, roots: Roots, now: datetime) -> Identity:
        """Return who the client is. Its chain is verified again if the roots change or part of it expires."""
        verified = self._verified
        if not (verified and verified.roots is roots and verified.since <= now <= verified.until):
            verified = self._verified = self._verify(roots, now)
        return verified.identity

    def _verify(self, roots: Roots, now: datetime) -> _Verified:
        if len(self._chain) > MAX_CHAIN:
            raise Refusal(RefusalReason.BAD_CERTIFICATE, f"the chain is too long; send {MAX_CHAIN} at most")
        try:
            chain = parse_chain(self._chain)
            check_loadable(chain[0], "the chain")
        except CertificateError:
            raise Refusal(
                RefusalReason.BAD_CERTIFICATE, "the certificate is malformed; get a new one"
            ) from None
        paths = find_paths(chain, roots, CLIENT_AUTH).valid_at(now)
        if not paths:
            raise Refusal(
                RefusalReason.BAD_CERTIFICATE,
                "the certificate has expired, is not valid yet, or is not from a CA in force; get a new one",
            )
        return _Verified(
            Identity.of_subject(chain[0].as_x509.subject), roots, now, max(path.not_after for path in paths)
        )


def peer_certificate(tls: ssl.SSLObject) -> PeerCertificate | None:
    leaf = tls.getpeercert(binary_form=True)
    return PeerCertificate(sent_chain(tls) or [leaf]) if leaf else None

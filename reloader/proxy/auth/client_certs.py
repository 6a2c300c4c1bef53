"""Authenticate client certificates against a CA file that may change."""

import logging
import ssl
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from reloader.errors import CertificateError, ConfigError
from reloader.files import read_file, stamp
from reloader.pki.go.certificate import Parsed, parse
from reloader.pki.go.der import Malformed
from reloader.pki.go.verify import CLIENT_AUTH
from reloader.pki.loading import load
from reloader.pki.paths import find_paths
from reloader.pki.pem import read_cas
from reloader.proxy.auth.identity import Identity
from reloader.proxy.refusals import Refusal, RefusalReason
from reloader.tls.contexts import sent_chain

log = logging.getLogger(__name__)

# The caller chooses its chain, and each certificate in it costs signature checks.
MAX_CHAIN = 5

Roots = tuple[Parsed, ...]


class ClientCa:
    """The CAs in a file. Raises ConfigError if there are none at the start."""

    def __init__(self, path: Path | None) -> None:
        self._path = str(path or "")
        self._seen = stamp(self._path)
        self._roots = self._read() if path else ()

    def roots(self) -> Roots:
        """The same tuple until the file changes. A file that turns bad trusts nobody."""
        if self._path and (seen := stamp(self._path)) != self._seen:
            self._seen = seen
            try:
                self._roots = self._read()
                log.info("read %d client CAs from %s", len(self._roots), self._path)
            except ConfigError as error:
                self._roots = ()
                log.error("%s; no client certificate counts until then", error)
        return self._roots

    def _read(self) -> Roots:
        try:
            return read_cas(read_file(self._path), self._path)
        except OSError as error:
            raise ConfigError(
                f"RELOADER_CLIENT_CA_FILE: cannot read {self._path}: {error.strerror}", "put the CAs there"
            ) from error
        except CertificateError as error:
            raise ConfigError(f"RELOADER_CLIENT_CA_FILE: {error.cause}", error.remedy) from error


@dataclass(frozen=True)
class _Verified:
    identity: Identity
    roots: Roots
    since: datetime
    until: datetime


class PeerCertificate:
    """What the caller on one connection showed. A connection can outlive both it and its CA."""

    def __init__(self, chain: list[bytes]) -> None:
        self._chain = chain
        self._verified: _Verified | None = None

    def identify(self, roots: Roots, now: datetime) -> Identity:
        """Signatures are checked again only when the roots change or some certificate expires."""
        verified = self._verified
        if not (verified and verified.roots is roots and verified.since <= now <= verified.until):
            verified = self._verified = self._verify(roots, now)
        return verified.identity

    def _verify(self, roots: Roots, now: datetime) -> _Verified:
        if len(self._chain) > MAX_CHAIN:
            raise Refusal(RefusalReason.BAD_CERTIFICATE, f"the chain is too long; send {MAX_CHAIN} at most")
        try:
            subject = load(parse(self._chain[0]), "the chain").subject
        except (Malformed, CertificateError):
            raise Refusal(
                RefusalReason.BAD_CERTIFICATE, "the certificate is malformed; get a new one"
            ) from None
        paths = find_paths(self._chain, roots, CLIENT_AUTH).vouch_at(now)
        if not paths:
            raise Refusal(
                RefusalReason.BAD_CERTIFICATE,
                "the certificate has expired, is not valid yet, or is not from a CA in force; get a new one",
            )
        return _Verified(Identity.of_subject(subject), roots, now, max(path.not_after for path in paths))


def peer_certificate(tls: ssl.SSLObject) -> PeerCertificate | None:
    leaf = tls.getpeercert(binary_form=True)
    return PeerCertificate(sent_chain(tls) or [leaf]) if leaf else None

"""Authenticate client certificates against a CA file that may change."""

import logging
import ssl
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cryptography import x509

from reloader import certdir
from reloader.errors import CertificateError, ConfigError
from reloader.pki.issue import CLIENT_AUTH
from reloader.pki.pem import UNPARSABLE, read_certificates
from reloader.pki.verify import anchors
from reloader.proxy.identity import Identity
from reloader.proxy.refusals import Cause, Refusal
from reloader.tls.contexts import sent_chain

log = logging.getLogger(__name__)

# The caller chooses its chain, and each certificate in it costs signature checks.
MAX_CHAIN = 5

Roots = tuple[x509.Certificate, ...]


class ClientCa:
    """The CAs in a file. Raises ConfigError if there are none at the start."""

    def __init__(self, path: Path | None) -> None:
        self._path = str(path or "")
        self._seen = certdir.identity(self._path)
        self._roots = self._read() if path else ()

    def roots(self) -> Roots:
        """The same tuple until the file changes. A file that turns bad trusts nobody."""
        if self._path and (seen := certdir.identity(self._path)) != self._seen:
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
            return tuple(read_certificates(certdir.read_file(self._path), self._path))
        except OSError as error:
            raise ConfigError(
                f"RELOADER_CLIENT_CA_FILE: cannot read {self._path}: {error.strerror}; put the CAs there"
            ) from error
        except CertificateError as error:
            raise ConfigError(f"RELOADER_CLIENT_CA_FILE: {error}") from error


@dataclass(frozen=True)
class _Verdict:
    identity: Identity
    roots: Roots
    since: datetime
    until: datetime


class PeerCertificate:
    """What the caller on one connection showed. A connection can outlive both it and its CA."""

    def __init__(self, chain: list[bytes]) -> None:
        self._chain = chain
        self._verdict: _Verdict | None = None

    def identify(self, roots: Roots, now: datetime) -> Identity:
        """Signatures are checked again only when the roots change or some certificate expires."""
        verdict = self._verdict
        if not (verdict and verdict.roots is roots and verdict.since <= now <= verdict.until):
            verdict = self._verdict = self._verify(roots, now)
        return verdict.identity

    def _verify(self, roots: Roots, now: datetime) -> _Verdict:
        if len(self._chain) > MAX_CHAIN:
            raise Refusal(Cause.BAD_CERTIFICATE, f"the chain is too long; send {MAX_CHAIN} at most")
        try:
            chain = [x509.load_der_x509_certificate(der) for der in self._chain]
            subject, trusted = chain[0].subject, anchors(chain, roots, now, CLIENT_AUTH)
            ends = [each.not_valid_after_utc for each in (*chain, *trusted)]
        except UNPARSABLE:
            raise Refusal(Cause.BAD_CERTIFICATE, "the certificate is malformed; get a new one") from None
        if not trusted:
            raise Refusal(
                Cause.BAD_CERTIFICATE,
                "the certificate has expired, is not valid yet, or is not from a CA in force; get a new one",
            )
        return _Verdict(Identity.of_subject(subject), roots, now, min(end for end in ends if end >= now))


def peer_certificate(tls: ssl.SSLObject) -> PeerCertificate | None:
    leaf = tls.getpeercert(binary_form=True)
    return PeerCertificate(sent_chain(tls) or [leaf]) if leaf else None

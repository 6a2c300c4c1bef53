"""The CA, kept in step with its two files."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from cryptography import x509

from reloader.errors import CertificateError, ConfigError, Reason
from reloader.files import FileStamp, read_file, stamp
from reloader.pki.info import allows, rfc3339, signs_certificates
from reloader.pki.issue import sign_leaf
from reloader.pki.loading import UNPARSABLE
from reloader.pki.pair import Pair, read_pair
from reloader.pki.pem import write_certificates
from reloader.signer.reasons import Breach, Objection
from reloader.signer.request import SigningRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SigningCa:
    """A CA that may sign leaves for one purpose."""

    pair: Pair
    purpose: x509.ObjectIdentifier

    @cached_property
    def intermediates(self) -> bytes:
        """The PEM that must follow a leaf for it to verify against the root."""
        return write_certificates(each for each in self.pair.chain if each.subject != each.issuer)

    def date_fault(self, now: datetime) -> CertificateError | None:
        info = self.pair.info
        if now >= info.not_after:
            return CertificateError(
                Reason.EXPIRED, f"the CA expired at {rfc3339(info.not_after)}", "renew it"
            )
        if now < info.not_before:
            return CertificateError(
                Reason.NOT_YET_VALID,
                f"the CA is not valid until {rfc3339(info.not_before)}",
                "wait, or check the clocks",
            )
        return None

    def sign(self, request: SigningRequest, max_lifetime: timedelta, now: datetime) -> x509.Certificate:
        try:
            return sign_leaf(
                self.pair,
                request.key,
                subject=request.subject,
                usages=[self.purpose],
                names=request.names,
                lifetime=min(request.lifetime or max_lifetime, max_lifetime),
                now=now,
            )
        except UNPARSABLE:  # cryptography reads some values that it will not write.
            raise Breach(Objection.MALFORMED, "its subject cannot be encoded; use UTF8String") from None


class CaFiles:
    """Files that cannot be used, such as half of an update, leave the last good CA in use."""

    def __init__(self, cert_file: Path, key_file: Path, purpose: x509.ObjectIdentifier) -> None:
        """Blocks. Raises ConfigError unless the files hold a CA, though it need not be in date."""
        self._paths = str(cert_file), str(key_file)
        self._purpose = purpose
        self._reading = asyncio.Lock()
        self._seen = self._stamps()
        try:
            self.in_use = self._read()
        except CertificateError as error:
            raise ConfigError(
                f"RELOADER_CA_CERT_FILE and RELOADER_CA_KEY_FILE hold no CA: {error.cause}", error.remedy
            ) from None
        self._on_disk: SigningCa | CertificateError = self.in_use
        #: Why the files cannot be used, if they cannot.
        self.fault: CertificateError | None = None

    async def current(self, now: datetime) -> SigningCa:
        """The CA to sign with, by the files as they are now. Raises CertificateError if none is in date."""
        await self.refresh(now)
        if fault := self.in_use.date_fault(now):
            raise fault
        return self.in_use

    async def refresh(self, now: datetime) -> None:
        async with self._reading:
            # Taken before the read, so that a change during it causes another.
            stamps = self._stamps()
            if stamps != self._seen or (self.fault and self.fault.reason is Reason.DISK_ERROR):
                try:
                    self._on_disk = await asyncio.to_thread(self._read)
                except CertificateError as error:
                    self._on_disk = error
                self._seen = stamps
        self._adopt(self._on_disk, now)

    def _adopt(self, found: SigningCa | CertificateError, now: datetime) -> None:
        fault = found.date_fault(now) if isinstance(found, SigningCa) else found
        if fault and str(fault) != str(self.fault):
            log.error(
                "cannot use the CA files: %s; keeping the CA %s",
                fault,
                self.in_use.pair.info,
                extra={"reason": fault.reason},
            )
        self.fault = fault
        if isinstance(found, SigningCa) and not fault and found is not self.in_use:
            if found != self.in_use:
                log.info("the CA files changed; signing with the CA %s", found.pair.info)
            self.in_use = found

    def _stamps(self) -> list[FileStamp]:
        return [stamp(path) for path in self._paths]

    def _read(self) -> SigningCa:
        cert, key = self._paths
        try:
            files = {path: read_file(path) for path in self._paths}
        except OSError as error:
            raise CertificateError(
                Reason.DISK_ERROR,
                f"{error.filename} cannot be read: {error.strerror}",
                "check the mount and its permissions",
            ) from error
        pair = read_pair(files, cert=cert, key=key, as_ca=True)
        if not signs_certificates(pair.leaf):
            raise CertificateError(
                Reason.BAD_CONFIG, f"{cert} may not sign certificates", "it needs CA:TRUE and keyCertSign"
            )
        if not all(allows(each, self._purpose) for each in pair.chain):
            raise CertificateError(
                Reason.BAD_CONFIG,
                f"the extended key usage of {cert} rules out what RELOADER_POLICY issues",
                "use another CA",
            )
        return SigningCa(pair, self._purpose)

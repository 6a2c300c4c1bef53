"""The CA, kept in step with its two files."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path

from reloader.errors import ConfigError, Fault, ReloaderError
from reloader.files import Contents, Followed, read_files
from reloader.pki.ca import CaChain, signing_fault
from reloader.pki.certificate import Certificate
from reloader.pki.issue import sign_leaf
from reloader.pki.loading import UNPARSABLE
from reloader.pki.pair import Pair, PartNames, read_pair
from reloader.pki.pem import write_certificates
from reloader.signer.reasons import Breach, Objection
from reloader.signer.request import SigningRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SigningCa:
    """A CA that may sign leaves for one purpose."""

    pair: Pair
    purpose: str
    chain: CaChain

    @cached_property
    def intermediates(self) -> bytes:
        """The PEM that must follow a leaf for it to verify against the root."""
        return write_certificates(each for each in self.pair.chain if not each.is_self_issued)

    def date_fault(self, now: datetime) -> Fault | None:
        return self.chain.date_fault(now)

    def check_names(self, request: SigningRequest, now: datetime) -> None:
        """Raise Breach if the CA's name constraints rule out one of the request's names."""
        if constraint := self.chain.broken_constraint(request.names, now):
            raise Breach(Objection.WRONG_NAMES, f"{constraint}; leave that name out")

    def sign(self, request: SigningRequest, max_lifetime: timedelta, now: datetime) -> Certificate:
        left = self.chain.first_to_end(now).not_after - now
        try:
            return sign_leaf(
                self.pair,
                request.key,
                subject=request.subject,
                usages=[self.purpose],
                names=request.names,
                lifetime=min(request.lifetime or max_lifetime, max_lifetime, left),
                now=now,
            )
        except UNPARSABLE:  # cryptography reads some values that it will not write.
            raise Breach(Objection.MALFORMED, "its subject cannot be encoded; use UTF8String") from None


class CaFiles:
    """Follows the CA's files. If they cannot be used, as in mid-update, the last good CA stays in use."""

    def __init__(self, cert_file: Path, key_file: Path, purpose: str) -> None:
        """Read the files, which blocks. Raise ConfigError unless they hold a CA, in date or not."""
        self._paths = str(cert_file), str(key_file)
        self._purpose = purpose
        self._reading = asyncio.Lock()
        self._files = Followed(self._paths, partial(read_files, self._paths), self._parse)
        self._on_disk = found = self._files.read()
        if isinstance(found, ReloaderError):
            raise ConfigError.of(
                found.fault.about("RELOADER_CA_CERT_FILE and RELOADER_CA_KEY_FILE hold no CA")
            )
        self.in_use = found
        #: Why the files cannot be used, if they cannot.
        self.fault: Fault | None = None

    async def refresh(self, now: datetime) -> None:
        """Bring `in_use` and `fault` up to date with the files."""
        async with self._reading:
            if self._files.stamps.changed():
                self._on_disk = await asyncio.to_thread(self._files.read)
        self._adopt(self._on_disk, now)

    def _adopt(self, found: SigningCa | ReloaderError, now: datetime) -> None:
        fault = found.date_fault(now) if isinstance(found, SigningCa) else found.fault
        if fault and fault != self.fault:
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

    def _parse(self, contents: Contents) -> SigningCa:
        cert, key = self._paths
        pair = read_pair(contents, PartNames(cert, key, None), as_ca=True)
        if fault := signing_fault(pair, cert, self._purpose):
            raise ConfigError.of(fault)
        return SigningCa(pair, self._purpose, CaChain.of(pair, cert, self._purpose))

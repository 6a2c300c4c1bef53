"""One CertificateSigningRequest at a time: make it, wait for it, and remember it across restarts."""

import asyncio
import base64
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from reloader.enroll.decide import issued_fault
from reloader.enroll.settings import CsrSpec
from reloader.errors import CertificateError, Fault, Reason, ReloaderError, interpreting
from reloader.files import read_file, write_new_file
from reloader.kube.client import Client
from reloader.kube.csrs import CSRS, CsrState, certificate_of, condition, state_of
from reloader.kube.failures import ApiError
from reloader.kube.resources import Object, Query
from reloader.kube.view import View
from reloader.pki import pem
from reloader.pki.issue import digest_for
from reloader.pki.keys import PrivateKey, generate_key
from reloader.pki.pair import CERT, KEY, Pair, read_pair
from reloader.tasks import Background
from reloader.text import one_line

log = logging.getLogger(__name__)

_PENDING_KEY = "..pending.key"


class CsrEnded(ReloaderError):
    """The request will yield nothing, and the next one needs a fresh key."""

    retry_after = 2


class PendingCsr:
    """A request that a retry or a restart finds again: its key is on disk, and its name is a hash of that."""

    def __init__(self, wanted: CsrSpec, folder: Path, current: Pair | None) -> None:
        """Read or make the key, which blocks."""
        self._wanted = wanted
        self._path = folder / _PENDING_KEY
        self._key = self._stored_key(current) or self._new_key()
        key_id = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()).digest
        terms = f"{wanted.subject.rfc4514_string()} {wanted.signer_name} {wanted.lifetime}"
        self.name = f"reloader-{hashlib.sha256(key_id + terms.encode()).hexdigest()[:20]}"

    async def obtain(self, client: Client, period: timedelta, on_pending: Callable[[], object]) -> Pair:
        """Submit the request unless it exists, and wait for its outcome, however long that takes."""
        try:
            await client.create(CSRS, self._as_object())
            log.info(
                "asked %s for a certificate in CertificateSigningRequest %s",
                self._wanted.signer_name,
                self.name,
            )
        except ApiError as error:
            if error.reason is not Reason.CONFLICT:
                raise
        changed = asyncio.Event()
        view = View(client, Query.named(CSRS, self.name), lambda _: changed.set(), period)
        async with Background(view.run):
            while True:
                await changed.wait()
                changed.clear()
                if view.error:
                    raise view.error
                with interpreting(f"CertificateSigningRequest {self.name}"):
                    pair = self._outcome(view.only)
                if pair:
                    break
                on_pending()
        await self._accept(pair, client)
        return pair

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    async def _accept(self, pair: Pair, client: Client) -> None:
        """Return once the API server, by its own clock, would take the pair. Raises CsrEnded."""
        now = datetime.now(UTC)
        server_now = client.clock.now() or now
        if fault := issued_fault(pair, self._wanted.subject, server_now):
            raise self._unusable(fault)
        if pair.leaf.not_after <= now:  # Our own clock says when to renew, so that would be without end.
            raise self._unusable(Fault(Reason.EXPIRED, "it has expired by our clock", "check the clocks"))
        if (early := (pair.leaf.not_before - server_now).total_seconds()) > 0:
            log.info("waiting %.0f s for the certificate %s to become valid", early, pair.info)
            await asyncio.sleep(early)

    def _unusable(self, fault: Fault) -> CsrEnded:
        return CsrEnded.of(fault.about(f"CertificateSigningRequest {self.name} got an unusable certificate"))

    def _outcome(self, csr: Object | None) -> Pair | None:
        which = f"CertificateSigningRequest {self.name}"
        if csr is None:
            raise CsrEnded(Reason.NOT_FOUND, f"{which} was deleted", "approve the next one")
        state = state_of(csr)
        if state is CsrState.ISSUED:
            try:
                return read_pair({CERT: certificate_of(csr), KEY: pem.write_key(self._key)})
            except CertificateError as error:
                raise self._unusable(error.fault) from error
        if refusal := condition(csr, state) if state.is_final else None:
            why = one_line(refusal.get("message") or refusal.get("reason") or "no reason given", 600)
            raise CsrEnded(
                Reason.FORBIDDEN, f"{which} is {state} ({why})", "check the subject and the signer"
            )
        return None

    def _as_object(self) -> Object:
        signed = x509.CertificateSigningRequestBuilder(self._wanted.subject).sign(
            self._key, digest_for(self._key)
        )
        spec: Object = {
            "request": base64.b64encode(signed.public_bytes(Encoding.PEM)).decode(),
            "signerName": self._wanted.signer_name,
            "usages": ["digital signature", "client auth"],
        }
        if self._wanted.lifetime:
            spec["expirationSeconds"] = int(self._wanted.lifetime.total_seconds())
        return {"metadata": {"name": self.name}, "spec": spec}

    def _stored_key(self, current: Pair | None) -> PrivateKey | None:
        with suppress(OSError, CertificateError, IndexError):
            key = pem.read(read_file(self._path), _PENDING_KEY).keys[0]
            # A kill between the publish and `forget` leaves the key in use here. A renewal needs a new one.
            if current is None or key.public_key() != current.key.public_key():
                return key
        return None

    def _new_key(self) -> PrivateKey:
        key = generate_key()
        self.forget()
        try:
            write_new_file(self._path, pem.write_key(key), 0o600)
        except OSError as error:
            cause = f"cannot write to {self._path.parent}: {error.strerror}"
            raise ReloaderError(Reason.DISK_ERROR, cause, "mount a writable volume there") from error
        return key

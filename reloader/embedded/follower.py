"""The work behind a watcher: the sidecar, and perhaps the issuer, on a thread of their own."""

import asyncio
import logging
import time
from collections.abc import Generator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from reloader.embedded import rights
from reloader.embedded.metrics import Metrics
from reloader.embedded.settings import KEYWORDS
from reloader.embedded.thread import PATIENCE_SECONDS, JobThread
from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.kube.client import Client, connect
from reloader.kube.credentials import Loader
from reloader.pki.pair import Pair
from reloader.pki.pem import write_certificates
from reloader.sidecar import setting_names
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.main import Sidecar
from reloader.sidecar.settings import Settings
from reloader.tasks import Background
from reloader.tls.base import POLL_SECONDS
from reloader.tls.serving import Serving
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain

if TYPE_CHECKING:
    from reloader.embedded.issuance import Issuance

log = logging.getLogger(__name__)

#: A thread that has not polled for this long is stuck, as in an `on_reload` that never returns.
STUCK_SECONDS = 30.0
#: A first leaf may come a moment before its CA shows in the caBundles. The start waits this long for that.
INJECTION_SECONDS = 10.0
_WAIT_STEP_SECONDS = 0.005
#: These are part of a first install. If they last, the issuer says why.
_REPORTED_BY_ISSUER = {
    ("SecretMissing", Reason.NO_MATCH),
    ("GateBlind", Reason.NOT_FOUND),
    ("GateBlind", Reason.BUNDLE_EMPTY),
}


class Follower:
    """Follows a Secret on a thread of its own. The host's threads call its public members."""

    def __init__(
        self, settings: Settings, credentials: Loader, serving: Serving, issuance: "Issuance | None"
    ) -> None:
        self.metrics = Metrics(CollectorRegistry())
        self._settings, self._credentials = settings, credentials
        self._serving, self._issuance = serving, issuance
        self._store = _ContextStore(serving)
        self._thread = JobThread(self._run, self._crashed)

        # Our thread writes these, each in one assignment, and the host's threads read them.
        self._sidecar: Sidecar | None = None
        self._status: dict[str, object] = {}
        self._has_started = False
        self._crash: BaseException | None = None
        self._polled = 0.0

    @property
    def is_running(self) -> bool:
        return self._thread.is_running

    @property
    def is_ready(self) -> bool:
        return self._sidecar is not None and self._is_ready(self._sidecar)

    @property
    def is_alive(self) -> bool:
        is_stuck = time.monotonic() - self._polled > STUCK_SECONDS
        return self.is_running and self._crash is None and not is_stuck

    @property
    def ca_bundle(self) -> bytes:
        """The CAs that a client must trust. It raises CertificateError while there is no pair."""
        if (pair := self._store.pair) is None:
            raise self._serving.unusable()
        # Until the signer has been read, the leaf's own Secret is the best that we know.
        of_the_signer = self._issuance.ca_bundle if self._issuance else b""
        return of_the_signer or write_certificates(pair.ca)

    def status(self) -> dict[str, object]:
        crash = self._crash
        return {"crash": crash and repr(crash)} | self._status

    def starting(self) -> Generator[float, None, None]:
        """Start, and yield the seconds to pause until a pair is served. Raises CertificateError."""
        if not self.is_running:
            self._has_started, self._crash = False, None
            self._thread.start()
        while not self._has_started:
            has_ended = not self.is_running  # This comes first, since a crash is noted before the end.
            if isinstance(self._crash, ReloaderError):
                raise CertificateError.of(self._crash.fault)
            if self._crash:
                raise self._crash
            if has_ended:
                cause = f"the watcher of {self._serving.origin} was closed before it had a pair"
                raise CertificateError(Reason.MISSING, cause)
            yield _WAIT_STEP_SECONDS

    def stopping(self) -> Generator[float, None, None]:
        thread, deadline = self._thread.stop(), time.monotonic() + PATIENCE_SECONDS
        while thread and thread.is_alive() and time.monotonic() < deadline:
            yield _WAIT_STEP_SECONDS
        self.metrics.drop_roles()

    async def _run(self) -> None:
        setting_names.NAMES.set(KEYWORDS | {"trust": "`inject`"} if self._issuance else KEYWORDS)
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(connect(self._credentials))
            wait = None if self._has_started else await self._prepare(client)
            if self._issuance:
                issuing = self._issuance.running(client, self._settings, self.metrics.new_registry("issuer"))
                await stack.enter_async_context(issuing)
            registry = self.metrics.new_registry("sidecar")
            clusters, muted = Clusters(client, client, client), _REPORTED_BY_ISSUER if self._issuance else ()
            sidecar = Sidecar(self._settings, clusters, registry, store=self._store, muted=muted)
            await sidecar.controllers[0].load()  # After a crash or a fork, there is a pair to protect.
            await stack.enter_async_context(Background(sidecar.publish))
            if wait:
                await self._first_pair(sidecar, wait)
            if self._sidecar:
                await sidecar.answer_trustz()  # Until then, the sidecar from before the crash gives `ready`.
            await sidecar.has_verified.wait()
            self._sidecar = sidecar
            self._poll(sidecar)
            self._has_started = True
            while True:
                await asyncio.sleep(POLL_SECONDS)
                self._poll(sidecar)
                self._crash = None  # It is cleared this late so that a crash at every start shows.

    async def _prepare(self, client: Client) -> rights.StartWait:
        settings, issuance = self._settings, self._issuance
        namespace = settings.namespace or client.namespace
        if issuance:
            issuance.use_namespace(namespace)
            secrets = [*settings.secret, issuance.definition.signer.name]
            needed = rights.for_issuing(namespace, secrets, settings.trust)
        else:
            needed = rights.for_reading(namespace, settings.secret, settings.trust)
        wait = rights.StartWait(needed, settings.startup_timeout)
        await wait.until_listed(client, settings.query(namespace, settings.names))
        if issuance:
            await issuance.refuse_foreign_objects(client, wait)
        return wait

    async def _first_pair(self, sidecar: Sidecar, wait: rights.StartWait) -> None:
        try:
            await sidecar.wait_for_pairs(need_list=False, spent=wait.spent)
        except ReloaderError as error:
            # The issuer's fault says why the Secret is missing.
            unissued = self._issuance.fault() if self._issuance else None
            fault = unissued.about(f"cannot issue {self._serving.origin}") if unissued else error.fault
            raise ReloaderError.of(wait.with_all_rules(fault)) from None
        if self._issuance:
            await self._issuance.first_look_at_signer()
            with suppress(TimeoutError):
                async with asyncio.timeout(INJECTION_SECONDS):
                    while not (self._is_ready(sidecar) or self._issuance.fault()):
                        await asyncio.sleep(_WAIT_STEP_SECONDS)

    def _is_ready(self, sidecar: Sidecar) -> bool:
        if not sidecar.is_trustworthy():
            return False
        if (
            self._issuance
            and self._settings.trust.objects
            and (published := sidecar.controllers[0].published)
        ):
            return not _every_call_fails(published.chain, sidecar.gate.bundles)
        return True

    def _poll(self, sidecar: Sidecar) -> None:
        self._serving.refresh()
        self.metrics.share_with_other_workers()
        fault = self._serving.fault
        status = {"context": {"error": str(fault) if fault else None}} | sidecar.status()
        self._status = status | self._issuance.status() if self._issuance else status
        self._polled = time.monotonic()

    def _crashed(self, error: BaseException) -> bool:
        """Return whether to start again. Before the first pair, `starting` raises the error instead."""
        self._crash = error
        if self._has_started:
            self.metrics.crashes.inc()
            log.error(
                "stopped following %s (%r); serving the last pair, and starting again",
                self._serving.origin,
                error,
                exc_info=None if isinstance(error, ReloaderError) else error,
            )
        return self._has_started


def _every_call_fails(chain: Chain, entries: Sequence[Bundle]) -> bool:
    """Return whether there are entries, and none accepts the chain. A blank one goes by the public roots."""
    now = datetime.now(UTC)
    accepting = (entry for entry in entries if entry.cas and not entry.rule_on(chain, now).refuses)
    return bool(entries) and not any(accepting)


@dataclass
class _ContextStore:
    """Takes the place of the sidecar's directory, and outlasts a crash as that does."""

    serving: Serving
    pair: Pair | None = None
    is_intact: bool = True

    async def read(self) -> None:
        """Forget our pair if a test's stand-in has put another in service."""
        if self.pair and self.serving.pair and self.pair.chain != self.serving.pair.chain:
            self.pair = None

    async def publish(self, pair: Pair) -> None:
        self.serving.serve(pair)
        self.pair = pair

    def __str__(self) -> str:
        return "the server's context"

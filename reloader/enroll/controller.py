"""Keep a client certificate valid, in a directory and on the wire.

A renewal may wait days for an approval, so it has a loop of its own. `reconcile` does all the rest.
"""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import aiohttp

from reloader.certdir import CertDir
from reloader.enroll.csr import CsrEnded, PendingCsr
from reloader.enroll.decide import RENEWAL_WINDOW, Decision, Facts, decide, is_fresh, is_valid, renewal_time
from reloader.enroll.settings import CsrSpec
from reloader.errors import ConfigError, Fault, Reason, ReloaderError
from reloader.files import Stamps
from reloader.kube.client import Client, connect
from reloader.kube.credentials import Credentials, Loader
from reloader.kube.failures import WIRE_ERRORS, ApiError
from reloader.pki.pair import Pair
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background

log = logging.getLogger(__name__)

#: How often the directory and `exit_after` are looked at.
CHECK = timedelta(milliseconds=500)


class NoCertificateError(ReloaderError):
    """There has been no valid certificate for `exit_after`, although the API server answers."""


class Controller:
    """Renews the certificate. If `wanted` is None, it only follows a directory that another rotates."""

    def __init__(
        self,
        directory: CertDir,
        wanted: CsrSpec | None,
        bootstrap: Loader,
        *,
        exit_after: timedelta,
        period: timedelta = timedelta(minutes=5),
    ) -> None:
        self.pair: Pair | None = None
        self.renew_at: datetime | None = None
        #: The name of the request that is known to await a decision.
        self.pending: str | None = None
        #: How the latest attempt failed, if it did.
        self.error: ReloaderError | None = None
        self.renewals = self.failures = 0
        self._directory = directory
        self._wanted = wanted
        self._bootstrap = bootstrap
        self._exit_after = exit_after
        self._period = period
        self._renewals = SyncLoop(self._renew_if_due, period)
        self._cluster: Credentials | None = None
        self._files = directory.follow()
        self._storing = asyncio.Lock()
        self._changed = asyncio.Event()
        self._valid_until = time.monotonic()
        self._warned = False
        self._refused: Fault | None = None

    def is_ready(self) -> bool:
        return is_valid(self.pair, datetime.now(UTC))

    def is_fresh(self) -> bool:
        return is_fresh(self.pair, self.renew_at, datetime.now(UTC))

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Client]:
        """Run the loops, and yield a client that presents the current certificate and nothing else."""
        async with AsyncExitStack() as stack:
            jobs = [self._keep_reconciling]
            if self._wanted:
                stack.enter_context(self._directory.locked())
                jobs.append(self._renewals.run)
            self._client = await stack.enter_async_context(connect(self._credentials))
            self._valid_until = time.monotonic()
            await self.reconcile(datetime.now(UTC))
            async with Background(*jobs):
                yield self._client

    async def reconcile(self, now: datetime) -> None:
        """Bring the pair in use and the directory into line. Raises NoCertificateError."""
        is_overdue = (
            timedelta(0) < self._exit_after <= timedelta(seconds=time.monotonic() - self._valid_until)
        )
        server_answers = is_overdue and not (self._wanted or self.is_ready()) and await self._server_answers()
        async with self._storing:
            found = await asyncio.to_thread(self._files.read)
            facts = replace(
                self._facts(),
                on_disk=found if isinstance(found, Pair) else None,
                is_overdue=is_overdue,
                server_answers=server_answers,
            )
            await self._apply(decide(facts, now))

    async def _keep_reconciling(self) -> None:
        """Loop without a SyncLoop, which would retry the NoCertificateError that has to end the block."""
        while True:
            await asyncio.sleep(CHECK.total_seconds())
            await self.reconcile(datetime.now(UTC))

    def _facts(self) -> Facts:
        """Gather the facts that need no I/O. A renewal depends on no others."""
        return Facts(
            directory=str(self._directory.path),
            subject=self._wanted.subject if self._wanted else None,
            in_use=self.pair,
            renew_at=self.renew_at,
            exit_after=self._exit_after,
            pending=self.pending,
            refusal=self.error.fault if self.error and not _is_outage(self.error) else None,
        )

    async def _apply(self, decision: Decision) -> None:
        if (refused := decision.refused) and refused != self._refused:
            where = self._directory.path
            log.warning(
                "not using the certificate in %s: %s", where, refused, extra={"reason": refused.reason}
            )
        self._refused = refused
        if decision.adopt:
            await self._use(decision.adopt)
            self._renewals.wake()
        if decision.restore:
            with suppress(ReloaderError):  # The next renewal reports a disk that stays broken.
                await asyncio.to_thread(self._directory.publish, decision.restore)
        if fault := decision.give_up:
            raise NoCertificateError.of(fault)
        if self.is_ready():
            self._valid_until, self._warned = time.monotonic(), False
        elif decision.warning and not self._warned:
            self._warned = True
            log.warning("%s", decision.warning)

    async def _credentials(self) -> Credentials:
        """Join the kubeconfig's server with our pair. The kubeconfig may be removed after the bootstrap."""
        try:
            self._cluster = await self._bootstrap()
        except ConfigError:
            if self._cluster is None:
                raise
            sources = Stamps(self._cluster.sources.paths)
            sources.read_failed()
            self._cluster = replace(self._cluster, sources=sources)
        if not self._cluster.server.startswith("https:"):
            raise ConfigError(f"{self._cluster.server} takes no client certificate", "use an https address")
        return replace(self._cluster, pair=self.pair, authorization=None, plugin=None, expires=None)

    async def _use(self, pair: Pair, received: datetime | None = None) -> None:
        self.pair = pair
        if self._wanted:
            self.renew_at = renewal_time(pair.info, random.uniform(*RENEWAL_WINDOW), received)
        await self._client.transport.reload()  # This closes every connection made with the old one.
        log.info("using the client certificate %s", pair.info)
        self._changed.set()

    async def _renew_if_due(self, now: datetime) -> datetime | None:
        if self._wanted and decide(self._facts(), now).renew:
            try:
                await self._renew(self._wanted)
            except ReloaderError as error:
                self.error = error
                self.failures += 1
                raise
            finally:
                self.pending = None
            self.error = None
        return self.renew_at

    async def _renew(self, wanted: CsrSpec) -> None:
        request = await asyncio.to_thread(PendingCsr, wanted, self._directory.path, self.pair)
        try:
            pair = await self._obtain(request)
        except CsrEnded:
            await asyncio.to_thread(request.forget)
            raise
        async with self._storing:
            await asyncio.to_thread(self._directory.publish, pair)
            await asyncio.to_thread(request.forget)
            self.renewals += 1
            await self._use(pair, datetime.now(UTC))

    async def _obtain(self, request: PendingCsr) -> Pair:
        def on_pending() -> None:
            self.pending, self.error = request.name, None

        if self.is_ready():
            try:
                return await request.obtain(self._client, self._period, on_pending)
            except ApiError as error:
                if error.reason not in (Reason.UNAUTHORIZED, Reason.FORBIDDEN):
                    raise
                log.warning("%s; trying the bootstrap credentials", error, extra={"reason": error.reason})
        async with connect(self._bootstrap) as client:
            return await request.obtain(client, self._period, on_pending)

    async def _server_answers(self) -> bool:
        try:
            timeout = aiohttp.ClientTimeout(5)
            async with await self._client.transport.request("GET", "/version", timeout=timeout) as reply:
                return reply.status < 500
        except WIRE_ERRORS:
            return False


def _is_outage(error: ReloaderError) -> bool:
    return isinstance(error, ApiError) and (error.status in (0, 429) or error.status >= 500)

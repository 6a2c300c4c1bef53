"""The signer process: a view fills a queue, and workers hand each request to the controller."""

import asyncio
import logging
from collections import Counter
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client, connect
from reloader.kube.csrs import state_of
from reloader.kube.resources import Object
from reloader.kube.view import View
from reloader.pki.info import describe
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.signer.authority import CaFiles
from reloader.signer.controller import Controller
from reloader.signer.metrics import Metrics
from reloader.signer.queue import WorkQueue
from reloader.signer.settings import Settings
from reloader.tasks import background, forever

log = logging.getLogger(__name__)

#: Each signature checks the CA files. This keeps an idle signer's readiness and metrics true as well.
CA_CHECK_PERIOD = timedelta(seconds=1)

# Someone else changed or deleted the request first, and the view will bring the news.
_OVERTAKEN = (Reason.CONFLICT, Reason.NOT_FOUND)
# An Event would fail too, or add to the load.
_NO_EVENT = (Reason.UNREACHABLE, Reason.UNAUTHORIZED, Reason.THROTTLED)


async def run(settings: Settings) -> None:
    purpose = settings.full_policy().purpose
    ca = await asyncio.to_thread(CaFiles, settings.ca_cert_file, settings.ca_key_file, purpose)
    registry = new_registry()
    async with connect() as client:
        signer = Signer(settings, client, ca, registry)
        async with serve_endpoints(settings.metrics_address, registry, signer):
            await signer.run()


class Signer:
    def __init__(self, settings: Settings, client: Client, ca: CaFiles, registry: CollectorRegistry) -> None:
        self._settings = settings
        self._ca = ca
        self._metrics = Metrics(registry)
        self._controller = Controller(settings, client, ca, self._metrics)
        self._queue = WorkQueue(settings.sync_period)
        self._requests = View(
            client, settings.query(), self._notice, settings.sync_period, observer=SyncMetrics(registry)
        )
        self._metrics.queued.set_function(lambda: len(self._queue))
        self._metrics.ca_expiration.set_function(lambda: ca.in_use.pair.info.not_after.timestamp())
        self._metrics.ca_rejected.set_function(lambda: ca.fault is not None)

    def is_ready(self) -> bool:
        return self._requests.synced and self._ca.in_use.date_fault(datetime.now(UTC)) is None

    def status(self) -> dict[str, object]:
        error, fault = self._requests.error, self._ca.fault
        return {
            "source": {"query": str(self._requests.query), "error": str(error) if error else None},
            "policy": self._settings.policy,
            "approve_group": self._settings.approve_group,
            "ca": describe(self._ca.in_use.pair.info) | {"error": str(fault) if fault else None},
            "pending": Counter(self._controller.pending.values()),
            "queued": len(self._queue),
        }

    async def run(self) -> None:
        settings = self._settings
        log.info(
            "signing for %s under the policy %s with the CA %s; auto-approval is %s",
            settings.signer_name,
            settings.policy,
            self._ca.in_use.pair.info,
            f"on for the group {settings.approve_group}" if settings.approve_group else "off",
        )
        ca_check = SyncLoop(self._ca.refresh, CA_CHECK_PERIOD)
        async with background(self._requests.run, ca_check.run, *[self._work] * settings.workers):
            await forever()

    def _notice(self, name: str | None) -> None:
        if name is not None:
            if self._open_request(name):
                self._queue.add(name)
            else:
                self._forget(name)
        elif not self._requests.error:
            # A verdict can change while the request does not, as when a Node is deleted.
            for each in filter(self._open_request, self._requests.items):
                self._queue.revisit(each)

    async def _work(self) -> None:
        while True:
            name = await self._queue.take()
            if csr := self._open_request(name):
                await self._attempt(name, csr)
            if not self._open_request(name):  # It may have ended during the attempt.
                self._forget(name)
            self._queue.release(name)

    async def _attempt(self, name: str, csr: Object) -> None:
        try:
            await self._controller.reconcile(csr, datetime.now(UTC))
        except ReloaderError as error:
            if error.reason not in _OVERTAKEN:
                await self._retry(name, csr, error)
                return
            log.debug("%s changed first: %s", name, error, extra={"csr": name, "reason": error.reason})
        self._queue.forget(name)

    async def _retry(self, name: str, csr: Object, error: ReloaderError) -> None:
        delay = self._queue.retry(name, error.retry_after)
        self._metrics.retries.labels(error.reason).inc()
        extra = {"csr": name, "reason": error.reason}
        log.error("%s: %s; trying again in %.1f s", name, error, delay, extra=extra)
        if error.reason not in _NO_EVENT:
            await self._controller.report_delay(csr, error)

    def _open_request(self, name: str) -> Object | None:
        csr = self._requests.items.get(name)
        return csr if csr and not state_of(csr).is_final else None

    def _forget(self, name: str) -> None:
        self._queue.forget(name)
        self._controller.forget(name)

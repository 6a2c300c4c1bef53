"""A view fills a queue, and workers hand each request in it to the controller."""

import logging
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.csrs import state_of
from reloader.kube.resources import Object
from reloader.kube.view import Observer, View
from reloader.signer.controller import Controller
from reloader.signer.metrics import Metrics
from reloader.signer.queue import WorkQueue
from reloader.signer.settings import Settings
from reloader.tasks import background, forever

log = logging.getLogger(__name__)

# Someone else changed or deleted the request first. The watch will show that, so there is no retry.
_LOST_RACE = (Reason.CONFLICT, Reason.NOT_FOUND)
# An Event about these would fail too, or add to the load.
_NO_EVENT = (Reason.UNREACHABLE, Reason.UNAUTHORIZED, Reason.THROTTLED)


class Workers:
    def __init__(
        self, settings: Settings, client: Client, controller: Controller, metrics: Metrics, syncs: Observer
    ) -> None:
        self.queue = WorkQueue(settings.sync_period)
        self.requests = View(client, settings.query(), self._notice, settings.sync_period, observer=syncs)
        self._count = settings.workers
        self._controller = controller
        self._metrics = metrics

    async def run(self) -> None:
        async with background(self.requests.run, self._controller.events.run, *[self._work] * self._count):
            await forever()

    def _notice(self, name: str | None) -> None:
        if name is not None:
            if self._open_request(name):
                self.queue.add(name)
            else:
                self._forget(name)
        elif not self.requests.error:
            # A decision can change while the request does not, as when a Node is deleted.
            for each in filter(self._open_request, self.requests.items):
                self.queue.revisit(each)

    async def _work(self) -> None:
        while True:
            name = await self.queue.take()
            if csr := self._open_request(name):
                await self._attempt(name, csr)
            if not self._open_request(name):  # It may have ended during the attempt.
                self._forget(name)
            self.queue.release(name)

    async def _attempt(self, name: str, csr: Object) -> None:
        try:
            await self._controller.reconcile(csr, datetime.now(UTC))
        except ReloaderError as error:
            if error.reason not in _LOST_RACE:
                self._retry(name, csr, error)
                return
            log.debug("%s changed first: %s", name, error, extra={"csr": name, "reason": error.reason})
        self.queue.forget(name)

    def _retry(self, name: str, csr: Object, error: ReloaderError) -> None:
        delay = self.queue.retry(name, error.retry_after)
        self._metrics.retries.labels(error.reason).inc()
        extra = {"csr": name, "reason": error.reason}
        log.error("%s: %s; trying again in %.1f s", name, error, delay, extra=extra)
        if error.reason not in _NO_EVENT:
            self._controller.report_delay(csr, error)

    def _open_request(self, name: str) -> Object | None:
        csr = self.requests.items.get(name)
        return csr if csr and not state_of(csr).is_final else None

    def _forget(self, name: str) -> None:
        self.queue.forget(name)
        self._controller.forget(name)

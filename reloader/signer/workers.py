"""The backlog fills a queue, and workers hand each request in it to the controller."""

import logging
from datetime import UTC, datetime

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.kube.client import Client
from reloader.kube.resources import Object
from reloader.kube.view import Observer
from reloader.signer.backlog import Backlog
from reloader.signer.controller import Controller
from reloader.signer.metrics import Metrics
from reloader.signer.queue import Lane, WorkQueue
from reloader.signer.settings import Settings
from reloader.tasks import Background, forever

log = logging.getLogger(__name__)

# Someone else changed or deleted the request first. The watch will show that, so there is no retry.
_LOST_RACE = (Reason.CONFLICT, Reason.NOT_FOUND)


class Workers:
    def __init__(
        self, settings: Settings, client: Client, controller: Controller, metrics: Metrics, syncs: Observer
    ) -> None:
        self.queue = WorkQueue(settings.sync_period)
        self._backlog = Backlog(client, settings.query(), self._notice, settings.sync_period, syncs)
        self.requests = self._backlog.view
        self._count = settings.workers
        self._controller = controller
        self._metrics = metrics

    async def run(self) -> None:
        async with Background(self.requests.run, self._controller.events.run, *[self._work] * self._count):
            await forever()

    def _notice(self, name: str | None) -> None:
        if name is not None:
            if stub := self.requests.items.get(name):
                self.queue.add(name, _lane(stub))
            else:
                self._forget(name)
        elif not self.requests.error:
            # A decision can change while the request does not, as when a Node is deleted.
            for each in self.requests.items:
                self.queue.revisit(each)

    async def _work(self) -> None:
        while True:
            name = await self.queue.take()
            if stub := self.requests.items.get(name):
                await self._attempt(name, stub)
            if name not in self.requests.items:  # It may have ended during the attempt.
                self._forget(name)
            self.queue.release(name)

    async def _attempt(self, name: str, stub: Object) -> None:
        try:
            async with self._backlog.reading(stub) as csr:
                if csr:
                    with interpreting("the request"):
                        await self._controller.reconcile(csr, datetime.now(UTC))
        except ReloaderError as error:
            if error.reason not in _LOST_RACE:
                delay = self.queue.retry(name, error.retry_after, _lane(stub), in_outage=error.is_outage)
                self._metrics.retries.labels(error.reason).inc()
                self._controller.report_delay(stub, error, delay)
                return
            log.debug("%s changed first: %s", name, error, extra={"csr": name, "reason": error.reason})
        self.queue.forget(name)

    def _forget(self, name: str) -> None:
        self.queue.forget(name)
        self._controller.forget(name)


def _lane(stub: Object) -> Lane:
    return Lane.APPROVED if stub["is_approved"] else Lane.PENDING

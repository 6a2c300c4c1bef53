"""The signer process: wire the parts together, and answer `/readyz` and `/status`."""

import asyncio
import logging
from collections import Counter
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry

from reloader.kube.client import Client, connect
from reloader.pki.certificate import Certificate
from reloader.pki.info import describe
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.signer.authority import CaFiles
from reloader.signer.controller import Controller
from reloader.signer.metrics import Metrics
from reloader.signer.settings import Settings
from reloader.signer.workers import Workers
from reloader.tasks import Background, forever

log = logging.getLogger(__name__)

#: Each signature checks the CA files. This keeps an idle signer's readiness and metrics true as well.
CA_CHECK_PERIOD = timedelta(seconds=1)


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
        self._workers = Workers(settings, client, self._controller, self._metrics, SyncMetrics(registry))
        self._queue, self._requests = self._workers.queue, self._workers.requests
        self._metrics.queued.set_function(lambda: len(self._queue))
        self._metrics.ca_expiration.set_function(lambda: self._first_to_end().not_after.timestamp())
        self._metrics.ca_not_before.set_function(lambda: self._first_to_end().not_before.timestamp())
        self._metrics.ca_rejected.set_function(lambda: ca.fault is not None)

    def _first_to_end(self) -> Certificate:
        return self._ca.in_use.chain.first_to_end(datetime.now(UTC))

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
        async with Background(ca_check.run, self._workers.run):
            await forever()

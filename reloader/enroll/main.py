"""The enroll process: keep a directory's client certificate valid, for a program in any language."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reloader.enroll.controller import Controller
from reloader.pki.info import describe, rfc3339
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.runtime.settings import Address
from reloader.tasks import forever


async def run(controller: Controller, metrics_address: Address | None, *, once: bool) -> None:
    registry = new_registry()
    registry.register(report := Report(controller))
    async with serve_endpoints(None if once else metrics_address, registry, report), controller.running():
        await (controller.until(controller.is_fresh) if once else forever())


class Report(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def is_ready(self) -> bool:
        return self._controller.is_ready()

    def status(self) -> dict[str, object]:
        controller = self._controller
        return {
            "certificate": describe(controller.pair.info) if controller.pair else None,
            "renew_at": rfc3339(controller.renew_at) if controller.renew_at else None,
            "pending": controller.pending,
            "error": str(controller.fault) if controller.fault else None,
        }

    def collect(self) -> Iterator[Metric]:
        controller = self._controller
        yield GaugeMetricFamily(
            "reloader_enroll_expiration_timestamp_seconds",
            "When the client certificate expires.",
            controller.pair.info.not_after.timestamp() if controller.pair else None,
        )
        yield GaugeMetricFamily(
            "reloader_enroll_next_renewal_timestamp_seconds",
            "When it is to be renewed.",
            controller.renew_at.timestamp() if controller.renew_at else None,
        )
        yield GaugeMetricFamily(
            "reloader_enroll_pending", "1 while a request is pending.", int(bool(controller.pending))
        )
        yield CounterMetricFamily(
            "reloader_enroll_renewals_total", "Certificates obtained.", controller.renewals
        )
        yield CounterMetricFamily(
            "reloader_enroll_errors_total", "Attempts that failed.", controller.failures
        )

"""Enroll's own metrics. They are read at each scrape, so that RotatingClient needs no registry."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reloader.enroll.controller import Controller


class Metrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        controller = self._controller
        yield GaugeMetricFamily(
            "reloader_enroll_expiration_timestamp_seconds",
            "When the client certificate expires.",
            controller.pair.leaf.not_after.timestamp() if controller.pair else None,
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

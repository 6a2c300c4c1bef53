"""The enroll process: keep a directory's client certificate valid, for a program in any language."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reloader.enroll.keeper import Keeper
from reloader.pki.info import describe, rfc3339
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.runtime.settings import Address
from reloader.tasks import forever


async def run(keeper: Keeper, metrics_address: Address | None, *, once: bool) -> None:
    registry = new_registry()
    registry.register(report := Report(keeper))
    async with serve_endpoints(None if once else metrics_address, registry, report), keeper.running():
        await (keeper.until(keeper.is_fresh) if once else forever())


class Report(Collector):
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper

    def is_ready(self) -> bool:
        return self._keeper.is_ready()

    def status(self) -> dict[str, object]:
        keeper = self._keeper
        return {
            "certificate": describe(keeper.pair.info) if keeper.pair else None,
            "renew_at": rfc3339(keeper.renew_at) if keeper.renew_at else None,
            "pending": keeper.pending,
            "error": str(keeper.fault) if keeper.fault else None,
        }

    def collect(self) -> Iterator[Metric]:
        keeper = self._keeper
        yield GaugeMetricFamily(
            "reloader_enroll_expiration_timestamp_seconds",
            "When the client certificate expires.",
            keeper.pair.info.not_after.timestamp() if keeper.pair else None,
        )
        yield GaugeMetricFamily(
            "reloader_enroll_next_renewal_timestamp_seconds",
            "When it is to be renewed.",
            keeper.renew_at.timestamp() if keeper.renew_at else None,
        )
        yield GaugeMetricFamily(
            "reloader_enroll_pending", "1 while a request is pending.", int(bool(keeper.pending))
        )
        yield CounterMetricFamily("reloader_enroll_renewals_total", "Certificates obtained.", keeper.renewals)
        yield CounterMetricFamily("reloader_enroll_errors_total", "Attempts that failed.", keeper.failures)

"""Audit once and print the report, or audit each sync period and serve it."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from prometheus_client import CollectorRegistry

from reloader.audit.controller import Controller
from reloader.audit.findings import Decision, State
from reloader.audit.metrics import Metrics
from reloader.audit.report import Report
from reloader.audit.settings import Settings
from reloader.errors import ReloaderError
from reloader.kube.client import connect
from reloader.kube.credentials import load_pod_credentials
from reloader.kube.kubeconfig import default_loader
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics, new_registry
from reloader.runtime.process import allow_open_files

log = logging.getLogger(__name__)

_OPEN_FILES = 10_240  # The most that macOS gives.
_LOOKUP_THREADS = 256


async def run(settings: Settings, *, as_json: bool) -> int:
    """Returns the exit status."""
    from reloader.audit import terminal

    async with _controller(settings) as controller:
        with terminal.progress() as progress:
            report = await controller.audit(progress)
    with suppress(BrokenPipeError):  # As under `head`.
        if as_json:
            print(json.dumps(report.as_json(), indent=2), flush=True)
        else:
            terminal.show(report)
    return report.exit_status


async def serve(settings: Settings) -> None:
    registry = new_registry()
    async with _controller(settings) as controller:
        exporter = Exporter(controller, registry)
        async with serve_endpoints(settings.metrics_address, registry, exporter):
            await SyncLoop(exporter.reconcile, settings.sync_period).run()


class Exporter:
    def __init__(self, controller: Controller, registry: CollectorRegistry) -> None:
        self._controller = controller
        self._metrics, self._syncs = Metrics(registry), SyncMetrics(registry)
        self._report: Report | None = None

    def is_ready(self) -> bool:
        return self._report is not None

    def status(self) -> dict[str, object]:
        return self._report.as_json() if self._report else {}

    async def reconcile(self, _now: datetime) -> None:
        report = await self._controller.audit()
        # An outage must not end an alert, so the last report stands until the API server answers again.
        fault = report.outage
        error = ReloaderError.of(fault) if fault else None
        self._syncs.listed(error)
        if error:
            raise error
        before = {_summary(each) for each in self._report.decisions} if self._report else None
        for each in report.decisions:
            if _summary(each) not in (before or ()) and (each.fault or before is not None):
                _log_change(each)
        if before is None:  # Otherwise the log of a healthy cluster would not show that the audit works.
            counts = ", ".join(f"{count} {state}" for state, count in report.counts.items())
            log.info("the first audit is done: %s", counts or "no webhook")
        self._report = report
        self._metrics.export(report)


def _summary(decision: Decision) -> tuple[object, ...]:
    return decision.reference, decision.webhook, decision.state, decision.fault and decision.fault.reason


def _log_change(decision: Decision) -> None:
    which, fault = f"{decision.reference} {decision.webhook}".rstrip(), decision.fault
    if fault is None:
        log.info("%s: ok", which)
    else:
        level = logging.ERROR if decision.state is State.BROKEN else logging.WARNING
        log.log(level, "%s: %s: %s", which, decision.state, fault, extra={"reason": fault.reason})


@asynccontextmanager
async def _controller(settings: Settings) -> AsyncIterator[Controller]:
    # Every endpoint is dialled at once. Each takes a file, and a name that hangs in DNS takes a thread.
    files = allow_open_files(_OPEN_FILES)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_LOOKUP_THREADS))
    load = default_loader(settings.kubeconfig, settings.context)
    async with connect(load) as client:
        yield Controller(settings, client, is_inside=load is load_pod_credentials, sockets=files // 2)

"""`--serve`: audit each sync period, and sooner when an object changes or the API server's counters move."""

import asyncio
import logging
import time
from dataclasses import replace
from datetime import datetime, timedelta

from prometheus_client import CollectorRegistry

from reloader.audit.changes import Changes
from reloader.audit.controller import Controller
from reloader.audit.metrics import Metrics
from reloader.audit.report import Report
from reloader.errors import Reason, ReloaderError
from reloader.kube.cabundles import KINDS, Reference
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics
from reloader.survey.discovery import EVERY
from reloader.survey.findings import Decision, State
from reloader.survey.meter import Meter
from reloader.tasks import Background

log = logging.getLogger(__name__)

#: Two programs that fight over a caBundle write it each second.
LEAST_PAUSE_SECONDS = 5.0
#: A webhook that has just broken is looked at this often, for this long, so that a blip pages nobody.
RECHECK, RECHECK_FOR = timedelta(seconds=20), timedelta(minutes=5)
#: Between two reads of the counters.
POLL_SECONDS = 20.0
#: aiohttp closes a connection that has been idle for 15 s.
_KEEP_ALIVE_SECONDS = 10.0


class Exporter:
    def __init__(self, controller: Controller, meter: Meter, registry: CollectorRegistry) -> None:
        self._controller, self._meter, self._settings = controller, meter, controller.settings
        self._metrics, self._syncs = Metrics(registry), SyncMetrics(registry)
        self._loop = SyncLoop(self._reconcile, self._settings.sync_period)
        self._report: Report | None = None
        self._not_before = 0.0
        self._broken_since: dict[tuple[Reference, str], datetime] = {}

    def is_ready(self) -> bool:
        return self._report is not None

    def status(self) -> dict[str, object]:
        return self._report.as_json() if self._report else {}

    async def run(self) -> None:
        settings = self._settings
        resources = {reference.resource for reference in settings.objects} or KINDS
        watches = [
            Changes(self._controller.client, one, self._changed, settings.sync_period) for one in resources
        ]
        async with Background(self._follow_counters, *(watch.run for watch in watches)):
            for watch in watches:
                await watch.tried.wait()
            await self._loop.run()

    def _changed(self, reference: Reference, calls_a_server: bool) -> None:
        objects, decisions = self._settings.objects, self._report.decisions if self._report else ()
        is_wanted = not objects or reference in objects or Reference(reference.resource, EVERY) in objects
        if is_wanted and (calls_a_server or any(decision.reference == reference for decision in decisions)):
            self._loop.wake()

    async def _follow_counters(self) -> None:
        period = self._settings.sync_period.total_seconds()
        pause = min(period, POLL_SECONDS)
        while True:
            await asyncio.sleep(min(pause, _KEEP_ALIVE_SECONDS))
            if self._meter.fault and self._meter.fault.reason is Reason.FORBIDDEN:
                continue  # Each audit asks again.
            if self._meter.age < pause:
                await self._meter.keep_alive()
                continue
            await self._meter.read()
            if self._report and any(map(self._has_moved, self._report.decisions)):
                self._loop.wake()

    def _has_moved(self, decision: Decision) -> bool:
        """Whether its counters now say something else than they did for this decision."""
        before = decision.calls
        now = self._meter.calls(decision.counted_as) if decision.counted_as else None
        if before is None or now is None:
            return False
        return replace(now, is_shared=False).outlook is not replace(before, is_shared=False).outlook

    async def _reconcile(self, now: datetime) -> datetime | None:
        await asyncio.sleep(self._not_before - time.monotonic())
        report = await self._controller.audit()
        self._not_before = time.monotonic() + min(
            LEAST_PAUSE_SECONDS, self._settings.sync_period.total_seconds()
        )
        # An outage must not end an alert, so the last report stands until the API server answers again.
        error = ReloaderError.of(report.outage) if report.outage else None
        self._syncs.listed(error)
        if error:
            raise error
        self._log_changes(report)
        self._report = report
        self._metrics.export(report)
        return self._next_look(report, now)

    def _next_look(self, report: Report, now: datetime) -> datetime | None:
        broken = [(one.reference, one.webhook) for one in report.decisions if one.state is State.BROKEN]
        self._broken_since = {which: self._broken_since.get(which, now) for which in broken}
        is_news = any(now - since < RECHECK_FOR for since in self._broken_since.values())
        return now + RECHECK if is_news else None

    def _log_changes(self, report: Report) -> None:
        before = {_summary(decision) for decision in self._report.decisions} if self._report else None
        for decision in report.decisions:
            if _summary(decision) not in (before or ()) and (decision.fault or before is not None):
                _log_change(decision)
        if before is None:  # Otherwise the log of a healthy cluster would not show that the audit works.
            counts = ", ".join(f"{count} {state}" for state, count in report.counts.items())
            log.info("the first audit is done: %s", counts or "no webhook")
            if self._meter.fault:
                log.warning("only handshakes tell whether calls pass: %s", self._meter.fault)


def _summary(decision: Decision) -> tuple[object, ...]:
    return decision.reference, decision.webhook, decision.state, decision.fault and decision.fault.reason


def _log_change(decision: Decision) -> None:
    which, fault = f"{decision.reference} {decision.webhook}".rstrip(), decision.fault
    if fault is None or decision.state is State.SKIPPED:
        log.info("%s: %s", which, decision.state)
    else:
        level = logging.ERROR if decision.state is State.BROKEN else logging.WARNING
        log.log(level, "%s: %s: %s", which, decision.state, fault, extra={"reason": fault.reason})

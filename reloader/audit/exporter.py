"""`audit --serve` audits everything in each sync period.

In between, it audits the server of a webhook that changes, whose counters move, or that has just broken.
"""

import asyncio
import logging
import math
import time
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count

from prometheus_client import CollectorRegistry

from reloader.audit.controller import Controller
from reloader.audit.metrics import Metrics
from reloader.audit.report import Report
from reloader.errors import Reason, ReloaderError
from reloader.kube.cabundles import CRDS, KINDS, entries_query
from reloader.kube.resources import Resource
from reloader.kube.view import View
from reloader.runtime.loop import SyncLoop
from reloader.runtime.metrics import SyncMetrics
from reloader.survey.apiserver_metrics import CallCounters
from reloader.survey.findings import Decision, State
from reloader.survey.webhooks import Webhook
from reloader.tasks import Background

log = logging.getLogger(__name__)

#: Audits are at least this far apart, since two programs that fight over a caBundle write it each second.
LEAST_PAUSE_SECONDS = 5.0
#: A webhook that has just broken is audited this often, for this long, so that a blip pages nobody.
RECHECK_SECONDS, RECHECK_FOR_SECONDS = 20.0, 300.0
#: The API server's counters are read this often.
POLL_SECONDS = 20.0
#: aiohttp closes a connection that has been idle for 15 s.
_KEEP_ALIVE_SECONDS = 10.0


class Exporter:
    def __init__(self, controller: Controller, counters: CallCounters, registry: CollectorRegistry) -> None:
        settings = controller.settings
        self._controller, self._counters = controller, counters
        self._period = settings.sync_period.total_seconds()
        self._metrics, self._syncs = Metrics(registry), SyncMetrics(registry)
        self._loop = SyncLoop(self._reconcile, settings.sync_period)
        resources = {reference.resource for reference in settings.objects} or KINDS
        self._views = {kind: self._view_of(kind) for kind in resources}
        self._report: Report | None = None
        self._not_before = 0.0
        # These times are on the wall clock, as certificates' are, so that a jump brings a full audit.
        self._full_audit_at = 0.0
        self._recheck_at = math.inf
        self._broken_since: dict[Hashable, float] = {}

    def is_ready(self) -> bool:
        return self._report is not None

    def status(self) -> dict[str, object]:
        return self._report.as_json() if self._report else {}

    async def run(self) -> None:
        views = self._views.values()
        async with Background(self._follow_counters, *(partial(self._watch, view) for view in views)):
            for view in views:
                await view.tried.wait()
            await self._loop.run()

    def _view_of(self, kind: Resource) -> View:
        return View(
            self._controller.client,
            replace(entries_query(kind), omit=("properties", "openAPIV3Schema") if kind is CRDS else ()),
            lambda key: self._loop.wake() if key else None,
            self._controller.settings.sync_period,
            resumes=True,
            gives_up_on=(Reason.FORBIDDEN,),
        )

    async def _watch(self, view: View) -> None:
        """The right to watch is optional, so a denial is logged once, and tried again in each period."""
        for denials in count():
            try:
                await view.run()
            except ReloaderError as error:
                view.error = error  # Its objects may go stale from here on.
                view.tried.set()
                if not denials:
                    log.warning("%s; until then a change waits for the next sync period", error)
                await asyncio.sleep(self._period)

    async def _follow_counters(self) -> None:
        pause = min(self._period, POLL_SECONDS)
        while True:
            await asyncio.sleep(min(pause, _KEEP_ALIVE_SECONDS))
            if self._counters.fault and self._counters.fault.reason is Reason.FORBIDDEN:
                continue  # Each audit asks again.
            await (self._counters.keep_alive() if self._counters.age < pause else self._counters.read())
            if self._report and any(self._counters_moved(*each) for each in self._report.audited):
                self._loop.wake()

    def _counters_moved(self, webhook: Webhook, decision: Decision) -> bool:
        before, now = decision.calls, webhook.counter_key and self._counters.calls(webhook.counter_key)
        return bool(before and now and now.call_status is not replace(before, is_shared=False).call_status)

    async def _reconcile(self, _now: datetime) -> datetime:
        await asyncio.sleep(self._not_before - time.monotonic())
        earlier, started = self._report, time.time()
        is_full = not 0 < self._full_audit_at - started <= self._period
        is_recheck = started >= self._recheck_at
        if earlier and not is_full:
            report = await self._audit_changes(earlier, is_recheck=is_recheck)
        else:
            report = await self._controller.audit()
        self._not_before = time.monotonic() + min(LEAST_PAUSE_SECONDS, self._period)
        # An outage must not end an alert, so the last report stands until the API server answers again.
        error = ReloaderError.of(report.outage) if report.outage else None
        self._syncs.listed(error)
        if error:
            raise error
        self._log_changes(report)
        self._report = report
        self._metrics.export(report)

        now = time.time()
        if is_full:
            self._full_audit_at = now + self._period
        if is_full or is_recheck:
            self._recheck_at = math.inf
        broken = (webhook.key for webhook, decision in report.audited if decision.state is State.BROKEN)
        self._broken_since = {key: self._broken_since.get(key, now) for key in broken}
        if any(now - since < RECHECK_FOR_SECONDS for since in self._broken_since.values()):
            self._recheck_at = min(self._recheck_at, now + RECHECK_SECONDS)
        return datetime.fromtimestamp(min(self._full_audit_at, self._recheck_at), UTC)

    async def _audit_changes(self, earlier: Report, *, is_recheck: bool) -> Report:
        suspects = [
            webhook
            for webhook, decision in earlier.audited
            if self._counters_moved(webhook, decision) or (is_recheck and decision.state is State.BROKEN)
        ]
        cached = {kind: dict(one.items) for kind, one in self._views.items() if one.synced and not one.error}
        return await self._controller.audit_changes(earlier, suspects, cached)

    def _log_changes(self, report: Report) -> None:
        before = {_summary(decision) for decision in self._report.decisions} if self._report else None
        for decision in report.decisions:
            if _summary(decision) not in (before or ()) and (decision.fault or before is not None):
                _log_change(decision)
        if before is None:  # Otherwise the log of a healthy cluster would not show that the audit works.
            counts = ", ".join(f"{number} {state}" for state, number in report.counts.items())
            log.info("the first audit is done: %s", counts or "no webhook")
            if self._counters.fault:
                log.warning("only handshakes tell whether calls pass: %s", self._counters.fault)


def _summary(decision: Decision) -> tuple[object, ...]:
    return decision.reference, decision.webhook, decision.state, decision.fault and decision.fault.reason


def _log_change(decision: Decision) -> None:
    which, fault = f"{decision.reference} {decision.webhook}".rstrip(), decision.fault
    if fault is None or decision.state is State.SKIPPED:
        log.info("%s: %s", which, decision.state)
    else:
        level = logging.ERROR if decision.state is State.BROKEN else logging.WARNING
        log.log(level, "%s: %s: %s", which, decision.state, fault, extra={"reason": fault.reason})

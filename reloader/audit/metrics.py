"""The metrics of `reloader audit --serve`."""

from prometheus_client import CollectorRegistry

from reloader.audit.report import Report
from reloader.runtime.metrics import Factory
from reloader.survey.findings import State


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        self._counts = new.gauge("reloader_audit_webhooks", "Webhooks, by state.", "state")
        self._state = new.gauge(
            "reloader_audit_state",
            "1 for each webhook, with its state.",
            *("object", "webhook", "state", "reason", "impact"),
        )
        self._expiration = new.gauge(
            "reloader_audit_expiration_timestamp_seconds",
            "When the first chain in service ends, its CA included.",
            *("object", "webhook"),
        )

    def export(self, report: Report) -> None:
        """Replace all samples without yielding to the event loop, so that a scrape sees one whole report."""
        self._state.clear()
        self._expiration.clear()
        for state in State:
            self._counts.labels(state).set(report.counts[state])
        for each in report.decisions:
            which = str(each.reference), each.webhook
            self._state.labels(
                *which, each.state, each.fault.reason if each.fault else "", each.impact or ""
            ).set(1)
            if each.expires:
                self._expiration.labels(*which).set(each.expires.timestamp())

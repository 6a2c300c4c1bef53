"""Audit every webhook, or only those that a change may have affected."""

import asyncio
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from reloader.audit.report import Report
from reloader.audit.settings import Settings
from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.progress import Show, silent
from reloader.survey.apiserver_metrics import CallCounters
from reloader.survey.call_counts import CONVERSION
from reloader.survey.discovery import Cached, Discovery
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.surveyor import ADMISSION, Surveyor, judge
from reloader.survey.webhooks import Webhook
from reloader.webhooks.dialler import SOCKETS


@dataclass(frozen=True)
class Controller:
    settings: Settings
    client: Client
    counters: CallCounters | None = None
    sockets: int = SOCKETS

    async def audit(self, show: Show = silent) -> Report:
        return await self._audit(Discovery(self.client, show), (), ())

    async def audit_changes(self, earlier: Report, suspects: Collection[Webhook], cached: Cached) -> Report:
        """Audit the servers of the suspects and of the webhooks that differ from the earlier report's."""
        report = await self._audit(Discovery(self.client, cached=cached), earlier.audited, suspects)
        return replace(report, missed={**earlier.missed, **report.missed})

    async def _audit(
        self, discovery: Discovery, earlier: Sequence[tuple[Webhook, Decision]], suspects: Collection[Webhook]
    ) -> Report:
        settings = self.settings
        found, unread = await discovery.webhooks(settings.objects)
        wanted = [webhook for webhook in found if settings.includes(webhook.entry)]
        current = {one.key: one for one in wanted if not settings.excluded_by(one.reference)}
        decided = _still_valid(earlier, current, suspects)
        surveyor = Surveyor(settings.options, discovery, self.counters, self.sockets)
        gathered = await surveyor.gather([one for key, one in current.items() if key not in decided])

        now = self.client.clock.estimate()  # The API server judges by its own clock.
        fresh = await asyncio.gather(*(judge(facts, discovery, now) for facts in gathered))
        decided |= {facts.webhook.key: decision for facts, decision in zip(gathered, fresh, strict=True)}
        audited = [(webhook, decided[key]) for key, webhook in current.items()]
        decisions = [
            *(decision for _, decision in audited),
            *(self._unread(reference, fault) for reference, fault in unread.items()),
            *filter(None, (self._excluded(one.reference, one.entry.name) for one in wanted)),
        ]
        return Report(
            time=now,
            decisions=tuple(_each_fix_once(sorted(decisions, key=lambda decision: decision.rank))),
            missed=discovery.missed,
            unread=(*unread.values(), *filter(None, (facts.backend.unseen for facts in gathered))),
            namespace=settings.namespace,
            notes=await self._failures_without_object(discovery),
            audited=audited,
        )

    async def _failures_without_object(self, discovery: Discovery) -> tuple[str, ...]:
        if not self.counters or self.counters.fault or self.settings.objects or self.settings.namespace:
            return ()
        webhooks, unlisted = await discovery.webhooks(ADMISSION)
        known = {webhook.counter_key for webhook in webhooks}
        await self.counters.freshen()
        return tuple(
            f"{total.failed:,} of {total.calls:,} calls to {name} have failed, and no object has "
            "that webhook: it was deleted, or is in the API server's own configuration"
            for (kind, name), total in self.counters.failing()
            if not unlisted and kind != CONVERSION and (kind, name) not in known
        )

    def _unread(self, reference: Reference, fault: Fault) -> Decision:
        unknown = Decision(reference=reference, findings=(Finding(State.UNKNOWN, fault),))
        return self._excluded(reference) or unknown

    def _excluded(self, reference: Reference, webhook: str = "") -> Decision | None:
        if not (pattern := self.settings.excluded_by(reference)):
            return None
        fault = Fault(Reason.EXCLUDED, f"--exclude {pattern} matches it", "to audit it, drop that pattern")
        return Decision(reference=reference, webhook=webhook, findings=(Finding(State.SKIPPED, fault),))


def _still_valid(
    earlier: Sequence[tuple[Webhook, Decision]],
    current: Mapping[Hashable, Webhook],
    suspects: Iterable[Webhook],
) -> dict[Hashable, Decision]:
    """Return the earlier decisions that depend on no suspect, and on no new, changed or deleted webhook."""
    before = {webhook.key: webhook for webhook, _ in earlier}
    changed = [key for key in {*before, *current} if before.get(key) != current.get(key)]
    versions = (side[key] for key in changed for side in (before, current) if key in side)
    stale = {each for webhook in (*versions, *suspects) for each in _dependencies(webhook)}
    return {webhook.key: decision for webhook, decision in earlier if not stale & _dependencies(webhook)}


def _dependencies(webhook: Webhook) -> set[Hashable]:
    """Webhooks bear on each other's verdicts if they share a server, a counter, or an APIService."""
    return set(filter(None, (webhook.entry.host, webhook.counter_key or webhook.reference, webhook.relay)))


def _each_fix_once(decisions: Iterable[Decision]) -> Iterator[Decision]:
    """A fix repairs every webhook that has its fault, so only the first of those carries the commands."""
    first: dict[str, Reference] = {}
    for decision in decisions:
        findings, notes = list[Finding](), dict.fromkeys(decision.notes)
        for finding in decision.findings:
            if finding.script and (under := first.get(finding.script.digest)):
                finding = replace(finding, script=None)
                if not any(earlier.script for earlier in findings):
                    notes[f"the commands under {under} repair it too"] = None
            elif finding.script:
                first[finding.script.digest] = decision.reference
            findings.append(finding)
        yield replace(decision, findings=tuple(findings), notes=tuple(notes))

"""One audit: gather the facts on every webhook at once, and have each judged."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, replace

from reloader.audit.report import Report
from reloader.audit.settings import Settings
from reloader.errors import ConfigError, Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.resources import NAMESPACES
from reloader.survey.discovery import Discovery
from reloader.survey.evidence import CONVERSION
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.meter import Meter
from reloader.survey.surveyor import ADMISSION, Progress, Surveyor, judge


@dataclass(frozen=True)
class Controller:
    settings: Settings
    client: Client
    #: Whether we run in the cluster that we audit.
    is_inside: bool
    #: How many endpoints may be dialled at a time.
    sockets: int = 128
    meter: Meter | None = None

    async def audit(self, progress: Progress = lambda done, total: None) -> Report:
        discovery = Discovery(self.client)
        found, unread = await discovery.webhooks(self.settings.objects)
        wanted = [webhook for webhook in found if self.settings.includes(webhook.entry)]
        audited = [webhook for webhook in wanted if not self.settings.excluded_by(webhook.reference)]
        surveyor = Surveyor(self.settings.survey, self.client, self.is_inside, self.sockets, self.meter)
        gathered = await surveyor.gather(audited, discovery, progress)

        now = self.client.clock.estimate()  # The API server judges by its own clock.
        decisions = await asyncio.gather(*(judge(facts, discovery, now) for facts in gathered))
        decisions += [self._without_facts(reference, fault) for reference, fault in unread.items()]
        decisions += filter(None, (self._excluded(one.reference, one.entry.name) for one in wanted))
        decisions.sort(key=lambda decision: decision.rank)
        failed = *unread.values(), *filter(None, (facts.backend.unseen for facts in gathered))
        notes = tuple([note async for note in self._about_unknown_names(discovery)])
        return Report(
            now, tuple(_each_fix_once(decisions)), discovery.missed, failed, self.settings.namespace, notes
        )

    async def check_namespace(self) -> None:
        """A misspelt namespace has no webhooks, which must not pass for health. Raises ConfigError."""
        namespace = self.settings.namespace
        if namespace and await Discovery(self.client).get(NAMESPACES, namespace) is None:
            raise ConfigError(f"namespace {namespace} does not exist", "see `kubectl get namespaces`")

    async def _about_unknown_names(self, discovery: Discovery) -> AsyncIterator[str]:
        if not self.meter or self.meter.fault or self.settings.objects or self.settings.namespace:
            return
        webhooks, unlisted = await discovery.webhooks(ADMISSION)
        known = {webhook.counted_as for webhook in webhooks}
        await self.meter.freshen()
        for (kind, name), total in () if unlisted else self.meter.failing():
            if kind != CONVERSION and (kind, name) not in known:
                yield (
                    f"{total.failed:,} of {total.calls:,} calls to {name} have failed, and no object has "
                    "that webhook: it was deleted, or is in the API server's own configuration"
                )

    def _without_facts(self, reference: Reference, fault: Fault) -> Decision:
        return self._excluded(reference) or Decision(
            reference=reference, findings=(Finding(State.UNKNOWN, fault),)
        )

    def _excluded(self, reference: Reference, webhook: str = "") -> Decision | None:
        if not (pattern := self.settings.excluded_by(reference)):
            return None
        fault = Fault(Reason.EXCLUDED, f"--exclude {pattern} matches it", "to audit it, drop that pattern")
        return Decision(reference=reference, webhook=webhook, findings=(Finding(State.SKIPPED, fault),))


def _each_fix_once(decisions: Iterable[Decision]) -> Iterator[Decision]:
    """A fix repairs every webhook that has its fault, so only the first of those carries the commands."""
    first: dict[str, Reference] = {}
    for decision in decisions:
        findings, notes = list[Finding](), dict.fromkeys(decision.notes)
        for finding in decision.findings:
            if finding.script and (under := first.get(finding.script.mark)):
                finding = replace(finding, script=None)
                if not any(earlier.script for earlier in findings):
                    notes[f"the commands under {under} repair it too"] = None
            elif finding.script:
                first[finding.script.mark] = decision.reference
            findings.append(finding)
        yield replace(decision, findings=tuple(findings), notes=tuple(notes))

"""One audit: gather the facts on every webhook at once, and have each judged."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from reloader.audit.report import Report
from reloader.audit.settings import Settings
from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.survey.discovery import Discovery
from reloader.survey.facts import Facts
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.issuers import find_issuer
from reloader.survey.managers import Manager
from reloader.survey.meter import Meter
from reloader.survey.surveyor import Progress, Surveyor, decide_or_give_up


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
        decisions = await asyncio.gather(*(_decide(facts, discovery, now) for facts in gathered))
        decisions += [self._without_facts(reference, fault) for reference, fault in unread.items()]
        decisions += filter(None, (self._excluded(one.reference, one.entry.name) for one in wanted))
        decisions.sort(key=lambda decision: decision.rank)
        failed = *unread.values(), *filter(None, (facts.backend.unseen for facts in gathered))
        return Report(now, tuple(decisions), discovery.missed, failed, self.settings.namespace)

    def _without_facts(self, reference: Reference, fault: Fault) -> Decision:
        return self._excluded(reference) or Decision(
            reference=reference, findings=(Finding(State.UNKNOWN, fault),)
        )

    def _excluded(self, reference: Reference, webhook: str = "") -> Decision | None:
        if not (pattern := self.settings.excluded_by(reference)):
            return None
        fault = Fault(Reason.EXCLUDED, f"--exclude {pattern} matches it", "to audit it, drop that pattern")
        return Decision(reference=reference, webhook=webhook, findings=(Finding(State.SKIPPED, fault),))


async def _decide(facts: Facts, discovery: Discovery, now: datetime) -> Decision:
    decision = decide_or_give_up(facts, now)
    # To find our issuer takes a list of every Deployment, which only its rescue is worth.
    needs_rescue = any(one.fault.reason in (Reason.EXPIRED, Reason.ENDING) for one in decision.findings)
    if needs_rescue and decision.manager is Manager.RELOADER and facts.secret:
        return decide_or_give_up(replace(facts, issuer=await find_issuer(discovery, facts.secret.name)), now)
    return decision

"""One audit: gather the facts on every webhook at once, and have each judged."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from reloader.audit.decide import decide
from reloader.audit.discovery import EVERY, Discovery
from reloader.audit.evidence import CountedAs
from reloader.audit.facts import Facts
from reloader.audit.findings import Decision, Finding, State
from reloader.audit.gather import Gatherer
from reloader.audit.issuers import find_issuer
from reloader.audit.managers import Manager
from reloader.audit.meter import Meter
from reloader.audit.pod_proxy import PodProxy
from reloader.audit.report import COUNTERS, POD_PROXY, Report
from reloader.audit.settings import Settings
from reloader.audit.webhooks import Webhook
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Reference
from reloader.kube.client import Client
from reloader.webhooks.dialler import Dialler

_ADMISSION = [Reference(resource, EVERY) for resource, kind in KINDS.items() if kind.admission_type]

#: Is told how many steps are done, and of how many.
Progress = Callable[[int, int], None]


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
        gathered = await self.gather(audited, discovery, progress)

        now = self.client.clock.estimate()  # The API server judges by its own clock.
        decisions = await asyncio.gather(*(_decide(facts, discovery, now) for facts in gathered))
        decisions += [self._without_facts(reference, fault) for reference, fault in unread.items()]
        decisions += filter(None, (self._excluded(one.reference, one.entry.name) for one in wanted))
        decisions.sort(key=lambda decision: decision.rank)
        failed = *unread.values(), *filter(None, (facts.backend.unseen for facts in gathered))
        return Report(now, tuple(decisions), discovery.missed, failed, self.settings.namespace)

    async def gather(
        self, webhooks: Sequence[Webhook], discovery: Discovery, progress: Progress = lambda done, total: None
    ) -> list[Facts]:
        if not webhooks:
            return []
        known, unlisted = await discovery.webhooks(_ADMISSION)
        gatherer = Gatherer(self.settings, discovery, _with(known, webhooks))
        progress(0, 2 * len(webhooks))
        steps = iter(range(1, 2 * len(webhooks) + 1))

        async def each(work: Iterable[Awaitable[Facts]]) -> list[Facts]:
            return await asyncio.gather(*map(counted, work))

        async def counted(step: Awaitable[Facts]) -> Facts:
            facts = await step
            progress(next(steps), 2 * len(webhooks))
            return facts

        # The reads come first, so that their work does not count against the handshakes' deadline.
        read, _ = await asyncio.gather(each(map(gatherer.read, webhooks)), self._read_counters())
        dialler = Dialler(self.client, is_inside=self.is_inside, sockets=self.sockets)
        async with dialler, PodProxy(self.client) as proxy:
            asked = None if self.settings.handshake_only else proxy
            seen = await each(gatherer.look(facts, dialler, asked) for facts in read)
        if proxy.denial:
            discovery.missed[POD_PROXY] = proxy.denial
        return await self._with_calls(seen, _shared_names(known, webhooks, unlisted), discovery)

    async def _read_counters(self) -> None:
        if self.meter:
            await self.meter.freshen()

    async def _with_calls(
        self, seen: list[Facts], shared: set[CountedAs], discovery: Discovery
    ) -> list[Facts]:
        if not (meter := self.meter):
            return seen
        await meter.span(filter(None, (facts.webhook.counted_as for facts in seen)))
        if meter.fault:
            discovery.missed[COUNTERS] = meter.fault

        def with_calls(facts: Facts) -> Facts:
            name = facts.webhook.counted_as
            calls = meter.calls(name) if name else None
            return replace(facts, calls=replace(calls, is_shared=name in shared)) if calls else facts

        return [with_calls(facts) for facts in seen]

    def _without_facts(self, reference: Reference, fault: Fault) -> Decision:
        return self._excluded(reference) or Decision(
            reference=reference, findings=(Finding(State.UNKNOWN, fault),)
        )

    def _excluded(self, reference: Reference, webhook: str = "") -> Decision | None:
        if not (pattern := self.settings.excluded_by(reference)):
            return None
        fault = Fault(Reason.EXCLUDED, f"--exclude {pattern} matches it", "to audit it, drop that pattern")
        return Decision(reference=reference, webhook=webhook, findings=(Finding(State.SKIPPED, fault),))


def _with(known: Sequence[Webhook], audited: Sequence[Webhook]) -> list[Webhook]:
    """RBAC may grant an object by name, and no list of its kind."""
    admission = (one for one in (*known, *audited) if one.reference.kind.admission_type)
    return list({(webhook.reference, webhook.entry.name): webhook for webhook in admission}.values())


def _shared_names(
    known: Sequence[Webhook], audited: Sequence[Webhook], unlisted: Mapping[Reference, Fault]
) -> set[CountedAs]:
    """The names whose counters may speak of more than one server. In a kind that is not listed, any may."""
    servers = defaultdict(set)
    for webhook in known:
        servers[webhook.counted_as].add(webhook.entry.server)
    return {
        name
        for webhook in audited
        if (name := webhook.counted_as)
        if len(servers[name]) > 1 or Reference(webhook.reference.resource, EVERY) in unlisted
    }


async def _decide(facts: Facts, discovery: Discovery, now: datetime) -> Decision:
    decision = decide_or_give_up(facts, now)
    # To find our issuer takes a list of every Deployment, which only its rescue is worth.
    needs_rescue = any(one.fault.reason in (Reason.EXPIRED, Reason.ENDING) for one in decision.findings)
    if needs_rescue and decision.manager is Manager.RELOADER and facts.secret:
        return decide_or_give_up(replace(facts, issuer=await find_issuer(discovery, facts.secret.name)), now)
    return decision


def decide_or_give_up(facts: Facts, now: datetime) -> Decision:
    webhook = facts.webhook
    try:
        with interpreting("it, or what stands behind it,"):
            return decide(facts, now)
    except ReloaderError as error:
        findings = (Finding(State.UNKNOWN, error.fault),)
        return Decision(reference=webhook.reference, webhook=webhook.entry.name, findings=findings)

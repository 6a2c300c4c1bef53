"""Gather the facts on many webhooks side by side, and judge each."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from reloader.errors import Fault, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Reference
from reloader.survey.apiserver_metrics import SPAN_SECONDS, CallCounters
from reloader.survey.call_counts import CounterKey
from reloader.survey.decide import decide
from reloader.survey.discovery import EVERY, Discovery
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.gather import Gatherer
from reloader.survey.observations import Facts, Options
from reloader.survey.pod_proxy import POD_PROXY
from reloader.survey.webhooks import Webhook, WebhookIndex
from reloader.webhooks.dialler import SOCKETS, Dialler

#: These keys of `Discovery.missed` name the reads that give the API server's own verdict.
COUNTERS = "get /metrics"
EVIDENCE = COUNTERS, POD_PROXY
ADMISSION = [Reference(resource, EVERY) for resource, kind in KINDS.items() if kind.admission_type]


@dataclass(frozen=True)
class Surveyor:
    options: Options
    discovery: Discovery
    counters: CallCounters | None = None
    sockets: int = SOCKETS

    async def read_ahead(self) -> None:
        """Make the reads that `gather` needs whichever webhooks it is given."""
        await asyncio.gather(self.discovery.webhooks(ADMISSION), self._read_counters())

    async def gather(self, webhooks: Sequence[Webhook]) -> list[Facts]:
        if not webhooks:
            return []
        discovery = self.discovery
        known, unlisted = await discovery.webhooks(ADMISSION)
        gatherer = Gatherer(self.options, discovery, WebhookIndex([*known, *webhooks]))
        # The reads come first, so that their work does not count against the handshakes' deadline.
        read, _ = await asyncio.gather(asyncio.gather(*map(gatherer.read, webhooks)), self._read_counters())
        async with Dialler(
            discovery.client, is_inside=discovery.client.is_inside, sockets=self.sockets
        ) as dialler:
            probed = await asyncio.gather(*(gatherer.probe(facts, dialler) for facts in read))
        return await self._with_calls(probed, _shared_names(known, webhooks, unlisted))

    async def _read_counters(self) -> None:
        if self.counters:
            with self.discovery.waiting_for("the API server's /metrics"):
                await self.discovery.shared(self.counters.freshen)

    async def _with_calls(self, probed: list[Facts], shared: set[CounterKey]) -> list[Facts]:
        if not (counters := self.counters):
            return probed
        with self.discovery.waiting_for("a second read of the API server's counters", SPAN_SECONDS):
            await counters.span(filter(None, (facts.webhook.counter_key for facts in probed)))
        if counters.fault:
            self.discovery.missed[COUNTERS] = counters.fault

        def with_calls(facts: Facts) -> Facts:
            name = facts.webhook.counter_key
            calls = counters.calls(name) if name else None
            return replace(facts, calls=replace(calls, is_shared=name in shared)) if calls else facts

        return [with_calls(facts) for facts in probed]


def _shared_names(
    known: Sequence[Webhook], audited: Sequence[Webhook], unlisted: Mapping[Reference, Fault]
) -> set[CounterKey]:
    """Return the names whose counters may mix several servers. If a kind was not listed, all of its may."""
    servers = defaultdict(set)
    for webhook in known:
        servers[webhook.counter_key].add(webhook.entry.server)
    return {
        name
        for webhook in audited
        if (name := webhook.counter_key)
        if len(servers[name]) > 1 or Reference(webhook.reference.resource, EVERY) in unlisted
    }


async def judge(facts: Facts, discovery: Discovery, now: datetime) -> Decision:
    """Decide on a webhook. If it needs a fix, list all CRDs first, since a fix must know every caller."""
    decision = decide_or_give_up(facts, now)
    if not any(finding.state in (State.BROKEN, State.WARNING) for finding in decision.findings):
        return decision
    index = await discovery.shared(_whole_index, discovery)
    if facts.webhook.reference not in index.objects:  # RBAC may grant an object, and no list of its kind.
        return decision
    relay = facts.relay and replace(facts.relay, index=index)
    return decide_or_give_up(replace(facts, index=index, relay=relay), now)


async def _whole_index(discovery: Discovery) -> WebhookIndex:
    webhooks, unread = await discovery.webhooks()
    return WebhookIndex(webhooks, is_complete=not unread)


def decide_or_give_up(facts: Facts, now: datetime) -> Decision:
    webhook = facts.webhook
    try:
        with interpreting("it, or what stands behind it,"):
            return decide(facts, now)
    except ReloaderError as error:
        findings = (Finding(State.UNKNOWN, error.fault),)
        return Decision(reference=webhook.reference, webhook=webhook.entry.name, findings=findings)

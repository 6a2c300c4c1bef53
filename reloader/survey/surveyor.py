"""Gather the facts on many webhooks at once, and have each judged."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from reloader.errors import Fault, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Reference
from reloader.kube.client import Client
from reloader.survey.decide import decide
from reloader.survey.discovery import EVERY, Discovery
from reloader.survey.evidence import CountedAs
from reloader.survey.facts import Facts
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.gather import Gatherer
from reloader.survey.index import Index
from reloader.survey.meter import Meter
from reloader.survey.pod_proxy import PodProxy
from reloader.survey.settings import Settings
from reloader.survey.webhooks import Webhook
from reloader.webhooks.dialler import Dialler

#: The reads that give the API server's own verdict, as `Discovery.missed` names them.
COUNTERS, POD_PROXY = EVIDENCE = "get /metrics", "get pods/proxy"
ADMISSION = [Reference(resource, EVERY) for resource, kind in KINDS.items() if kind.admission_type]

#: Is told how many steps are done, and of how many.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Surveyor:
    settings: Settings
    client: Client
    #: Whether we run in the cluster that we survey.
    is_inside: bool
    #: How many endpoints may be dialled at a time.
    sockets: int = 128
    meter: Meter | None = None

    async def gather(
        self, webhooks: Sequence[Webhook], discovery: Discovery, progress: Progress = lambda done, total: None
    ) -> list[Facts]:
        if not webhooks:
            return []
        known, unlisted = await discovery.webhooks(ADMISSION)
        gatherer = Gatherer(self.settings, discovery, Index([*known, *webhooks]))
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


async def judge(facts: Facts, discovery: Discovery, now: datetime) -> Decision:
    """A fix must know every caller of the server, and only a fix is worth listing all CRDs for."""
    decision = decide_or_give_up(facts, now)
    if not any(finding.state in (State.BROKEN, State.WARNING) for finding in decision.findings):
        return decision
    index = await discovery.shared(_whole_index)
    if facts.webhook.reference not in index.objects:  # RBAC may grant an object, and no list of its kind.
        return decision
    relay = facts.relay and replace(facts.relay, index=index)
    return decide_or_give_up(replace(facts, index=index, relay=relay), now)


async def _whole_index(discovery: Discovery) -> Index:
    webhooks, unread = await discovery.webhooks()
    return Index(webhooks, is_complete=not unread)


def decide_or_give_up(facts: Facts, now: datetime) -> Decision:
    webhook = facts.webhook
    try:
        with interpreting("it, or what stands behind it,"):
            return decide(facts, now)
    except ReloaderError as error:
        findings = (Finding(State.UNKNOWN, error.fault),)
        return Decision(reference=webhook.reference, webhook=webhook.entry.name, findings=findings)

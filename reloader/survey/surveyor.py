"""Gather the facts on many webhooks side by side, and judge each."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Reference
from reloader.kube.resources import (
    NAMESPACES,
    SERVICES,
    Query,
    Resource,
    field_equals,
    is_namespace,
    is_object_name,
)
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import Certificate
from reloader.survey.apiserver_metrics import SPAN_SECONDS, CallCounters
from reloader.survey.call_counts import CounterKey
from reloader.survey.decide import decide
from reloader.survey.discovery import EVERY, Discovery
from reloader.survey.findings import Decision, Finding, State
from reloader.survey.fixes.steps import may_block_a_repair
from reloader.survey.issuers import issuers_by_target, last_failure
from reloader.survey.managers import manager_named, program_of
from reloader.survey.managers.table import CERT_MANAGER, CERTIFICATE_NAME, INJECT_CA_FROM, ITSELF, RELOADER
from reloader.survey.observations import CertManagerCertificate, Facts, Options, WebhookBackend
from reloader.survey.pod_proxy import POD_PROXY, SILENCE_SECONDS, PodProxy
from reloader.survey.webhooks import Webhook, WebhookIndex
from reloader.tls.handshake import TIMEOUT_SECONDS
from reloader.webhooks.dialler import SOCKETS, Dialler
from reloader.webhooks.routes import Endpoint, Route

#: These keys of `Discovery.missed` name the reads that give the API server's own verdict.
COUNTERS = "get /metrics"
EVIDENCE = COUNTERS, POD_PROXY
ADMISSION = [Reference(resource, EVERY) for resource, kind in KINDS.items() if kind.admission_type]
CERTIFICATES = Resource("cert-manager.io", "certificates", "Certificate")
#: A pod that is told to stop can close its port before its Service has heard of that.
ENDPOINTS_LAG_SECONDS = 2.0
_ROUNDS = 3
_MOST_ALTERNATIVES = 8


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
        gatherer = _Gatherer(self.options, discovery, WebhookIndex([*known, *webhooks]))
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


class _Gatherer:
    """Gathers the facts on one webhook, first by reading objects, and then by probing its replicas."""

    def __init__(self, options: Options, discovery: Discovery, index: WebhookIndex) -> None:
        self._options, self._discovery, self._index = options, discovery, index
        self._proxy = PodProxy(discovery)

    async def read(self, webhook: Webhook) -> Facts:
        if webhook.calls_api_server:
            return await self._read_relay(webhook)
        backend, host, index = await self._discovery.backend(webhook.entry), webhook.entry.host, self._index
        needs_labels = backend.pods and index.once(
            host, lambda: any(map(may_block_a_repair, index.by_host[host]))
        )
        has_no_service = backend.route.fault and backend.route.fault.reason is Reason.NO_SERVICE
        return Facts(
            webhook=webhook,
            backend=backend,
            index=index,
            alternatives=await self._alternatives(webhook) if has_no_service else (),
            system_roots=() if webhook.entry.ca_bundle else _system_roots(),
            namespace_labels=await self._namespace_labels(webhook) if needs_labels else None,
            options=self._options,
        )

    async def probe(self, facts: Facts, dialler: Dialler, *, is_called: bool = True) -> Facts:
        """Add what the replicas serve. A fault counts only against a pod that is still ready afterwards."""
        if facts.relay:
            return replace(facts, relay=await self.probe(facts.relay, dialler))
        entry, route, discovery = facts.webhook.entry, facts.backend.route, self._discovery
        may_ask = is_called and not self._options.handshake_only
        for _ in range(_ROUNDS):
            pods = [endpoint for endpoint in route.endpoints if endpoint.pod and may_ask]
            longest = 2 * SILENCE_SECONDS if pods else TIMEOUT_SECONDS
            with discovery.waiting_for(f"the replicas of {entry.service or entry.host}", longest):
                answers, proxied = await asyncio.gather(dialler.answers(entry, route), self._proxy.ask(pods))
            backend = replace(facts.backend, route=route)
            facts = replace(facts, backend=backend, answers=answers, proxy_results=proxied)
            if not (entry.service and (troubled := _troubled(facts))):
                break
            with discovery.waiting_for(f"{entry.service} to drop any stopped pod", ENDPOINTS_LAG_SECONDS):
                await asyncio.sleep(ENDPOINTS_LAG_SECONDS)
            route = await discovery.current_route(entry.service) or route
            if troubled <= set(route.endpoints):
                break
        alternatives = await asyncio.gather(
            *(self.probe(one, dialler, is_called=False) for one in facts.alternatives)
        )
        return await self._with_manager(replace(facts, alternatives=tuple(alternatives)))

    async def _with_manager(self, facts: Facts) -> Facts:
        """Add the objects that show whether the certificate's manager is at work."""
        secret, discovery = facts.secret, self._discovery
        may_rotate_itself = program_of([facts.webhook]) or facts.manager is ITSELF
        if facts.namespace and facts.backend.pods and may_rotate_itself:
            facts = replace(facts, neighbours=await discovery.pods(facts.namespace, {}) or ())
        is_ours = secret and (secret.has_our_labels or manager_named(facts.webhook.writer) is RELOADER)
        issuers = await discovery.shared(issuers_by_target, discovery) if is_ours else {}
        if secret and (issuer := issuers.get(secret.name)):
            failure = await last_failure(discovery, issuer.definition)
            facts = replace(facts, issuer=replace(issuer, failure=failure))
        return replace(facts, certificate=await self._certificate(facts))

    async def _alternatives(self, webhook: Webhook) -> tuple[Facts, ...]:
        called = webhook.entry.service
        assert called
        query = Query(SERVICES, fields=field_equals("metadata.name", called.name), from_cache=True)
        services = await self._discovery.listed(query) if is_namespace(called.name) else []

        async def moved_to(namespace: str) -> Facts:
            host, service = f"{called.name}.{namespace}.svc", replace(called, namespace=namespace)
            moved = replace(webhook, entry=replace(webhook.entry, host=host, service=service))
            return Facts(webhook=moved, backend=await self._discovery.backend(moved.entry))

        namespaces = sorted(one["metadata"]["namespace"] for one in services)[:_MOST_ALTERNATIVES]
        return tuple(await asyncio.gather(*map(moved_to, namespaces)))

    async def _read_relay(self, webhook: Webhook) -> Facts:
        facts = Facts(webhook=webhook, backend=WebhookBackend(route=Route()), options=self._options)
        if webhook.relay is None:
            return facts
        remote, unread = await self._discovery.webhooks([webhook.relay])
        fault = unread.get(webhook.relay)
        if fault and fault.reason is Reason.NOT_FOUND:
            cause = f"it calls {webhook.relay} by way of the API server, and that does not exist"
            gone = Fault(Reason.NOT_FOUND, cause, "create it; or, if it was uninstalled, remove the webhook")
            return replace(facts, backend=WebhookBackend(route=Route(fault=gone)))
        if fault:
            return replace(facts, backend=WebhookBackend(route=Route(), unseen=fault))
        return replace(facts, relay=await self.read(remote[0])) if remote else facts

    async def _namespace_labels(self, webhook: Webhook) -> Mapping[str, str] | None:
        assert webhook.entry.service
        found = await self._discovery.get(NAMESPACES, webhook.entry.service.namespace)
        return found["metadata"].get("labels", {}) if isinstance(found, dict) else None

    async def _certificate(self, facts: Facts) -> CertManagerCertificate | None:
        """Look for the Certificate, since cert-manager leaves a Secret behind when that is deleted."""
        secret = facts.secret
        if secret:
            namespace, name = secret.namespace, secret.annotations.get(CERTIFICATE_NAME, "")
        else:
            namespace, _, name = facts.webhook.annotations.get(INJECT_CA_FROM, "").partition("/")
        if not (facts.manager is CERT_MANAGER and is_namespace(namespace) and is_object_name(name)):
            return None
        found = await self._discovery.get(CERTIFICATES, name, namespace)
        if not isinstance(found, dict):
            return CertManagerCertificate(name, exists=None if found else False)
        with suppress(KeyError, TypeError, ValueError):
            dates = [datetime.fromisoformat(found["status"][field]) for field in ("notAfter", "renewalTime")]
            if all(date.tzinfo for date in dates):
                return CertManagerCertificate(name, True, *dates)
        return CertManagerCertificate(name, exists=True)


def _troubled(facts: Facts) -> set[Endpoint]:
    """Return the ready pods that did not answer us, or the API server."""
    silent = {
        where
        for where, one in facts.answers.items()
        if one.fault and one.fault.reason is not Reason.FORBIDDEN
    }
    unreached = {where for where, proxied in facts.proxy_results.items() if not proxied.is_reached}
    return {endpoint for endpoint in silent | unreached if endpoint.is_ready and endpoint.pod}


@cache
def _system_roots() -> tuple[Certificate, ...]:
    found = ssl.create_default_context().get_ca_certs(binary_form=True)
    return certificates_in("".join(map(ssl.DER_cert_to_PEM_cert, found)).encode())

"""Gather the facts on one webhook: first by reading, and then by looking at its replicas."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache

from reloader.errors import Fault, Reason
from reloader.kube.resources import (
    NAMESPACES,
    SERVICES,
    Query,
    Resource,
    field_equals,
    is_namespace,
    is_object_name,
)
from reloader.survey.backend import Backend
from reloader.survey.discovery import Discovery
from reloader.survey.evidence import Reach
from reloader.survey.facts import Certificate, Facts
from reloader.survey.fixes.lift import may_block_a_repair
from reloader.survey.index import Index
from reloader.survey.issuers import find_issuer, last_complaint
from reloader.survey.managers import manager_named, program_of
from reloader.survey.managers.table import CERT_MANAGER, CERTIFICATE_NAME, INJECT_CA_FROM, ITSELF, RELOADER
from reloader.survey.pod_proxy import PodProxy
from reloader.survey.settings import Settings
from reloader.survey.shell import Shell
from reloader.survey.webhooks import Webhook
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.routes import Endpoint, Route

CERTIFICATES = Resource("cert-manager.io", "certificates", "Certificate")
#: A pod that is told to stop can close its port before its Service has heard of that.
ENDPOINTS_LAG_SECONDS = 2.0
_ROUNDS = 3
_MOST_NAMESAKES = 8


class Gatherer:
    def __init__(self, settings: Settings, discovery: Discovery, index: Index) -> None:
        self._settings, self._discovery, self._index = settings, discovery, index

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
            namesakes=await self._namesakes(webhook) if has_no_service else (),
            system_roots=() if webhook.entry.ca_bundle else _system_roots(),
            namespace_labels=await self._namespace_labels(webhook) if needs_labels else None,
            warn_within=self._settings.warn_within,
            shell=Shell(self._settings.context, self._settings.kubeconfig),
            flags=self._settings.flags,
        )

    async def look(self, facts: Facts, dialler: Dialler, proxy: PodProxy | None) -> Facts:
        """A fault counts only against a pod that is still a ready endpoint afterwards."""
        if facts.relay:
            return replace(facts, relay=await self.look(facts.relay, dialler, proxy))
        entry, route = facts.webhook.entry, facts.backend.route
        for _ in range(_ROUNDS):
            asking = proxy.reaches(route) if proxy else _nothing()
            answers, reaches = await asyncio.gather(dialler.answers(entry, route), asking)
            facts = replace(
                facts, backend=replace(facts.backend, route=route), answers=answers, reaches=reaches
            )
            if not (entry.service and (troubled := _troubled(facts))):
                break
            await asyncio.sleep(ENDPOINTS_LAG_SECONDS)
            route = await self._discovery.route_now(entry.service) or route
            if troubled <= set(route.endpoints):
                break
        namesakes = [await self.look(namesake, dialler, None) for namesake in facts.namesakes]
        return await self._with_manager(replace(facts, namesakes=tuple(namesakes)))

    async def _with_manager(self, facts: Facts) -> Facts:
        """Add what tells whether its manager is at work."""
        secret, discovery = facts.secret, self._discovery
        if (
            facts.namespace
            and facts.backend.pods
            and (program_of([facts.webhook]) or facts.manager is ITSELF)
        ):
            facts = replace(facts, neighbours=await discovery.pods(facts.namespace, {}) or ())
        is_ours = secret and (secret.has_our_marks or manager_named(facts.webhook.writer) is RELOADER)
        if secret and is_ours and (issuer := await find_issuer(discovery, secret.name)):
            complaint = await last_complaint(discovery, issuer)
            facts = replace(facts, issuer=replace(issuer, complaint=complaint))
        return replace(facts, certificate=await self._certificate(facts))

    async def _namesakes(self, webhook: Webhook) -> tuple[Facts, ...]:
        called = webhook.entry.service
        assert called
        query = Query(SERVICES, fields=field_equals("metadata.name", called.name), from_cache=True)
        services = await self._discovery.listed(query) if is_namespace(called.name) else []
        found = []
        for namespace in sorted(one["metadata"]["namespace"] for one in services)[:_MOST_NAMESAKES]:
            host, service = f"{called.name}.{namespace}.svc", replace(called, namespace=namespace)
            moved = replace(webhook, entry=replace(webhook.entry, host=host, service=service))
            found.append(Facts(webhook=moved, backend=await self._discovery.backend(moved.entry)))
        return tuple(found)

    async def _read_relay(self, webhook: Webhook) -> Facts:
        shell = Shell(self._settings.context, self._settings.kubeconfig)
        facts = Facts(
            webhook=webhook, backend=Backend(route=Route()), shell=shell, flags=self._settings.flags
        )
        if webhook.relay is None:
            return facts
        remote, unread = await self._discovery.webhooks([webhook.relay])
        fault = unread.get(webhook.relay)
        if fault and fault.reason is Reason.NOT_FOUND:
            cause = f"it calls {webhook.relay} by way of the API server, and that does not exist"
            gone = Fault(Reason.NOT_FOUND, cause, "create it; or, if it was uninstalled, remove the webhook")
            return replace(facts, backend=Backend(route=Route(fault=gone)))
        if fault:
            return replace(facts, backend=Backend(route=Route(), unseen=fault))
        return replace(facts, relay=await self.read(remote[0])) if remote else facts

    async def _namespace_labels(self, webhook: Webhook) -> Mapping[str, str] | None:
        assert webhook.entry.service
        found = await self._discovery.get(NAMESPACES, webhook.entry.service.namespace)
        return found["metadata"].get("labels", {}) if isinstance(found, dict) else None

    async def _certificate(self, facts: Facts) -> Certificate | None:
        """cert-manager leaves a Secret behind when its Certificate is deleted, or it is uninstalled."""
        secret = facts.secret
        if secret:
            namespace, name = secret.namespace, secret.annotations.get(CERTIFICATE_NAME, "")
        else:
            namespace, _, name = facts.webhook.annotations.get(INJECT_CA_FROM, "").partition("/")
        if not (facts.manager is CERT_MANAGER and is_namespace(namespace) and is_object_name(name)):
            return None
        found = await self._discovery.get(CERTIFICATES, name, namespace)
        if not isinstance(found, dict):
            return Certificate(name, exists=None if found else False)
        with suppress(KeyError, TypeError, ValueError):
            dates = [datetime.fromisoformat(found["status"][field]) for field in ("notAfter", "renewalTime")]
            if all(date.tzinfo for date in dates):
                return Certificate(name, True, *dates)
        return Certificate(name, exists=True)


def _troubled(facts: Facts) -> set[Endpoint]:
    """The ready pods that did not answer us, or the API server."""
    silent = {
        where
        for where, one in facts.answers.items()
        if one.fault and one.fault.reason is not Reason.FORBIDDEN
    }
    unreached = {where for where, reach in facts.reaches.items() if not reach.is_reached}
    return {endpoint for endpoint in silent | unreached if endpoint.is_ready and endpoint.pod}


async def _nothing() -> dict[Endpoint, Reach]:
    return {}


@cache
def _system_roots() -> tuple[bytes, ...]:
    return tuple(ssl.create_default_context().get_ca_certs(binary_form=True))

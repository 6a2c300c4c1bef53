"""Gather the facts on one webhook: first by reading, and then by looking at its replicas."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache

from reloader.errors import Fault, Reason
from reloader.kube.resources import NAMESPACES, Resource, is_object_name
from reloader.survey.backend import Backend
from reloader.survey.discovery import Discovery
from reloader.survey.evidence import Reach
from reloader.survey.facts import Certificate, Facts
from reloader.survey.fixes.lift import may_block_a_repair
from reloader.survey.managers import CERTIFICATE_NAME, Manager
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


class Gatherer:
    def __init__(self, settings: Settings, discovery: Discovery, known: Iterable[Webhook]) -> None:
        """`known` are all the cluster's admission webhooks, or as many as could be listed."""
        self._settings, self._discovery = settings, discovery
        self._by_server = defaultdict(list)
        for webhook in known:
            self._by_server[webhook.entry.server].append(webhook)

    async def read(self, webhook: Webhook) -> Facts:
        if webhook.calls_api_server:
            return await self._read_relay(webhook)
        backend, siblings = (
            await self._discovery.backend(webhook.entry),
            self._by_server[webhook.entry.server],
        )
        needs_labels = backend.pods and any(map(may_block_a_repair, siblings))
        return Facts(
            webhook=webhook,
            backend=backend,
            siblings=tuple(siblings),
            system_roots=() if webhook.entry.ca_bundle else _system_roots(),
            namespace_labels=await self._namespace_labels(webhook) if needs_labels else None,
            warn_within=self._settings.warn_within,
            shell=Shell(self._settings.context, self._settings.kubeconfig),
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
        return replace(facts, certificate=await self._certificate(facts))

    async def _read_relay(self, webhook: Webhook) -> Facts:
        facts = Facts(webhook=webhook, backend=Backend(route=Route()))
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
        name = secret.annotations.get(CERTIFICATE_NAME, "") if secret else ""
        if not (secret and is_object_name(name) and facts.manager is Manager.CERT_MANAGER):
            return None
        found = await self._discovery.get(CERTIFICATES, name, secret.namespace)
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
